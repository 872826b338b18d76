"""Transformations of typed graphs, in the order that they run: dead code, alias classes, tokens, closures."""
