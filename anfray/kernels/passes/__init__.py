"""Passes over machine form. `kernels.lowering` puts them in order."""
