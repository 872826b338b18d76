"""Tries declarations against the installed NumPy and SciPy. As a script: `against_libraries.py SEED CALLS [NAME ...]`.

Each function is walked from one call that works to another, by changing an argument at a time.
"""

import copy
import functools
import importlib
import inspect
import random as randomness
import sys
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.special
import scipy.stats
from made_up_calls import CHOICES, COMMON_DTYPES, HUGE, Made, Numbers, made, operand, pick, varied

from anfray.boundary.callbacks import call_method
from anfray.boundary.schema import has_form
from anfray.boundary.structure import leaves_of
from anfray.frontend.declared import table
from anfray.frontend.declared.arguments import Unknown, parts_of
from anfray.ir.types import SCALAR_TYPES, ArrayType, ObjectType, Packing, type_of_array, with_run_time_dims

KIND = inspect.Parameter
LENGTHS = (3, 3, 3, 2, 2, 4, 1, 1, 0)
UFUNCS = {
    name: each for module in (scipy.special, np) for name, each in vars(module).items() if isinstance(each, np.ufunc)
}
# These are given only ones, since SciPy crashes or hangs for some other values.
SPECIAL_UFUNCS = {each for each in vars(scipy.special).values() if isinstance(each, np.ufunc)}
UNTRIED_UFUNCS = ("_", "obl_", "pro_", "mathieu_", "isnat")  # Private, apt to hang even on ones, or only for dates.
BINARY = [each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nin == 2]

# What the methods of each class are called on.
OWNERS = {
    "ndarray": [operand],
    "scalar": [1.5, 3, True, 1j, np.float64(2), np.float32(1), np.int8(3), np.complex64(1)],
    "ufunc": [*BINARY, *[np.add, np.maximum, np.logical_or] * 5, np.negative, scipy.special.xlogy],
    "Generator": [Made(lambda: np.random.default_rng(0))],
    "RandomState": [Made(functools.partial(copy.copy, np.random.RandomState(0)))],
    "BitGenerator": [Made(lambda: np.random.PCG64(0)), Made(lambda: np.random.Philox(0))],
    "SeedSequence": [Made(lambda: np.random.SeedSequence(0))],
    "rv_continuous": [scipy.stats.norm, scipy.stats.gamma, scipy.stats.uniform, scipy.stats.t, scipy.stats.beta],
    "rv_discrete": [scipy.stats.poisson, scipy.stats.binom, scipy.stats.geom, scipy.stats.bernoulli],
    "AxisConcatenator": [np.r_, np.c_],
    "nd_grid": [np.mgrid, np.ogrid],
}


@dataclass
class Subject:
    """A function or a method, with what has been found out about it."""

    owner: str
    name: str
    function: object  # None for a method.
    parameters: list
    agreed: int = 0
    tried: set = field(default_factory=set)  # The parameters that were given in the calls that agreed.
    refused: dict = field(default_factory=dict)  # An example of each reason.
    complaints: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.owner}.{self.name}"

    def choices(self, parameter):
        if self.function is None and parameter is self.parameters[0]:
            return OWNERS[self.owner]
        keys = (f"{self.name}.{parameter.name}", f"{self.owner}.{parameter.name}", parameter.name)
        return next((CHOICES[key] for key in keys if key in CHOICES), [operand])


def subjects():
    """Functions that this release of a library lacks are left out."""
    for owner, declarations in table.table().items():
        module = None if owner in OWNERS else np.emath if owner == "numpy.emath" else importlib.import_module(owner)
        for name, declaration in declarations.items():
            parameters = list(inspect.signature(declaration).parameters.values())
            if (owner, name) == ("ufunc", "outer"):
                parameters[-1:] = [KIND(option, KIND.KEYWORD_ONLY, default=None) for option in ("dtype", "out")]
            if name != "__call__" and (module is None or hasattr(module, name)):
                yield Subject(owner, name, module and getattr(module, name), parameters)
    for name, ufunc in UFUNCS.items():
        extras = ("out", "dtype", "order", "casting", *(("axis", "keepdims") if ufunc.signature else ("where",)))
        inputs = [KIND(f"x{n + 1}", KIND.POSITIONAL_ONLY) for n in range(ufunc.nin)]
        options = [
            KIND(each, KIND.KEYWORD_ONLY if each != "out" else KIND.POSITIONAL_OR_KEYWORD, default=None)
            for each in extras
        ]
        if not name.startswith(UNTRIED_UFUNCS):
            yield Subject("ufunc", name, ufunc, inputs + options)


