"""Writes the loop IR as CUDA source, starting in `program`. It needs neither CuPy nor a card."""
