"""Saving a call between two segments, and starting from there.

call      One call's checkpoints: when to save, and which one to resume.
identity  Telling that a checkpoint is of this program and these inputs.
files     The format, and owning a file in the folder.
machine   The VM's state as plain data.
memory    One device's values as plain data, with the memory that they share.
reading   The public `read_checkpoint`.
"""
