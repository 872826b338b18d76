"""Spreading: from a program on whole arrays to one program with a rank, which each device runs on its own shards.

docs/internals/spreading.md explains it.
"""
