"""The workloads that are differentiated, as one would write them for PyTorch's eager autograd."""

import torch


def lorenz(y):
    x, y, z = y.unbind()
    return torch.stack([10.0 * (y - x), x * (28.0 - z) - y, x * y - 8.0 / 3.0 * z])


def adaptive_ode(y, t_end, tol):
    t, h = 0.0, 1e-3
    while t < t_end:
        h = min(h, t_end - t)
        k1 = lorenz(y)
        k2 = lorenz(y + 0.5 * h * k1)
        k3 = lorenz(y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = lorenz(new)
        error = (h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72).abs().max()
        if error <= tol:
            t, y = t + h, new
        h = h * min(5.0, max(0.2, 0.9 * (tol / (error + 1e-300)) ** (1 / 3)))
    return y


def heat(u, tol):
    u = u.clone()
    change = float("inf")
    while change > tol:
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        with torch.no_grad():
            change = (new - u[1:-1, 1:-1]).abs().max()
        u[1:-1, 1:-1] = new
    return u


def gelu_softmax(x):
    g = 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
    e = torch.exp(g - g.amax(dim=1, keepdim=True))
    return e / e.sum(dim=1, keepdim=True)


def tree_network(left, right, leaves, w):
    # Indexing `leaves` at each leaf would make a gradient of its whole size each time.
    left, right, rows = left.tolist(), right.tolist(), leaves.unbind()

    def encode(node):
        if left[node] < 0:
            return rows[node]
        return torch.tanh(w @ torch.cat((encode(left[node]), encode(right[node]))))

    return encode(0)


def gradient(name, args, variables):
    given = [torch.from_numpy(arg).requires_grad_() if i in variables else arg for i, arg in enumerate(args)]
    found = torch.autograd.grad(globals()[name](*given).sum(), [given[i] for i in variables])
    return [each.numpy() for each in found]
