"""A class for each kind of value that the interpreter computes with. Importing a module registers its kinds.

`base` has the questions that every kind answers, and `protocols` and `operators` ask them as Python does.
"""
