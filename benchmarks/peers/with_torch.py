"""The GPU workloads with each loop's body under torch.compile. The loops themselves stay in Python."""

import numpy as np
import torch

compiled = torch.compile(dynamic=False)


@compiled
def _descend(a, x, r, p, rr):
    ap = a @ p
    alpha = rr / (p @ ap)
    r = r - alpha * ap
    new_rr = r @ r
    return x + alpha * p, r, r + (new_rr / rr) * p, new_rr


def conjugate_gradient(a, b, tol):
    x, r, p, rr = torch.zeros_like(b), b.clone(), b.clone(), b @ b
    while rr.item() > tol * tol:
        x, r, p, rr = _descend(a, x, r, p, rr)
    return x


@compiled
def _relax(u):
    new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    change = (new - u[1:-1, 1:-1]).abs().max()
    u[1:-1, 1:-1] = new
    return change


def heat(u, tol):
    u = u.clone()
    while _relax(u).item() > tol:
        pass
    return u


@compiled
def _gelu_softmax(x):
    return torch.softmax(0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * x * x * x))), 1)


def gelu_softmax(x):
    result = _gelu_softmax(x)
    torch.cuda.synchronize()
    return result


def versions():
    return {function.__name__: function for function in (conjugate_gradient, heat, gelu_softmax)}


def inputs(args):
    return [torch.as_tensor(arg).cuda() if isinstance(arg, np.ndarray) else arg for arg in args]
