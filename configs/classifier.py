"""The stages of cluster.yaml. A shard has a row for each case: its features, and last its label, 0 or 1."""

import numpy as np

import anfray as af


def chances(shard, weights):
    return 1 / (1 + np.exp(-(shard[:, :-1] @ weights)))


def fit(north, south, rate, steps):
    """Logistic regression. Only the weights and their gradients travel."""
    weights = np.zeros(north.shape[1] - 1)
    for _ in range(steps):
        gradients = []
        for index, shard in enumerate((north, south)):
            with af.on("CPU", index):
                gradients.append((chances(shard, weights) - shard[:, -1]) @ shard[:, :-1])
        weights = weights - rate * sum(gradients) / (len(north) + len(south))
    return weights