def misplaced(subject):
    """The parameters that the declaration and the library take at different positions."""
    try:
        real = inspect.signature(subject.function).parameters.values()
    except (TypeError, ValueError):  # A method, or a function of C's that has no signature.
        return []
    theirs, ours = (
        [p.name for p in each if p.kind <= KIND.POSITIONAL_OR_KEYWORD] for each in (real, subject.parameters)
    )
    return [name for position, name in enumerate(ours) if name in theirs and theirs.index(name) != position]


def walk(subject, seed, calls):
    calls //= 8 if subject.function in SPECIAL_UFUNCS else 1
    random, good = randomness.Random(f"{seed} {subject}"), []
    required = [p for p in subject.parameters if p.default is p.empty]
    for attempt in range(20 * calls):
        if subject.agreed + len(subject.complaints) >= calls or (attempt > 4 * calls and len(good) > 3):
            break
        if not good or random.random() < 0.15:
            some = [p for p in subject.parameters if p in required or (p.name != "out" and random.random() < 0.25)]
            recipes, length = {p.name: pick(random, subject.choices(p)) for p in some}, random.choice(LENGTHS)
        else:
            recipes, length = _step(random, subject, required, *random.choice(good[-6:]))
        works, result = _compare(random, subject, recipes, length)
        if works:
            good.append((recipes, length, result))
    return subject


def _step(random, subject, required, recipes, length, result):
    recipes = dict(recipes)
    for _ in range(random.choice((1, 1, 2))):
        untried = [each for each in subject.parameters if each.name not in subject.tried]
        parameter, luck = random.choice(subject.parameters + 4 * untried), random.random()
        recipes.pop("out", None)
        if luck < 0.15:
            length = random.choice(LENGTHS)
        elif luck < 0.4:
            name = random.choice([*recipes] or [None])
            recipes |= {name: varied(random, recipes[name])} if name else {}
        elif luck < 0.45:  # All in one dtype, as most real calls are.
            dtype = random.choice(COMMON_DTYPES)
            recipes = {
                k: Numbers(v.shape, dtype, v.contents) if isinstance(v, Numbers) else v for k, v in recipes.items()
            }
        elif luck < 0.55 and parameter not in required:
            recipes.pop(parameter.name, None)
        elif parameter.name == "out" or (parameter.name == "output" and luck < 0.8):
            recipes[parameter.name] = _room_for(
                random, result[0] if subject.name == "label" and type(result) is tuple else result
            )
        else:
            recipes[parameter.name] = pick(random, subject.choices(parameter))
    return recipes, length


def _room_for(random, result):
    if isinstance(result, tuple):
        return tuple(_room_for(random, each) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return None
    return Numbers(
        result.shape, random.choice([result.dtype.str] * 3 + ["f8", "c16", "i4"]), "zeros", random.choice("CCF")
    )


def _arranged(subject, values, by_position):
    """The first so many are passed by position, as far as no gap is left."""
    args, kwargs, has_gap = [], {}, False
    for position, p in enumerate(subject.parameters):
        if p.name not in values:
            has_gap = True
        elif p.kind is KIND.VAR_POSITIONAL:
            args += values[p.name] if isinstance(values[p.name], tuple) else [values[p.name]]
        elif p.kind is KIND.VAR_KEYWORD:
            kwargs |= values[p.name]
        elif p.kind is KIND.KEYWORD_ONLY or has_gap or (position >= by_position and p.default is not p.empty):
            kwargs[p.name] = values[p.name]
        else:
            args.append(values[p.name])
    return args, kwargs


def _run(subject, args, kwargs):
    function = subject.function or functools.partial(call_method, subject.name)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*args, **kwargs)


def _declared(subject, args, kwargs, hides_sizes, hides_numbers):
    """The outcome, and what each Unknown or list stands for. As in the compiler, numbers are shown if that helps."""
    real, shown = {}, set()

    def given(value, place):
        if isinstance(value, tuple | list):
            stand_in = type(value)(given(each, (*place, n)) for n, each in enumerate(value))
        elif isinstance(value, np.ndarray):
            stand_in = Unknown(with_run_time_dims(type_of_array(value)) if hides_sizes else type_of_array(value))
        elif type(value) in SCALAR_TYPES and hides_numbers and place not in shown and value is not HUGE:
            stand_in = Unknown(SCALAR_TYPES[type(value)])
        elif type(value).__module__.startswith("numpy.random"):
            stand_in = Unknown(ObjectType(type(value)))
        else:
            return value
        real[id(stand_in)] = value, place, stand_in
        return stand_in

    if subject.function is None and subject.name == "__getitem__":
        declaration = table.of_function(type(args[0]).__getitem__)
    else:
        declaration = (
            table.of_function(subject.function) if subject.function else table.of_method(type(args[0]), subject.name)
        )
    assert declaration is not None, f"the declaration of {subject} is not found"
    while True:
        found = table.outcome(declaration, given(args, ()), {key: given(each, (key,)) for key, each in kwargs.items()})
        deciding = {real[id(each)][1] for each in found.deciding} - shown
        if not found.uncovered or not deciding:
            return found, lambda stand_in: real.get(id(stand_in), [None])[0]
        shown |= deciding


