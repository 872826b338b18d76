"""Recover a plate's conductivity from its temperatures, by differentiating a sparse solve.

python examples/recover_conductivity.py

The plate obeys -div(k grad u) = 1, with u = 0 around it, and has an inclusion that conducts better than the rest.
"""

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import anfray as af

SIDE = 32
TRUTH = np.array([1.5, 4.0])  # Outside the inclusion, and inside it.


def mesh():
    """The matrix that takes a difference across each edge of the grid, and which edges are in the inclusion."""
    across = scipy.sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(SIDE + 1, SIDE)) * (SIDE + 1)
    along = scipy.sparse.eye_array(SIDE)
    differences = scipy.sparse.vstack([scipy.sparse.kron(across, along), scipy.sparse.kron(along, across)], "csr")
    x, y = np.indices((SIDE, SIDE)).reshape(2, -1) / SIDE
    return differences, abs(differences) @ (np.hypot(x - 0.35, y - 0.6) < 0.2) > 0


def temperatures(conductivities, differences, is_inside):
    on_edges = np.where(is_inside, conductivities[1], conductivities[0])
    stiffness = differences.T @ scipy.sparse.diags_array(on_edges) @ differences
    return scipy.sparse.linalg.spsolve(stiffness, np.ones(SIDE**2))


def misfit(logarithms, measured, *plate):
    return np.sum((temperatures(np.exp(logarithms), *plate) - measured) ** 2) / np.sum(measured**2)


def main():
    plate = mesh()
    measured = temperatures(TRUTH, *plate) * np.random.default_rng(0).normal(1, 0.001, SIDE**2)
    gradient = af.value_and_grad(misfit)
    fit = scipy.optimize.minimize(gradient, np.zeros(2), args=(measured, *plate), jac=True, tol=1e-8)
    print("found", np.exp(fit.x).round(2), "for", TRUTH, "after", fit.nfev, "gradients")


if __name__ == "__main__":
    main()
