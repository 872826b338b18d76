"""The stages of pagerank.yaml."""

import numpy as np


def transitions(links, pages):
    """The chance of going from each page to each other, in float32: Ascend has no float64."""
    counts = np.zeros((pages, pages))
    for i in range(len(links)):
        counts[links[i, 1], links[i, 0]] += 1.0
    return (counts / counts.sum(axis=0)).astype(np.float32), np.full(pages, 1 / pages, dtype=np.float32)


def iterate(chances, rank, damping, tol):
    steps = 0
    while True:
        new = damping * (chances @ rank) + (1 - damping) / len(rank)
        steps += 1
        if np.max(np.abs(new - rank)) < tol:
            return new, steps
        rank = new


def top_page(rank):
    return np.argmax(rank)
