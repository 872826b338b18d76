"""A pipeline's data files: reading its inputs and writing its outputs."""
