"""Saving, taking apart and putting together files by docs/reference/saved-format.md, without the product's help."""

import hashlib
import runpy
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np

KEPT = Path(__file__).parent / "kept"


def source_of_version1():
    return runpy.run_path(str(KEPT / "version1" / "source.py"))


def sample(*shape):
    return np.random.default_rng(shape).uniform(0.1, 0.9, shape)


OPTIONS = {"step": 0.25, "more": SimpleNamespace(gain=np.float32(3))}

# Arguments and keywords for each kept file, unlike those that it was compiled for.
VERSION1_CALLS = {
    "scalars": [((0.7, 3), {}), ((0.125, 12), {}), ((2.5, 1), {})],
    "arrays": [((sample(5, 6), np.array([4, 0, 4]), 2), {}), ((sample(5, 6), np.array([9]), 2), {})],
    "control": [
        ((sample(7), 0.85), {"scale": 0.5}),
        ((sample(7),), {"limit": 2.0, "scale": 1.5}),
        ((sample(7), -1.0), {"scale": 0.5}),
        ((sample(7), 101.0), {"scale": 0.5}),
        ((sample(7), 2.0), {"scale": 3.0}),
    ],
    "structures": [((OPTIONS, (sample(6), 9), "fast", [4, 5, 6]), {})],
    "text": [((12, sample(4)), {})],
    "library": [((sample(7, 5), 3), {})],
    "weights": [((sample(4) + 1,), {})],
    "gradient": [((sample(7), 2), {})],
}


def unpacked(path):
    return msgpack.unpackb(Path(path).read_bytes())


def sealed(contents):
    """The bytes of a file with these contents, and the right checksum for them."""
    start = msgpack.packb(contents | {"sha256": bytes(32)})[:-32]
    return start + hashlib.sha256(start).digest()


def array(dtype, *shape, writable=False):
    return ["array", dtype, list(shape), list(range(len(shape))), "dense", writable]


def value(number):
    return ["value", number]


def step(op, inputs, outputs=None, **attributes):
    made = {"op": op, "in": inputs, "at": 0}
    return made | ({} if outputs is None else {"out": outputs}) | ({"with": attributes} if attributes else {})


def by_hand(forms, steps, **changes):
    """The contents of a file with one graph. Its parameters are the values 0, 1 and so on."""
    program = {
        "at": 0,
        "target": ["CPU", 0],
        "sink": True,
        "backend": "native",
        "any_layout": True,
        "differentiable": True,
        "parameters": [{"name": f"p{number}", "by": "either", "form": form} for number, form in enumerate(forms)],
        "weights": [],
        "lists": [],
        "locations": [["<by_hand.py>", 1, "by_hand", None]],
        "graphs": [{"parameters": list(range(len(forms))), "steps": steps}],
        "code": "",
    }
    return {"format": "anfray", "version": 1, "program": program | changes, "buffers": []}
