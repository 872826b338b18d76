"""The loop IR's routines: array work that is no loop nest.

A program's own code holds only the loops over batch axes. They call cores, each of which is compiled when a program
first needs it for a dtype, and is then shared by all programs.
"""
