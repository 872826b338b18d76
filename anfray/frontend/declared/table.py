"""Entering declarations, finding the one for a function, and working out all that a call may do."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from anfray.boundary.classes import is_in
from anfray.boundary.schema import MAX_FORMS, Form
from anfray.boundary.structure import Compound, Fixed, leaves_of, with_leaves
from anfray.frontend.declared.arguments import (
    TRIAL,
    BoundToFail,
    Trial,
    Uncovered,
    Unknown,
    covered,
    either,
    flag,
    is_array,
    ndim,
    parts_of,
    vouch_for,
    writes,
)
from anfray.frontend.declared.results import scalar_if_no_axes, view
from anfray.ir.types import SCALAR_TYPES, ArrayType, ObjectType, Packing, ScalarType, array_type
from anfray.ops.host import Sight

Declaration: TypeAlias = Callable[..., Any]

# By owner and name. An owner is a module, or else "ndarray", "ufunc", "Generator" or the like, for methods.
_TABLE: dict[str, dict[str, Declaration]] = {}

UFUNC_MODULES = ("numpy", "scipy.special")
_MAX_TRIALS = 512
_DATA = (*SCALAR_TYPES, str, type(None), type(...), tuple, list, dict, slice, range)


def declare(owners: str, names: str, declaration: Declaration | None = None) -> Any:
    """Enter it under each of the names, for each of the owners. Without a declaration, this is a decorator."""
    if declaration is None:
        return functools.partial(declare, owners, names)
    for owner in owners.split():
        _TABLE.setdefault(owner, {}).update(dict.fromkeys(names.split(), declaration))
    return declaration


@functools.cache
def table() -> dict[str, dict[str, Declaration]]:
    """The families are read when the first library call is compiled, so that other programs do not wait for them."""
    package = import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return _TABLE


def namespace_of(owner: str) -> Any:
    """The module, if anything has imported it. If not, no program can hold one of its functions."""
    return np.emath if owner == "numpy.emath" else sys.modules.get(owner)


def is_declared_ufunc(function: Any) -> bool:
    modules = filter(None, map(namespace_of, UFUNC_MODULES))
    return isinstance(function, np.ufunc) and any(function is each for m in modules for each in vars(m).values())


def of_function(function: Any) -> Declaration | None:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if is_declared_ufunc(function):
        return functools.partial(table()["ufunc"]["__call__"], function)
    if getattr(function, "__objclass__", None) is np.ndarray:
        return table()["ndarray"].get(name)
    if function in (type(np.r_).__getitem__, type(np.mgrid).__getitem__):
        return table()[function.__qualname__.partition(".")[0]][name]
    if inspect.ismethod(function):
        declaration = of_method(type(owner), name)
        return declaration and functools.partial(declaration, owner)
    for module, declarations in table().items():
        is_its_own = name in declarations and getattr(namespace_of(module), name, None) is function
        if is_its_own and is_in(getattr(function, "__module__", None) or "numpy", module.partition(".")[0]):
            return declarations[name]
    return None


def of_method(cls: type, name: str) -> Declaration | None:
    """Its first argument is the owner."""
    if cls in SCALAR_TYPES:  # Most methods of NumPy's scalars work on an array of no axes, and unwrap the result.
        if name in table()["scalar"] or name not in table()["ndarray"]:
            return table()["scalar"].get(name)
        return functools.partial(_on_scalar, table()["ndarray"][name])
    owners = (base.__name__ for base in cls.__mro__ if is_in(base.__module__, "numpy", "scipy"))
    return next((table()[owner][name] for owner in owners if name in table().get(owner, ())), None)


def _on_scalar(declaration: Declaration, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    dtype = (owner.type if isinstance(owner, Unknown) else SCALAR_TYPES[type(owner)]).dtype  # type: ignore[union-attr]
    return scalar_if_no_axes(apply(declaration, Unknown(array_type(dtype, ())), *args, **kwargs))


def sees_layouts(declaration: Declaration, sight: Sight = Sight.IN_RESULTS) -> Declaration:
    """Marks a function that looks at its arguments' strides, so that it must be given the arrays and no copies."""
    declaration.sight = sight  # type: ignore[attr-defined]
    return declaration


