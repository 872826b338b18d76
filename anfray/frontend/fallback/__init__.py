"""Calls that the program makes to Python when it runs, since the compiler has no rule for them."""
