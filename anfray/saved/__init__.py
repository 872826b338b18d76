"""Saved programs, whose format is described in docs/reference/saved-format.md and promised for good.

    front end's graphs --writing--> document --reading--> model --replay--> front end's graphs
                                       |
                                   container (the file)

A document is plain data under stable names. Replaying builds it again through the front end, so types are inferred
afresh for the arguments at hand, and a saved program can be part of a larger one.
"""
