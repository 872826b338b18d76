"""Train a network that recurses over trees of any shape to give the mean of a tree's leaves' first features.

python examples/train_tree.py

Each of two device actors holds half of the trees, and differentiates its own recursion. Only the weights and their
gradients move. The loss goes to runs/, for TensorBoard.
"""

import numpy as np

import anfray as af

WIDTH = 8


def encode(node, left, right, leaves, w):
    if left[node] < 0:
        return leaves[node]
    children = (encode(left[node], left, right, leaves, w), encode(right[node], left, right, leaves, w))
    return np.tanh(w @ np.concatenate(children))


def forest_loss(w, forest):
    left, right, leaves, wanted = forest
    total = 0.0
    for tree in range(len(wanted)):
        total += (encode(0, left[tree], right[tree], leaves[tree], w)[0] - wanted[tree]) ** 2
    return total / len(wanted)


def loss_of_both(w, forests):
    with af.on("CPU", 0):
        first = forest_loss(w, forests[0])
    with af.on("CPU", 1):
        second = forest_loss(w, forests[1])
    return (first + second) / 2


@af.jit
def train(w, forests, steps):
    for step in range(steps):
        loss, gradient = af.value_and_grad(loss_of_both)(w, forests)
        w -= 0.1 * gradient
        af.summary.scalar("tree/loss", loss, step)
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3g}")


def random_forest(generator, trees=64, nodes=9):
    left, right = np.full((trees, nodes), -1), np.full((trees, nodes), -1)
    for tree in range(trees):
        open_leaves = [0]
        for child in range(1, nodes, 2):
            parent = open_leaves.pop(generator.integers(len(open_leaves)))
            left[tree, parent], right[tree, parent] = child, child + 1
            open_leaves += [child, child + 1]
    leaves = generator.uniform(-1, 1, (trees, nodes, WIDTH))
    return left, right, leaves, np.mean(leaves[..., 0], axis=1, where=left < 0)


def main():
    generator = np.random.default_rng(0)
    w = af.Parameter(generator.normal(size=(WIDTH, 2 * WIDTH)) / np.sqrt(2 * WIDTH))
    with af.Runtime(["CPU", "CPU"]) as rt:
        forests = [[rt.put(array, device) for array in random_forest(generator)] for device in ("CPU:0", "CPU:1")]
        train(w, forests, 301)
    print(f"loss on new trees: {forest_loss(np.asarray(w), random_forest(generator)):.3g}")


if __name__ == "__main__":
    main()
