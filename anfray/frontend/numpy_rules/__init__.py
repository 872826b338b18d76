"""NumPy's functions and methods, in terms of the operations. Importing a module registers its rules."""

from anfray.frontend.numpy_rules import creation, linalg, reductions, shapes, ufuncs

__all__ = ["creation", "linalg", "reductions", "shapes", "ufuncs"]