def _compare(random, subject, recipes, length):
    """Whether the library takes the call, and what it gives."""
    by_position = random.choice((0, 0, 99))
    if subject.function in SPECIAL_UFUNCS:
        recipes = {k: replace(v, contents="ones") if isinstance(v, Numbers) else v for k, v in recipes.items()}
    args, kwargs = _arranged(subject, made(recipes, length), by_position)
    if _is_fatal(subject, args, kwargs) or (subject.owner == "ndarray" and type(args[0]) is list):
        return False, None
    before = [(part, copy.copy(part)) for part in parts_of((*args, kwargs)) if isinstance(part, np.ndarray | list)]
    try:
        result = _run(subject, args, kwargs)
    except Exception:
        return False, None
    call = f"{recipes} with n={length}"
    found, real = _declared(subject, args, kwargs, random.random() < 0.3, random.random() < 0.5)
    if found.uncovered:
        subject.refused.setdefault(found.uncovered, call)
        return random.random() < 0.2, result
    written = list(map(real, found.written))
    problem = _wrong_result(found, result, [part for part, _ in before if isinstance(part, np.ndarray)])
    if found.returns is not None and real(found.returns) is not result:
        problem = "its result is not the argument"
    unwritten = [(part, old) for part, old in before if not any(part is each for each in written)]
    if any(_differs(part, old) for part, old in unwritten):
        problem = "it writes an argument"
    if not problem and not written and random.random() < 0.3:
        problem = _needs_to_write(subject, *_arranged(subject, made(recipes, length), by_position))
    if problem:
        subject.complaints.setdefault(problem, call)
    else:
        subject.agreed += 1
        subject.tried |= recipes.keys()
    return True, result


def _is_fatal(subject, args, kwargs):
    """Calls for which the libraries crash or hang."""
    parts = parts_of((*args, kwargs))
    if 0 in [len(each) if type(each) is list else getattr(each, "size", None) for each in parts]:
        return subject.name == "nnls" or any(isinstance(each, str) and each == "wrap" for each in parts)
    if subject.name == "inv" and np.asarray(args[0]).dtype.kind not in "fc":
        return kwargs.get("overwrite_a", args[1:] and args[1])
    if subject.name == "lu_solve":
        return np.any(args[0][1])  # A pivot that is out of range.
    return subject.owner == "scipy.ndimage" and not np.ndim(args[0])


def _differs(now, before):
    if isinstance(now, list):
        return list(map(id, now)) != list(map(id, before))
    return now.tobytes() != before.tobytes()


def _needs_to_write(subject, args, kwargs):
    """A write may happen to change nothing. Besides, another process hands over an unwritten array as read-only."""
    for part in parts_of((args, kwargs)):
        if isinstance(part, np.ndarray):
            part.flags.writeable = False
    try:
        _run(subject, args, kwargs)
    except Exception as error:
        return f"it refuses a read-only argument: {error}"


def _wrong_result(found, result, arguments):
    form = next((each for each in found.forms if has_form(each, result, [])), None)
    if form is None:
        return f"it gives {_outline(result)}, not {' or '.join(str(list(map(str, leaves_of(f)))) for f in found.forms)}"
    arrays = [part for part in parts_of(result) if isinstance(part, np.ndarray)]
    for type_, array in zip([leaf for leaf in leaves_of(form) if isinstance(leaf, ArrayType)], arrays, strict=True):
        long_axes = [axis for axis in type_.order if array.shape[axis] > 1]
        is_in_order = long_axes == sorted(long_axes, key=lambda axis: -abs(array.strides[axis]))
        if type_.packing is Packing.DENSE and array.size and not is_in_order:
            return f"its result is not laid out as {type_}"
        if type_.writable is False and array.flags.writeable:
            return "its result is writable"
    pairs = ((array, other) for n, array in enumerate(arrays) for other in (*arguments, *arrays[:n]))
    if not found.shares and any(np.shares_memory(x, y) for x, y in pairs):
        return "its result shares memory"
    return None


def _outline(value):
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}({', '.join(map(_outline, value))})"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{value.ndim} axes]{'' if value.flags.writeable else ' read-only'}"
    return f"{type(value).__module__}.{type(value).__name__}"


if __name__ == "__main__":
    seed, calls, *wanted = sys.argv[1:]
    for each in subjects():
        if not wanted or each.name in wanted or each.owner in wanted:
            walk(each, seed, int(calls))
            for problem, call in list(each.complaints.items())[:4]:
                print(f"{each}: {problem}\n    {call}", flush=True)
