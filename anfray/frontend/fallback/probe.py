"""Calling a NumPy or SciPy function that has no rule.

Trying a copy of it on samples tells what it gives and what it writes. Every real call checks the result's form, so a
wrong guess is an error and never a wrong answer.
"""

from __future__ import annotations

import functools
import pickle
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anfray.api.errors import CompileError, Refusal
from anfray.boundary.classes import is_in
from anfray.boundary.reconstruct import Sources, everything_in
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed, leaves_of, with_leaves
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.constants import compile_in
from anfray.frontend.fallback import samples
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import without_unions
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values.base import Ref, Value, kind_of
from anfray.frontend.values.queries import is_scalar
from anfray.frontend.values.types import dtype_of
from anfray.ir.nodes import Node
from anfray.ir.terms import Handle
from anfray.ir.types import DTYPES, SCALAR_TYPES, ArrayType, ObjectType, Packing, ScalarType, array_type, type_of_array


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They act on files, on settings or on an array's own header, so they cannot be tried out.
_OUTSIDE_MODULES = ("scipy.io", "scipy.datasets", "numpy.lib.format", "numpy.ctypeslib", "numpy.f2py")
_OUTSIDE_WORLD = _names(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex memmap tofile dump seterr
    seterrcall setbufsize set_printoptions show_config show_runtime info test setflags save_npz load_npz
    set_bit_generator get_bit_generator get_state set_state set_global_backend register_backend __setstate__"""
)
_GLOBAL_GENERATOR_METHODS = {"seed": "seed", "sample": "random_sample", "ranf": "random_sample"}

# Their results never share memory with their arguments, unless a sample shows otherwise.
_FRESH_MODULES = ("numpy.linalg.", "numpy.fft.", "numpy.random.", "scipy.special.", "math.", "cmath.")
_FRESH = _names(
    """interp convolve correlate unique median percentile quantile gradient kron cov corrcoef delete insert polyval
    polyfit digitize partition argpartition select vander logspace geomspace concatenate stack vstack hstack"""
)
_NOT_FRESH = _names("matrix_power fftn ifftn fft2 ifft2")
_MAY_TURN_COMPLEX = _names("eig eigvals roots poly real_if_close sqrtm logm fractional_matrix_power")
_SCIMATH = ("numpy.lib.scimath.", "numpy.lib._scimath_impl.")
_AXIS_KEYWORDS = _names("axis axes axis1 axis2 keepdims")


def call_library(b: Builder, name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Value:
    module, _, short = name.rpartition(".")
    if short in _OUTSIDE_WORLD or name.startswith(_OUTSIDE_MODULES) or name == "ndarray.resize":
        raise Refusal(f"{name}() cannot be called from compiled code", "call it before or after the compiled function")
    if module in ("numpy.random", "numpy.random.mtrand") and short in _GLOBAL_GENERATOR_METHODS:
        return b.call(getattr(np.random.RandomState, _GLOBAL_GENERATOR_METHODS[short]), _shared(b), *args, **kwargs)
    if short == "rvs" and kwargs.get("random_state") is None and _draws_from_shared(function):
        kwargs = kwargs | {"random_state": _shared(b)}
    compile_in(b, (kwargs[key] for key in _AXIS_KEYWORDS & kwargs.keys()))
    return without_unions(b, (*args, *kwargs.values()), lambda: _Probe(b, name, function, args, kwargs).emit())


def call_on_object(b: Builder, function: Callable[..., Any], *args: Value) -> Any:
    """An operator or a built-in function, on a library's object."""
    cls = next(kind.python_class for kind in map(kind_of, args) if kind.is_of_a_library)
    return call_library(b, f"{cls.__module__}.{cls.__name__}.__{function.__name__}__", function, args, {})


def _shared(b: Builder) -> Value:
    """The generator behind `np.random`'s functions, as an input of the program."""
    return b.capture(np.random.mtrand, "_rand")


def _draws_from_shared(function: Any) -> bool:
    return getattr(getattr(function, "__self__", None), "random_state", None) is np.random.mtrand._rand


@dataclass
class _Trial:
    make: Callable[[], list[Any]]
    sizes: samples.Sizes
    given: list[Any]
    result: Any


class _Probe:
    def __init__(self, b: Builder, name: str, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> None:
        self.b, self.name, self.function, self.args, self.kwargs = b, name, function, args, kwargs
        self.short = name.rpartition(".")[2]
        reconstructor = Reconstructor(b)
        arguments = reconstructor.describe((tuple(args), tuple(kwargs.items())))
        self.nodes = list(reconstructor.leaves)
        self.types = [node.type for node in self.nodes]
        self.target = _sure_target(b, self.short, args, kwargs)
        self.failures: list[Exception] = []
        parts = list(everything_in(arguments))
        self.constants = [part.value for part in parts if isinstance(part, Fixed) and type(part.value) is int]
        objects = [part.value for part in parts if isinstance(part, Fixed)]
        objects += [b.guesses.samples.get(type_.detail) for type_ in self.types if isinstance(type_, ObjectType)]
        self.lengths = samples.lengths_of([getattr(function, "__self__", None), *objects])
        if any(map(_runs_other_code, [Fixed(function), *parts])):
            problem = f"{name}() would call one of your functions, which compiled code cannot hand to a library"
            raise Refusal(problem, "write the loop yourself, or make this call outside the compiled function")
        for value in objects:  # A device would keep its copy of one, and so miss the caller's changes.
            if hasattr(type(value), "__setitem__") and not is_in(type(value).__module__, "numpy", "scipy"):
                raise Refusal(f"{name}() is given a {type(value).__name__}", "convert it to an array or a list outside")
        try:
            self.copies = pickle.loads(pickle.dumps((function, arguments)))
        except Exception:
            raise Refusal(
                f"{name}() is given an object that cannot be sent to a device", "pass numbers and arrays"
            ) from None

    def emit(self) -> Value:
        state = pickle.dumps(self.copies)
        trials = self._trials(shrink=True) or self._trials(shrink=False)
        if not trials:
            return self._emit_failure()
        if pickle.dumps(self.copies) != state:
            raise Refusal(f"{self.name}() changes the state of an object", "pass a NumPy generator as an argument")
        trials = self._at_telling_sizes(trials)
        written = self._written(trials)
        fresh = not written.difference(self._generators()) and all(map(self._is_fresh, trials))
        forms = self._forms(trials, fresh)
        aliases = not fresh or any(isinstance(type_, ObjectType) for form in forms for type_ in leaves_of(form))
        return self._call(self.function, forms, written, aliases)

    def _call(self, function: Callable[..., Any], forms: list[Form], written: set[Node], aliases: bool) -> Value:
        options: dict[str, Any] = {"writes": written.__contains__, "aliases": aliases, "listed": True}
        return call_python(self.b, self.name, function, self.args, self.kwargs, forms=forms, **options)

    # Trying it

    def _attempt(self, values: list[Any]) -> Any:
        function, arguments = self.copies
        using = Sources(values)
        positional, keywords = arguments.make(using)
        lists = {key: list(made) for key, made in using.made.items() if type(made) is list}
        # SciPy draws from NumPy's global generator wherever it is given no other.
        shared = np.random.get_state(legacy=False) if self.name.startswith("scipy") else None
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                result = function(*positional, **dict(keywords))
        finally:
            if shared and pickle.dumps(np.random.get_state(legacy=False)) != pickle.dumps(shared):
                np.random.set_state(shared)
                raise Refusal(f"{self.name}() draws from NumPy's global generator", "pass it a generator of your own")
        if any(list(map(id, items)) != list(map(id, using.made[key])) for key, items in lists.items()):
            raise Refusal(f"{self.name}() changes a list", "pass it an array")
        return result

    def _trials_at(self, sizes: samples.Sizes) -> list[_Trial]:
        def make(style: int) -> list[Any]:
            return [samples.make(self.b, type_, sizes, style, place) for place, type_ in enumerate(self.types)]

        trials = []
        for style in samples.STYLES:
            try:
                given = make(style)
                trials.append(_Trial(functools.partial(make, style), sizes, given, self._attempt(given)))
            except Refusal:
                raise
            except Exception as error:
                self.failures.append(error)
            # Only scalars are tried with several values, as a flag or a count may decide the result's form.
            if trials and not any(isinstance(type_, ScalarType) for type_ in self.types):
                break
        return trials

    def _trials(self, shrink: bool) -> list[_Trial]:
        sizes = samples.sizes_to_try(self.types, self.constants, self.lengths, shrink)
        return next(filter(None, map(self._trials_at, sizes)), [])

    def _at_telling_sizes(self, trials: list[_Trial]) -> list[_Trial]:
        """The length of a list or a tuple may follow a dimension, in which case only the true one will do."""
        first = trials[0]
        if any(map(_is_object, first.result if type(first.result) is tuple else [first.result])):
            return self._trials(shrink=False) or trials  # Later calls are tried on it, with their own samples.
        if type(first.result) not in (list, tuple):
            return trials
        others = self._trials_at(samples.grown(first.sizes))
        if not others or self._outline(others[0].result) == self._outline(first.result):
            return trials
        are_known = not any(isinstance(t, ObjectType) or None in getattr(t, "shape", ()) for t in self.types)
        if not are_known or not (trials := self._trials(shrink=False)):
            raise Refusal(f"the number of results of {self.name}() is known only at run time", "index an array instead")
        return trials

    def _fix_scalars(self, kinds: str) -> None:
        """Compile again with these arguments as constants, where they can be."""
        scalars = filter(is_scalar, map(self.b.term, self.nodes))
        compile_in(self.b, (each for each in scalars if dtype_of(each).kind in kinds))

    def _emit_failure(self) -> Value:
        """No sample would do. Most likely the call is bound to fail, and then the program should raise its error."""
        self._fix_scalars("biufc")
        problem = f"{self.name}() failed on sample arguments, so the type of its result is unknown ({self.failures[0]})"
        advice = "check its arguments, or call it outside the compiled function"
        if self.b.takes_any_size():
            raise Refusal(problem, advice)  # It is compiled again for the sizes at hand.
        refusal = CompileError(problem, advice, self.b.location)
        return self._call(functools.partial(_bound_to_fail, refusal, self.function), [], self._generators(), False)

    # What it writes

    def _generators(self) -> set[Node]:
        return {node for node in self.nodes if isinstance(node.type, ObjectType) and node.type.cls is not list}

    def _written(self, trials: Sequence[_Trial]) -> set[Node]:
        written = self._generators() | {node for node in self.nodes if node is self.target}
        overwrites = any(key.startswith("overwrite") and value is not False for key, value in self.kwargs.items())
        for position, node in enumerate(self.nodes):
            if isinstance(node.type, ArrayType) and node.type.writable is not False:
                if overwrites or any(self._changes(trial.make(), position) for trial in trials):
                    written.add(node)
                if node in written and node.type.writable is None and not self.b.guesses.is_apart:
                    self.b.guesses.keep_apart()
        return written

    def _changes(self, values: list[Any], position: int) -> bool:
        sample, before = values[position], values[position].copy()
        sample.flags.writeable = False
        try:
            self._attempt(values)
        except Exception:
            return True
        return not np.array_equal(sample, before)

    # What it gives

    def _is_fresh(self, trial: _Trial) -> bool:
        given = [value for value in trial.given if isinstance(value, np.ndarray | list)]
        is_trusted = self.name.startswith(_FRESH_MODULES) or (self.name.startswith("numpy") and self.short in _FRESH)
        if any(isinstance(type_, ObjectType) and type_.detail and type_.cls is not list for type_ in self.types):
            return False
        if given and (self.short in _NOT_FRESH or not (is_trusted or isinstance(self.function, np.ufunc))):
            return False
        return not any(np.may_share_memory(x, y) for x in _arrays_in(trial.result) for y in _arrays_in(given))

    def _outline(self, value: Any) -> Any:
        """Its form, but for layouts."""
        return _each_leaf(self._form_of(value, True), lambda x: array_type(x.dtype, x.shape) if x.ndim else x)

    def _forms(self, trials: Sequence[_Trial], fresh: bool) -> list[Form]:
        distinct = {self._outline(trial.result): trial.result for trial in reversed(trials)}
        if len(distinct) > 1:
            self._fix_scalars("biu")
        forms = [self._form_of(result, fresh) for result in distinct.values()]
        if self.short in _MAY_TURN_COMPLEX or self.name.startswith(_SCIMATH):
            forms += [_each_leaf(forms[0], functools.partial(_with_kind, kind)) for kind in "fc"]
        return list(dict.fromkeys(forms))

    def _form_of(self, value: Any, fresh: bool) -> Form:
        cls = type(value)
        if cls in SCALAR_TYPES:
            return SCALAR_TYPES[cls]
        if cls is np.ndarray and value.dtype in DTYPES:
            exact, dtype = type_of_array(value), DTYPES[DTYPES.index(value.dtype)]
            is_doubtful = not fresh and any(getattr(type_, "writable", True) is None for type_ in self.types)
            packing, writable = Packing.DENSE if fresh else Packing.STRIDED, None if is_doubtful else exact.writable
            return array_type(dtype, [None] * value.ndim, exact.order, packing, writable)
        if value is None:
            return Fixed(None)
        if cls.__module__.startswith("numpy.random"):
            return ObjectType(cls)
        if cls in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
            return Compound(cls, None, tuple(self._form_of(item, fresh) for item in value))
        if isinstance(value, str):
            return ObjectType(cls)
        if _is_object(value):
            places = self.b.guesses.sample_numbers
            number = places.setdefault((self.b.site, cls), len(places))
            self.b.guesses.samples[cls.__name__, number] = value
            return ObjectType(cls, (cls.__name__, number))
        what = f"an array of {value.dtype}" if cls is np.ndarray else f"a {cls.__name__}"
        advice = "call it outside the compiled function"
        raise Refusal(f"{self.name}() gives {what}, which compiled code cannot hold", advice)


def _is_object(value: Any) -> bool:
    """Whether it is a result that compiled code can hold without looking into it."""
    cls = type(value)
    is_data = cls is np.ndarray or isinstance(value, np.generic) or hasattr(cls, "_make")
    acts = hasattr(cls, "__enter__") or hasattr(cls, "__next__")
    return is_in(cls.__module__, "numpy", "scipy") and not (is_data or acts)


def _sure_target(b: Builder, name: str, args: Args, kwargs: Kwargs) -> Node | None:
    """What `ufunc.at` or `generator.shuffle` writes, though a sample may happen to stay as it was."""
    if name not in ("at", "shuffle"):
        return None
    target = b.narrow(args[1] if len(args) > 1 else kwargs.get("x"))
    if isinstance(target, Ref):
        b.heap.make_growing([target.id])
    return target.node if isinstance(target, Handle) else None


def _bound_to_fail(refusal: CompileError, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    function(*args, **kwargs)
    raise refusal


def _runs_other_code(reconstruction: object) -> bool:
    """Whether the library could reach code that is not its own through this."""
    if isinstance(reconstruction, Compound):
        return not issubclass(reconstruction.cls, tuple | list | dict | slice | range | functools.partial)
    value = reconstruction.value if isinstance(reconstruction, Fixed) else None
    if isinstance(value, np.ufunc):
        return all("O" in signature for signature in value.types)
    return isinstance(value, np.vectorize) or value is print


def _arrays_in(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _each_leaf(form: Form, change: Callable[[Any], Form]) -> Any:
    """Change the numbers and arrays in it."""
    return with_leaves(form, lambda leaf: leaf if isinstance(leaf, ObjectType) else change(leaf))


def _with_kind(kind: str, type_: ArrayType | ScalarType) -> Form:
    if type_.dtype.kind not in "fc":
        return type_
    return replace(type_, dtype=np.finfo(type_.dtype).dtype if kind == "f" else np.result_type(type_.dtype, 1j))
