"""Passes over loop IR. `kernels.lowering` puts them in order."""