may_refuse_a_layout = functools.partial(sees_layouts, sight=Sight.BY_RAISING)


def sight_of(name: str) -> Sight:
    """By the last part of the name alone, since a saved program and the front end spell the owner differently."""
    namesakes = (declarations.get(name.rpartition(".")[2]) for declarations in table().values())
    return max(getattr(each, "sight", Sight.NONE) for each in namesakes)


def with_parameters(names: str, result: Callable[[dict[str, Any]], Any]) -> Declaration:
    """A declaration for a family whose members differ only in their parameters. `result` gets the arguments by name.

    Those after a "|" may be left out, and those after a "*" are keywords.
    """
    required, _, rest = names.partition("|")
    optional, _, keywords = rest.partition("*")
    kind = inspect.Parameter
    parameters = [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in required.split()]
    parameters += [kind(name, kind.POSITIONAL_OR_KEYWORD, default=None) for name in optional.split()]
    parameters += [kind(name, kind.KEYWORD_ONLY, default=None) for name in keywords.split()]
    signature = inspect.Signature(parameters)

    def declaration(*args: Any, **kwargs: Any) -> Any:
        return result(dict.fromkeys(signature.parameters) | signature.bind(*args, **kwargs).arguments)

    declaration.__signature__ = signature  # type: ignore[attr-defined]
    return declaration


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def apply(declaration: Declaration, /, *args: Any, **kwargs: Any) -> Any:
    """Run it, and add what parameters mean everywhere: `out` is written and returned, and `overwrite_x` gives up x."""
    try:
        given = _signature(declaration).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Uncovered(f"its arguments are unusual ({error})") from None
    result = declaration(*args, **kwargs)
    for name in (name for name in given if name.startswith("overwrite_") and flag(given[name])):
        spare = given.get(name.removeprefix("overwrite_"), next(iter(given.values())))
        arrays = list(filter(is_array, parts_of(spare)))
        covered(all(each.type.writable for each in arrays), "it may overwrite a read-only array")
        writes(*arrays)
        TRIAL.get().shares |= bool(arrays)
    if given.get("out") is None:
        return result
    out = into(given["out"])
    return out if ndim(out) else either(out, scalar_if_no_axes(out.type))


def into(target: Any) -> Unknown:
    """The array that the library is told to write its result into."""
    covered(isinstance(target, Unknown) and is_array(target), "its output is no array")
    writes(target)
    return target  # type: ignore[no-any-return]


