"""Saving a long loop at its head, and going on from there. docs/internals/checkpoints.md has the design.

inputs    All that some code can reach when it begins: its digest, and what has changed in it since.
state     A loop's variables and those changes, as plain data.
residents Resident arrays among them, a shard at a time.
keeper    The file of one call or loop: when to save, and which one to resume.
call      A compiled call, which runs in slices.
files     The format, and owning a file in the folder.
reading   The public `read_checkpoint`.
"""
