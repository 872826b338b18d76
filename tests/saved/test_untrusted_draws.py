"""A file may declare any result for a draw. Native code then leaves the draw to NumPy, and writes nothing."""

import numpy as np
import pytest
from saved_files import array, sealed, unpacked

import anfray as af

DRAWS = {
    "sized": lambda rng, x: rng.normal(size=600),
    "broadcast": lambda rng, x: rng.normal(x),
    "integers": lambda rng, x: rng.integers(9, size=600),
    "choice": lambda rng, x: rng.choice(x, 600, replace=False),
    "permutation": lambda rng, x: rng.permutation(x),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("lie", ["shorter", "longer", "narrower", "matrix"])
def test_a_wrong_result_is_an_error(name, lie, tmp_path):
    path, args = tmp_path / "draw.anfray", (np.random.default_rng(0), np.ones(600))
    af.jit(DRAWS[name]).compile(*args).save(path)
    contents = unpacked(path)
    (call,) = (step["with"] for step in contents["program"]["graphs"][0]["steps"] if step["op"] == "library")
    dtype = call["results"][0][1]
    wrong = {"shorter": (dtype, 2), "longer": (dtype, 90_000), "narrower": ("int8", 600), "matrix": (dtype, 1, 600)}
    call["results"] = [array(*wrong[lie], writable=True)]
    path.write_bytes(sealed(contents))
    with pytest.raises(TypeError, match="not what it was compiled for"):
        af.load(path)(*args)
