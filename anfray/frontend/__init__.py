"""Python source to typed ANF graphs, by partial evaluation.

The interpreter runs the function's syntax tree on abstract values. What is known is computed on the spot, and the
rest is emitted as nodes. So calls are inlined, and tuples, lists, dicts, objects and closures dissolve. Only control
flow that depends on run-time values is left, as switches, loops and recursive functions.

translate  The entry. `caller` reads the caller's values, and `reconstruct` describes values for their way back.
           `write_back` changes the caller's objects. `exceptions`, `trials` and `memory_maps` refuse what a copy shows.
builder    Where the interpreter is, with its `heap`, the `tags` of its unions, its `guesses` and its `constants`.
syntax/    Statements and expressions.
values/    A class for each kind of value.
flow/      Paths, merges, loops and calls.
library/   The rules for NumPy's and Python's own functions.
declared/  What the library functions that have no rule give and write.
fallback/  What is left to Python.
"""
