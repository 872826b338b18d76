"""Gradients of the library's functions that are no operation.

Inside a gradient, a *stand-in* is compiled in place of the call. It is plain NumPy, and either computes the same from
functions that have gradients, or calls the library and gives the rule.
"""
