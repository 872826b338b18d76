"""Python's values to the leaves that a program takes, and back. The front end, the runtime and stored files share it.

structure    The one description of Python structure: a `Compound` of items, a `Fixed` value, or a leaf.
schema       Descriptions whose leaves are types: what the compiler knows of a value that the run time will have.
scan         Describes a call's arguments and globals, and collects their leaves.
guards       Whether compiled code suits a scan.
reconstruct  Descriptions whose leaves are a program's outputs, from which real values are made.
callbacks    The Python that a running program calls.
codec        Values as plain data, for links and files. `checks` takes apart data from outside.
"""
