"""NumPy's functions and methods, in terms of the operations. Importing a module registers its rules."""
