"""What the functions of NumPy, SciPy, `math` and `cmath` give and write, for the calls that no rule compiles.

A declaration is a function with the library function's own parameters. It is given the known arguments as they are and
the others as `Unknown`s, and it returns the type of the result. It never runs the library.

table      Entering declarations, finding the one for a function, and working out all that a call may do.
arguments  What a declaration can ask about its arguments.
results    The rules for dtypes and axes that declarations share, and the types that they return.

Each other module declares one family of functions.
"""