def call_back(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The result of an argument that the library calls, which must itself be declared."""
    declaration = of_function(function)
    if declaration is None:
        raise Uncovered("it is handed a function that the compiler cannot follow there")
    vouch_for(function)
    return apply(declaration, *args, **kwargs)


@dataclass
class Outcome:
    """All that a call may do."""

    forms: list[Form] = field(default_factory=list)  # None at all if it is bound to fail.
    written: list[Any] = field(default_factory=list)  # Arguments, or parts of them.
    shares: bool = False
    returns: Unknown | None = None  # The argument that is always its result.
    deciding: list[Unknown] = field(default_factory=list)  # Scalars whose values would narrow this down.
    uncovered: str = ""  # If this is set, nothing but `deciding` holds.


def outcome(declaration: Declaration, args: Sequence[Any], kwargs: dict[str, Any]) -> Outcome:
    parts = parts_of((args, kwargs))
    types = [part.type for part in parts if isinstance(part, Unknown)]
    generators = [part for part in parts if isinstance(part, Unknown) and _has_state(part.type)]
    # A declaration gives the order of axes that C's order leads to, and at best a good guess for any other.
    is_plain = all(x.order == tuple(range(x.ndim)) and not x.repeated for x in types if isinstance(x, ArrayType))
    found, results = Outcome(written=generators), []
    pending: list[list[int]] = [[]]
    for _ in range(_MAX_TRIALS):
        trial = Trial(pending.pop(0))
        token = TRIAL.set(trial)
        try:
            result = apply(declaration, *args, **kwargs)
            others = [
                part
                for part in parts
                if not _is_data(part) and not any(part is f for f in trial.vouched + trial.written)
            ]
            covered(not others, f"it is given a {type(others[0]).__name__}" if others else "")
            results.append(result)
            if not isinstance(result, Unknown) or any(each is not result for each in results):
                found.returns = None
            elif len(results) == 1:
                found.returns = result
            form = _form_of(result)
            has_own_layout = is_plain and not trial.shares
            found.forms.append(form if has_own_layout else with_leaves(form, functools.partial(loosened, trial.shares)))
            found.shares |= trial.shares
        except BoundToFail:
            pass
        except Uncovered as reason:
            return Outcome(deciding=trial.deciding, uncovered=str(reason))
        finally:
            TRIAL.reset(token)
        found.written += trial.written
        found.deciding += trial.deciding
        taken = trial.answers + [0] * len(trial.option_counts)
        for position in range(len(trial.answers), len(trial.option_counts)):
            pending += [[*taken[:position], other] for other in range(1, trial.option_counts[position])]
        if not pending:
            break
    if len(set(found.forms)) < 2:
        found.deciding = []
    found.forms = _distinct(found.forms)
    found.shares |= any(_has_state(leaf) for form in found.forms for leaf in leaves_of(form))
    if pending or len(found.forms) > MAX_FORMS:
        return Outcome(deciding=found.deciding, uncovered="its result may have too many types")
    return found


def _has_state(type_: object) -> bool:
    """Whether it is a random generator or a part of one, which any call may advance or keep."""
    return isinstance(type_, ObjectType) and is_in(type_.cls.__module__, "numpy.random")


def _is_data(value: Any) -> bool:
    """Whether the library can reach no other code through it."""
    if isinstance(value, Unknown):
        return getattr(value.type, "cls", None) is not list or bool(value.as_arrays)
    return value in SCALAR_TYPES if isinstance(value, type) else type(value) in _DATA or isinstance(value, np.dtype)


def _form_of(result: Any) -> Form:
    if isinstance(result, tuple | list):
        return Compound(type(result), None, tuple(map(_form_of, result)))
    if isinstance(result, Unknown):
        return view(result) if is_array(result) else result.type
    assert result is None or isinstance(result, ScalarType | ArrayType | ObjectType), result
    return Fixed(None) if result is None else result


def loosened(shares: bool, leaf: Any) -> Any:
    """A result that is not laid out as declared is copied. That must not happen to a view, nor for a mere guess."""
    is_doubtful = isinstance(leaf, ArrayType) and leaf.ndim > (0 if shares else 1)
    return replace(leaf, packing=Packing.STRIDED) if is_doubtful else leaf


def _distinct(forms: Sequence[Form]) -> list[Form]:
    """A result takes the first form that fits whatever its layout, so forms that differ only there become one.

    A writable array fits a read-only form too, so those come last.
    """

    def outline(leaf: Any) -> Any:
        return (leaf.dtype, leaf.ndim, leaf.writable) if isinstance(leaf, ArrayType) else leaf

    groups: dict[Any, list[Form]] = {}
    for form in dict.fromkeys(forms):
        groups.setdefault(with_leaves(form, outline), []).append(form)
    loosen = functools.partial(loosened, True)
    merged = [with_leaves(first, loosen) if others else first for first, *others in groups.values()]
    return sorted(merged, key=lambda form: sum(getattr(leaf, "writable", 0) is False for leaf in leaves_of(form)))
