"""What anfray is measured against: each peer as fast as its own users would make it.

A peer's module has `versions()`, a function for each workload that it can express, and `inputs(args)`, which converts
the arguments before the clock starts. Importing it raises ImportError where the peer is not to be had.
"""

from importlib import import_module

PEERS = {"numba": "with_numba", "jax": "with_jax", "c": "by_hand"}


def load_peer(name):
    return import_module(f"{__name__}.{PEERS[name]}")
