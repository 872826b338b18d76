"""Runs a program in CPython and compiled, and says how the two differ."""

import ast
import contextlib
import copy
import io
import itertools
import re
import tempfile
import traceback
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import anfray as af
from tests.pieces import CompilerFailed, every_piece_pays

from . import guards

NUMPY_TWIN = {float: np.float64, int: np.int64, bool: np.bool_}


@dataclass
class Outcome:
    result: object
    error: BaseException | None
    printed: str
    memory: list  # The whole buffer of each argument and global array, after the call.
    overlaps: set  # The pairs of arrays, among the arguments and results, that share memory.


class Variant(NamedTuple):
    sink: bool
    dims: str  # "constant", "run-time", or "both": first one and then the other, as a user's calls compile them.

    def __str__(self):
        return f"sink={self.sink}, dims={self.dims}"


EVERY_WAY = (Variant(True, "both"), Variant(False, "both"))


@dataclass
class Difference:
    kind: str  # The same for the same fault, as far as can be told.
    detail: str
    variant: Variant | None = None

    def __str__(self):
        return f"{self.kind} ({self.variant})\n{self.detail}"


def arrays_in(value):
    if isinstance(value, dict | tuple | list):
        return [array for item in (value.values() if isinstance(value, dict) else value) for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def observe(function, args, global_arrays=()):
    result = error = None
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("ignore", af.PerformanceWarning)
        try:
            result = function(*args)
        except (Exception, CompilerFailed) as raised:
            error = raised
    held = arrays_in([args, global_arrays])
    memory = [(array if array.base is None else array.base).copy() for array in held]
    pairs = itertools.combinations(enumerate(held + arrays_in(result)), 2)
    overlaps = {(i, j) for (i, first), (j, second) in pairs if np.shares_memory(first, second)}
    return Outcome(copy.deepcopy(result), error, printed.getvalue(), memory, overlaps)


def value_difference(expected, found, path, either=False):
    def differs(what):
        return Difference(f"wrong {what}", f"{path}: expected {expected!r}, found {found!r}")

    if either and type(found) is NUMPY_TWIN.get(type(expected)):
        found = found.item()
    if type(expected) is not type(found):
        return differs("type")
    if isinstance(expected, dict | tuple | list):
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        if len(expected) != len(found) or (isinstance(expected, dict) and keys != list(found)):
            return differs("length")
        inner = (value_difference(expected[k], found[k], f"{path}[{k!r}]", either or k == "either") for k in keys)
        return next(filter(None, inner), None)
    want, got = np.asarray(expected), np.asarray(found)
    if want.dtype != got.dtype:
        return differs("dtype")
    if want.shape != got.shape:
        return differs("shape")
    if not np.array_equal(want, got, equal_nan=want.dtype.kind in "fc"):
        return differs("value")
    if want.dtype.kind == "f" and (np.signbit(want) != np.signbit(got))[want == 0].any():
        return differs("sign of zero")
    return None


def difference(expected, found):
    error = found.error
    if type(error) is not type(expected.error):
        if isinstance(error, af.CompileError):
            return Difference(f"refused: {re.sub(r'[0-9]+', 'N', error.args[0])[:50]}", str(error))
        if error is None:
            return Difference(f"no {type(expected.error).__name__}", f"expected {expected.error!r}")
        frame = traceback.extract_tb(error.__traceback__)[-1]
        inside = f" in {frame.name}" if frame.filename.startswith(af.__path__[0]) else ""
        detail = f"expected {expected.error!r}, found\n{''.join(traceback.format_exception(error, limit=-6))}"
        return Difference(f"unexpected {type(error).__name__}{inside}", detail)
    if expected.printed != found.printed:
        return Difference("wrong output", f"expected {expected.printed!r}, found {found.printed!r}")
    return (
        value_difference(expected.result, found.result, "result")
        or value_difference(expected.memory, found.memory, "memory of the arguments")
        or (Difference("shared memory", str(shared)) if (shared := found.overlaps - expected.overlaps) else None)
    )


def outcomes(source, filename="<generated>", namespace=(), dims="both", **options):
    """The outcome of each call of a fresh copy of the module: compiled, if there are options."""
    module = {"__name__": "generated_program", **dict(namespace)}
    exec(compile(source, filename, "exec"), module)
    main = module["main"]
    if options:  # A program that Python has no part in must compile whole.
        main = af.jit(main, target=module["TARGET"], strict="opaque" not in module, **options)
    calls = module["CALLS"]
    if dims == "constant":
        calls = itertools.takewhile(lambda call: call[:2] == module["CALLS"][0][:2], calls)
    for call in calls:
        pieces = every_piece_pays(even_with_calls_of_python=len(source) % 2)
        with as_if_sizes_had_varied() if dims == "run-time" else contextlib.nullcontext(), pieces:
            outcome = observe(main, module["arguments"](*call), [module["TOTALS"]])
        yield outcome


def as_if_sizes_had_varied():
    return mock.patch("anfray.driver.function._differs_only_in_size", lambda *_: True)


def expected_outcomes(tree):
    """CPython's outcomes, up to the first call whose answer is open."""
    specified = []
    with contextlib.suppress(guards.Unspecified):
        for _ in outcomes(guards.guarded(tree), namespace=guards.namespace()):
            specified.append(True)
    return list(itertools.islice(outcomes(guards.plain(tree)), len(specified)))


def check(tree, expected, backend, variants=EVERY_WAY):
    """The first difference between the compiled program and `expected`, or None."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(source := guards.plain(tree))
        for variant in variants:
            compiled = outcomes(source, str(path), dims=variant.dims, backend=backend, sink=variant.sink)
            for number, (want, got) in enumerate(zip(expected, compiled, strict=False)):
                if found := difference(want, got):
                    return Difference(found.kind, f"call {number}: {found.detail}", variant)
    return None


def report(tree, found):
    return f"{found}\n\n{guards.plain(tree)}"


def parse(source):
    with warnings.catch_warnings(action="error", category=SyntaxWarning):
        compile(source, "<generated>", "exec")
    return ast.parse(source)
