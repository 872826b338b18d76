"""All that some code can reach when it begins: its arguments, its functions, and the globals that those name.

It is found from the source and the objects alone, so no compiler has a say. Equal inputs are numbered alike in every
process, and a checkpoint refers to them by number. So the order of this walk is part of the format.
"""

from __future__ import annotations

import dis
import enum
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from anfray.api.custom_gradients import Derivative, custom_vjp
from anfray.api.resident import ResidentSparse
from anfray.api.targets import PLACED
from anfray.boundary.classes import is_generator_class, is_library
from anfray.boundary.scan import JitWrapper
from anfray.boundary.structure import SPARSE_PARTS, UNBOUND, entry_of, is_sparse_class, set_entry, sparse_parts
from anfray.ir.types import SCALAR_TYPES
from anfray.runtime.arrays import HeldArray
from anfray.runtime.calls.object_changes import apply_change, change_between
from anfray.runtime.calls.objects import Contents, Spelt, contents_of, is_array, kind_of
from anfray.runtime.calls.stand_ins import name_of
from anfray.runtime.checkpoints.residents import Before, spread_as_found
from anfray.runtime.layout import Array, checksum, dense_copy, overlapping, window_of
from anfray.runtime.wire import Box, Wire

PLAIN = frozenset((type(None), str, bytes, *SCALAR_TYPES))
_PROGRESS_BARS = ("tqdm", "rich", "progressbar", "alive_progress", "ipywidgets")
_INLINED = ("<listcomp>", "<dictcomp>", "<setcomp>", "__annotate__")  # Only some releases of Python have their code.
_OF_A_CLASS = ("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__static_attributes__", "_abc_impl")


class Sources(Protocol):
    """What the compiler knows of the user's code."""

    def is_users(self, filename: str) -> bool: ...

    def original(self, code: CodeType) -> CodeType:
        """That of the function, for which Python may be running a twin."""

    def text_of(self, code: CodeType, namespace: dict[str, Any]) -> str:
        """Its source, without comments or a layout of its own."""


class Origin(NamedTuple):
    """What runs: a function, or a part of one."""

    name: str
    sources: Sources
    function: Any  # For a part: its function's code and globals, and the syntax's own names, which are those it uses.
    part: str = ""  # Tells it from the other parts.


class Part(NamedTuple):
    code: CodeType
    namespace: dict[str, Any]
    names: frozenset[str]  # Of variables and attributes.


@dataclass(frozen=True, eq=False)
class Variable:
    """Of a module or a class."""

    owner: Any
    name: str

    def get(self) -> Any:
        return (vars(self.owner) if isinstance(self.owner, type) else self.owner).get(self.name, UNBOUND)

    def set(self, value: Any) -> None:
        if not isinstance(self.owner, type):
            set_entry(self.owner, self.name, value)
        elif value is UNBOUND:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, value)


class Unsaveable(TypeError):
    """The arguments are the name of a variable, and what is wrong with it."""

    def __str__(self) -> str:
        return "{} {}".format(*self.args)


def contents_now(value: Any) -> Contents | None:
    """Of whatever has parts that a checkpoint can set."""
    if type(value) in (Variable, CellType):
        held = value.get() if type(value) is Variable else entry_of(value, 0)
        return Contents("dict", (), []) if held is UNBOUND else Contents("dict", (0,), [held])
    if (is_sparse_class(type(value)) or isinstance(value, ResidentSparse)) and (parts := sparse_parts(value)):
        return Contents("dict", SPARSE_PARTS, parts)
    return contents_of(value) if kind_of(value) else None


def set_contents(value: Any, contents: Contents) -> None:
    now = contents_now(value)
    assert now is not None
    if (found := change_between(now, contents)) is None:
        return
    if kind_of(value):
        apply_change(value, *found)
    elif type(value) in (Variable, CellType):
        (held,) = contents.parts or [UNBOUND]
        value.set(held) if type(value) is Variable else set_entry(value, 0, held)
    else:
        vars(value).update(zip(contents.keys, contents.parts, strict=True))


def set_elements(array: Any, elements: Array) -> None:
    if isinstance(array, HeldArray):
        array._holding.store(elements)
    elif array.flags.writeable:
        array[...] = elements


