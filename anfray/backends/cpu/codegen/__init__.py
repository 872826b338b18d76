"""Writes the loop IR as LLVM text. `render` is the entry, and `emitter` the vocabulary that the rest share."""
