"""Rules for Python's built-ins and standard library. Importing the package registers them."""

from anfray.frontend.library.python import dicts, folds, iterators, lists, numbers, objects, output

__all__ = ["dicts", "folds", "iterators", "lists", "numbers", "objects", "output"]