class Inputs:
    """`roots` are by name. The arrays that it `may_write` are copied. Without that, all are summed up at once."""

    def __init__(
        self, origin: Origin, roots: Mapping[str, Any], may_write: Callable[[Any], bool] | None = None
    ) -> None:
        self.items: list[Any] = []
        self.numbers: dict[int, int] = {}  # By id.
        self.codes: list[tuple[CodeType, dict[str, Any]]] = []  # Of the functions that the code may make.
        self.arrays: dict[int, Any] = {}
        self.has_generator = False
        self._origin, self._may_write = origin, may_write
        self._found_in: list[tuple[int | None, str]] = []  # For each item: what holds it, and the name of the root.
        self._contents: dict[int, Contents] = {}  # As they were found.
        self._fixed: dict[int, tuple[Any, ...]] = {}  # The descriptions of what has no such contents.
        self._opaque: dict[int, bytes | None] = {}
        self._copies: dict[int, Array] = {}
        self._spread: dict[int, Before] = {}  # In place of copies.
        self._checksums: dict[int, bytes] = {}
        self._texts: list[str] = []
        self._variables: dict[tuple[int, str], Variable] = {}
        self._attributes: set[str] = set()
        self._at: tuple[int | None, str] = None, ""
        self._roots = [(name, self._take(value, name)) for name, value in roots.items() if name != ITERABLE]
        if isinstance(origin.function, Part):
            self._take_code(*origin.function)
        else:
            self._roots.append(("", self._take(origin.function, origin.name)))
        self._walked = 0
        self._walk()
        if ITERABLE in roots:  # Last, so that it counts as a variable's if one holds it.
            self._roots.append((ITERABLE, self._take(roots[ITERABLE], ITERABLE)))
            self._walk()
        self._in_iterable = (
            Inputs(origin._replace(function=None), {ITERABLE: roots[ITERABLE]})
            if origin.function is not None and self.has_generator
            else None
        )
        self._first_stream = len(self.items)

    # The walk

    def _take(self, value: Any, name: str | None = None) -> Spelt:
        if type(value) in PLAIN:
            return "plain", value
        if isinstance(value, enum.Enum):
            return "member", type(value).__name__, value._name_, self._take(value._value_, name)
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.items)
            self.items.append(value)
            self._found_in.append(self._at if name is None else (None, name))
        return "input", self.numbers[id(value)]

    def _take_variable(self, owner: Any, name: str) -> None:
        self._take(self._variables.setdefault((id(owner), name), Variable(owner, name)), name)

    def _take_code(self, code: CodeType, namespace: dict[str, Any], only: Collection[str] | None = None) -> None:
        if any(code is known for known, _ in self.codes):
            return
        self._texts.append(self._origin.sources.text_of(code, namespace))
        codes, variables, names, imports = _survey(code)
        for name in imports:  # What it imports for itself is in no global.
            for module in map(sys.modules.get, (name, f"{namespace.get('__package__')}.{name}".rstrip("."))):
                if module is not None and self._is_users_module(module):
                    self._take(module, name)
        self.codes += [(each, namespace) for each in codes]
        self._attributes.update(names if only is None else only)
        for name in variables:
            if only is None or name in only:
                self._take_variable(namespace, name)

    def _walk(self) -> None:
        while self._walked < len(self.items):
            number, self._walked = self._walked, self._walked + 1
            self._at = number, self._found_in[number][1]
            self._look_at(number, self.items[number])
            if self._walked == len(self.items):  # Which of a module's variables are used is known only now.
                for module in [x for x in self.items if isinstance(x, ModuleType) and self._is_users_module(x)]:
                    for name in sorted(self._attributes.intersection(vars(module))):
                        self._take_variable(vars(module), name)

    def _look_at(self, number: int, value: Any) -> None:
        cls = type(value)
        if is_array(value) or isinstance(value, HeldArray):
            self.arrays[number] = value
        elif (parts := self._parts_of(value)) is not None:
            self._fixed[number] = cls.__name__, *map(self._take, parts)
        elif (kind_of(value) != "instance" or self._is_users_class(cls)) and (contents := contents_now(value)):
            self._contents[number] = contents
            for part in () if PLAIN.issuperset(map(type, contents.parts)) else contents.parts:
                self._take(part)
            if contents.kind in ("instance", "named"):
                self._take(cls)
        else:
            self._opaque[number] = None

    def _parts_of(self, value: Any) -> tuple[Any, ...] | None:
        """Of what never changes, or is made anew in each process."""
        cls = type(value)
        if cls is FunctionType:
            return self._parts_of_function(value)
        if isinstance(value, type):
            return self._parts_of_class(value)
        if isinstance(value, ModuleType):
            return (value.__name__,)
        if isinstance(value, JitWrapper):
            return (value._function,)
        if cls is functools.partial:
            return value.func, *value.args, *value.keywords, *value.keywords.values()
        if cls in (staticmethod, classmethod):
            return (value.__func__,)
        if cls is property:
            return value.fget, value.fset
        if cls in (Derivative, custom_vjp):
            return value.parts if cls is Derivative else value._parts  # type: ignore[no-any-return]
        if cls is MethodType:
            return value.__func__, value.__self__
        if cls is frozenset:
            return tuple(sorted(map(repr, value)))
        is_routine = is_library(cls.__module__) or cls.__name__ == "cython_function_or_method"
        if is_routine and callable(value) and hasattr(value, "__name__"):
            return value.__name__, getattr(value, "__self__", None), getattr(value, "__wrapped__", None)
        if cls.__module__.partition(".")[0] in _PROGRESS_BARS:
            return (getattr(value, "iterable", None),)
        if value is sys.stdout or value is sys.stderr or cls.__name__ in ("member_descriptor", "_tuplegetter"):
            return ()
        return self._parts_of_iterator(value)

    def _parts_of_function(self, function: FunctionType) -> tuple[Any, ...]:
        code, module = function.__code__, function.__globals__.get("__name__")
        if function in PLACED:
            return PLACED[function][0], str(PLACED[function][1])
        is_pipelines = str(module).startswith("anfray.pipeline")
        if not (is_pipelines or self._origin.sources.is_users(code.co_filename)):
            return module, function.__qualname__, getattr(function, "__wrapped__", None)
        self._take_code(code, function.__globals__)
        keywords = function.__kwdefaults__ or {}
        return code.co_name, *(function.__defaults__ or ()), *keywords.values(), *(function.__closure__ or ())

    def _parts_of_class(self, cls: type) -> tuple[Any, ...]:
        if not self._is_users_class(cls) or cls.__module__ in ("types", "argparse"):
            return cls.__module__, cls.__qualname__
        name_of(cls)  # A checkpoint's instances find it by this name.
        for name, member in vars(cls).items():
            is_method = isinstance(member, FunctionType) and self._origin.sources.is_users(member.__code__.co_filename)
            is_written_out = not is_method or not member.__code__.co_filename.startswith("<string")
            if is_written_out and (is_method or not name.startswith("__")) and name not in _OF_A_CLASS:
                self._take_variable(cls, name)
        return cls.__name__, *cls.__bases__

    def _parts_of_iterator(self, value: Any) -> tuple[Any, ...] | None:
        """Of the one that a loop runs over, which is advanced again. Any other would have to be saved."""
        if self._at[1] != ITERABLE:
            return None
        if isinstance(value, GeneratorType) and (frame := value.gi_frame) is not None:
            self.has_generator, code = True, self._origin.sources.original(frame.f_code)
            if self._origin.sources.is_users(frame.f_code.co_filename):
                self._take_code(code, frame.f_globals)
            own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            return code.co_name, *(frame.f_locals[name] for name in sorted(own.intersection(frame.f_locals)))
        if type(value).__module__ == "builtins" and hasattr(value, "__next__"):
            return tuple(value.__reduce__()[1:])
        return None

    def _is_users_module(self, module: ModuleType) -> bool:
        filename = vars(module).get("__file__")
        return module.__name__ == "__main__" or (isinstance(filename, str) and self._origin.sources.is_users(filename))

    def _is_users_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is None or cls.__module__ in ("types", "argparse") or self._is_users_module(module)

    # As they were found

    def note_as_found(self, streams: Collection[Any]) -> Inputs:
        """`streams` are global generators. Whether they are inputs shows only when they have been drawn from."""
        for stream in streams:
            self._take(stream, "the global random generator")
        self._walk()
        self._opaque = {number: _pickled_digest(self.items[number]) for number in self._opaque}
        for number, array in self.arrays.items():
            if self._may_write is None:
                self._checksums[number] = _checksum(array)
            elif not self._may_write(array):
                continue
            elif isinstance(array, HeldArray) and (before := spread_as_found(array)):
                self._spread[number] = before
            else:
                self._copies[number] = array._holding.fetch() if isinstance(array, HeldArray) else dense_copy(array)
        return self

    def names(self, attribute: str) -> bool:
        """Whether the code has a variable or an attribute of this name."""
        return attribute in self._attributes

    @functools.cached_property
    def source_digest(self) -> bytes:
        return _digest([self._origin.part, *self._texts])

    @functools.cached_property
    def digest(self) -> bytes:
        windows = {number: window_of(x) for number, x in self.arrays.items() if isinstance(x, np.ndarray)}
        layouts = []
        for group in overlapping(windows):
            first = windows[min(group)].offset
            layouts.append([(number, *windows[number].counted_from(first)) for number in sorted(group)])
        return _digest([self.source_digest, self._roots, sorted(layouts), *map(self._spell, range(self._first_stream))])

    def digest_of_streams(self, changed: Collection[int]) -> bytes:
        return _digest([self._spell(number) for number in sorted(changed) if number >= self._first_stream])

    def _spell(self, number: int) -> Any:
        if number in self._spread:
            return self._spread[number].checksum()
        if number in self.arrays:
            return self._checksums.get(number) or _checksum(self._copies.get(number, self.arrays[number]))
        if number not in self._contents:
            return self._fixed.get(number) or self._opaque[number]
        kind, detail, parts = self._contents[number]
        detail = sorted(map(repr, detail)) if kind == "set" else detail
        return kind, detail, parts if PLAIN.issuperset(map(type, parts)) else list(map(self._take, parts))

    # What has changed

    def changed_arrays(self) -> dict[int, Any]:
        sums, written = self._checksums, {*self._copies, *self._spread}
        return {n: x for n, x in self.arrays.items() if n in written or (n in sums and sums[n] != _checksum(x))}

    def changed_objects(self) -> dict[int, Contents]:
        for number, before in self._opaque.items():
            item, name = self.items[number], self.name_of(number)
            is_unknown = before is None and self._may_write is None  # Compiled code could not have used it.
            if name != ITERABLE and (is_unknown or _pickled_digest(item) != before):
                raise Unsaveable(name, f"holds a {type(item).__name__}, whose state a checkpoint cannot keep")
        return dict(self._changed_contents())

    def _changed_contents(self) -> Iterator[tuple[int, Contents]]:
        for number, before in self._contents.items():
            if before.kind in ("tuple", "named", "Generator"):
                continue
            if (now := contents_now(self.items[number])) is None:
                raise Unsaveable(self.name_of(number), "has keys that a checkpoint cannot keep")
            if change_between(before, now) is not None:
                yield number, now

    def check_iterable(self, changed: Collection[int]) -> None:
        """A generator is advanced without the loop's body, so the two must share nothing that changes."""
        if (inner := self._in_iterable) is None:
            return
        for number in changed:
            is_shared = (
                inner._may_use_streams() if number >= self._first_stream else id(self.items[number]) in inner.numbers
            )
            if is_shared and self.name_of(number) != ITERABLE:
                raise Unsaveable(self.name_of(number), "changes, and the generator that the loop runs over uses it too")

    def _may_use_streams(self) -> bool:
        return self.names("random") and any(isinstance(item, ModuleType) for item in self.items)

    def name_of(self, number: int) -> str:
        """That of the variable through which it was found."""
        return self._found_in[number][1]

    def is_whole_variable(self, number: int) -> bool:
        holder = self._found_in[number][0]
        return holder is None or type(self.items[holder]) is Variable

    def put_back(self) -> None:
        """As they were found, if arrays were copied."""
        for before in self._spread.values():
            before.put_back()
        for number, copy in self._copies.items():
            set_elements(self.arrays[number], copy)
        for number, contents in self._contents.items():
            if contents.kind not in ("tuple", "named", "Generator") and contents_now(self.items[number]):
                set_contents(self.items[number], contents)


