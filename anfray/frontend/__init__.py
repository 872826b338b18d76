"""Python source to typed ANF graphs, by partial evaluation.

The interpreter runs the function's syntax tree on abstract values. What is known is computed on the spot, and the
rest is emitted as nodes. So calls are inlined, and tuples, lists, dicts, objects and closures dissolve. Only control
flow that depends on run-time values is left, as switches, loops and recursive functions.
"""
