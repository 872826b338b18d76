"""How calls of NumPy's and Python's own functions are compiled: by rules, or from plain Python that replaces them."""
