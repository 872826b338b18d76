"""What is left to Python: library calls from compiled code, and the pieces of a function that Python runs."""
