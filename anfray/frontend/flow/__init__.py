"""Control flow that depends on run-time values: paths part, are merged again, loop and recurse."""
