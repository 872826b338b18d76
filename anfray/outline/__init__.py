"""Running a function that does not compile whole: CPython runs it, and enters compiled pieces of it where that pays.

What CPython runs is a *twin* of the function: its own syntax tree, with *sites* added. `twins` writes it, `entrances`
and `calls` are the sites, `cursors` lets a piece take over a `for` loop, and `family` holds a function and its callees.
"""