ITERABLE = "what the loop runs over"  # The name of that root.


def global_generators() -> list[Any]:
    """NumPy's and Python's, where their modules are loaded."""
    owners = (("numpy.random.mtrand", "_rand"), ("random", "_inst"))
    found = (getattr(sys.modules.get(module), name, None) for module, name in owners)
    return [each for each in found if is_generator_class(type(each))]


@functools.lru_cache(maxsize=1024)
def _survey(code: CodeType) -> tuple[list[CodeType], list[str], frozenset[str], list[str]]:
    """It and the code inside it, the globals that they name, those together with the attributes, and their imports."""
    codes = [code]
    for each in codes:
        codes += (constant for constant in each.co_consts if isinstance(constant, CodeType))
    steps = [step for each in codes for step in dis.get_instructions(each)]
    imports = sorted({step.argval for step in steps if step.opname == "IMPORT_NAME"})
    variables = {step.argval for step in steps if step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME"}
    functions = [each for each in codes if each.co_name not in _INLINED]
    functions.sort(key=lambda each: each.co_firstlineno)
    return functions, sorted(variables), frozenset(name for each in codes for name in each.co_names), imports


def _checksum(array: Any) -> bytes:
    return (spread_as_found(array) or array._holding).checksum() if isinstance(array, HeldArray) else checksum(array)


def _digest(value: Any) -> bytes:
    body, arrays, _ = Wire().pack([Box(value)])
    return hashlib.sha256(body + b"".join(checksum(array) for _, array in arrays)).digest()


def _pickled_digest(value: Any) -> bytes | None:
    """Only to tell whether two objects of a library's are alike. Nothing is ever unpickled."""
    try:
        return hashlib.sha256(pickle.dumps(value, 5)).digest()
    except Exception:  # An object's own methods may raise anything.
        return None
