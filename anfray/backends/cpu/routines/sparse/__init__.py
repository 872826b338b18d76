"""Loops over the entries of a compressed sparse matrix, as `ops.sparse` describes it.

All arrays are dense and in C order, `indptr` has one item for each line and one more, and `data` is as long as
`indices`. What the index arrays hold is checked where it is read, so even another thread's writes cannot lead outside
the arrays. Every function returns whether it met a bad index.
"""
