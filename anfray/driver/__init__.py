"""`jit`: finds or compiles the program that a call needs, and hands it to a runtime."""
