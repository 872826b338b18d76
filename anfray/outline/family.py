"""The twins of one jitted function and of the user's functions that it calls, and what their sites have learnt."""

from __future__ import annotations

import ast
import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, Protocol, TypeVar

from anfray.api.errors import CompileError, Refusal
from anfray.api.targets import PLACED, Target
from anfray.boundary.classes import is_library
from anfray.boundary.scan import JitWrapper
from anfray.frontend.fallback.ownership import Ownership
from anfray.frontend.fallback.pieces import Piece
from anfray.frontend.syntax.source import Code, code_of
from anfray.ir.compiling import compiling
from anfray.outline.calls import Callee, CallSite, callee_of, may_be_callback
from anfray.outline.contexts import PLACEMENT, Placing, WithSite
from anfray.outline.entrances import EntranceSite
from anfray.outline.numbering import Numbering
from anfray.outline.saving import SavingSite
from anfray.outline.twin_code import compile_twin
from anfray.outline.twins import TwinWriter

T = TypeVar("T")

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


class Account(Protocol):
    """What a compiled piece asks and tells its site."""

    def may_compile(self, versions: int) -> bool: ...

    def charge_scan(self, items: int, surveying: float) -> None:
        """An entry was checked in Python, as one with a run-time container always is. Its surveys took so many ns."""


class Compiler(Protocol):
    """What the driver does for a family."""

    target: Target
    is_placed: bool  # Whether its options ask for compiled code, whatever that costs.
    saves: bool  # Whether its calls have checkpoints.

    def compile(
        self, piece: Piece, target: Target, is_placed: bool, repeats: bool, account: Account
    ) -> Callable[..., Any]:
        """A function that runs the piece, or else raises LeftToPython."""

    def guarded(self, action: Callable[[], T]) -> T | None:
        """None if it is refused."""

    def warn_of_misplaced(self, error: CompileError, target: Target) -> None: ...


def _method_behind(value: Any) -> FunctionType | None:
    """What a call of it runs: an object's `__call__`, or the `__init__` of a class that does nothing else."""
    cls, name = type(value), "__call__"
    if issubclass(cls, type) and cls.__call__ is type.__call__:
        cls, name = value if value.__new__ is object.__new__ else object, "__init__"
    method = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return method if type(method) is FunctionType else None


def _construct(cls: type[object], initialise: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    if initialise(instance := object.__new__(cls), *args, **kwargs) is not None:
        raise TypeError("__init__() should return None")
    return instance


class Family:
    def __init__(self, function: Any, compiler: Compiler) -> None:
        self.target, self.is_placed, self.saves = compiler.target, compiler.is_placed, compiler.saves
        self.compile, self.guarded = compiler.compile, compiler.guarded
        self.warn_of_misplaced = compiler.warn_of_misplaced
        self.lock = threading.RLock()
        self.saved = 0.0  # Nanoseconds, by all its pieces.
        self.has_pieces = False
        self._root, self._ownership = function, Ownership(function)
        self._outlines: dict[int, Outline] = {}  # By the id of the code, which each keeps alive.

    def may_have_twin(self, function: Any) -> bool:
        if type(function) is FunctionType:
            return function in PLACED or self._ownership.is_users(function.__code__.co_filename)
        is_wrapper = isinstance(function, MethodType | functools.partial | JitWrapper)
        return is_wrapper or ((method := _method_behind(function)) is not None and self.may_have_twin(method))

    def twin_of(self, function: Any) -> Any:
        """What to call in its place, which is the function itself if nothing in it pays."""
        cls = type(function)
        if cls is FunctionType:
            outline = self._outlines.get(id(function.__code__)) or self._new_outline(function)
            if outline.is_outdated:
                outline.rewrite()
            if outline.twin_code is not None:
                return outline.twin_of(function) if function.__globals__ is outline.code.namespace else function
            return self._placed(*PLACED[function]) if function.__closure__ and function in PLACED else function
        if cls is MethodType:
            twin = self.twin_of(function.__func__)
            return function if twin is function.__func__ else MethodType(twin, function.__self__)
        if cls is functools.partial:
            twin = self.twin_of(function.func)
            return function if twin is function.func else functools.partial(twin, *function.args, **function.keywords)
        if issubclass(cls, JitWrapper):
            # As if it were inlined, it inherits the device. One that Python runs anyway need not be asked again.
            inherits = function._asked_target is None and (PLACEMENT.get() is not None or function._is_left_to_python)
            is_own = (inherits or function._function is self._root) and type(function._function) is FunctionType
            return self.twin_of(function._function) if is_own else function
        if (method := _method_behind(function)) is None or (twin := self.twin_of(method)) is method:
            return function
        return (
            functools.partial(_construct, function, twin)
            if type(function).__call__ is type.__call__
            else MethodType(twin, function)
        )

    def _placed(self, function: Any, target: Target) -> Any:
        def placed(*args: Any, **kwargs: Any) -> Any:
            with Placing(target):
                return self.twin_of(function)(*args, **kwargs)

        return placed

    def _new_outline(self, function: FunctionType) -> Outline:
        code = function.__code__
        is_own = function is self._root or self._ownership.is_users(code.co_filename)  # A pipeline's is in anfray.
        is_users = is_own and not is_library(function.__globals__.get("__name__"))
        outline = Outline(self, code_of(code, function.__globals__), is_users and not code.co_flags & _ASYNC)
        return self._outlines.setdefault(id(code), outline)


class Outline:
    """One function's sites, and its latest twin."""

    numbering: Numbering

    def __init__(self, family: Family, code: Code, may_have_twin: bool) -> None:
        assert code.compiled is not None
        self.family, self.code = family, code
        self.is_outdated = may_have_twin  # Whether a site has retired since the twin was written.
        self.twin_code: CodeType | None = None
        self._sites: dict[int, Any] = {}  # By the id of their syntax.
        self._saving_sites: dict[ast.stmt, SavingSite] = {}
        self._numbers: dict[Any, int] = {}
        self._callees: dict[ast.Call, Callee] = {}
        self._made: tuple[CodeType, list[Any], FunctionType | None]

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        return self.code.definition.locals | set(self.code.free_names)

    @functools.cached_property
    def users_methods(self) -> frozenset[str]:
        """The names of those of the classes that its module defines or imports."""
        classes = (each for each in list(self.code.namespace.values()) if issubclass(type(each), type))
        members = (member for cls in classes for base in cls.__mro__ for member in vars(base).items())
        return frozenset(name for name, x in members if type(x) is FunctionType and self.family.may_have_twin(x))

    def rewrite(self) -> None:
        with self.family.lock, compiling():
            self.is_outdated = False
            self.twin_code = self.family.guarded(self._write)

    def _write(self) -> CodeType | None:
        self.numbering = getattr(self, "numbering", None) or Numbering(self.code.definition.body)
        writer = TwinWriter(self)
        body = writer.body()
        if not writer.sites:
            return None
        try:
            made = compile_twin(self.code, body, writer.sites)
        except SyntaxError as error:  # Such as too many nested blocks.
            raise Refusal(str(error), "split the function") from None
        free = self.code.free_names
        closure: list[Any] = [
            CellType(writer.sites[n]) if n in writer.sites else free.index(n) for n in made.co_freevars
        ]
        self._made = made, closure, None if free else FunctionType(made, self.code.namespace, None, None, (*closure,))
        return made

    def twin_of(self, function: FunctionType) -> FunctionType:
        made, closure, twin = self._made
        if twin is None or function.__defaults__ or function.__kwdefaults__:
            own: Any = function.__closure__
            cells = tuple([own[each] if type(each) is int else each for each in closure])
            twin = FunctionType(made, function.__globals__, None, function.__defaults__, cells)
            twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def places_in(self, frame: FunctionType) -> Callable[[str], int]:
        """Gives the position of a variable's cell in the closure of a twin's `frame`."""
        return lambda name: frame.__code__.co_freevars.index(self.code.mangled(name))

    # Its sites

    def site(self, syntax: object, cls: Callable[..., T], *args: Any) -> T:
        if id(syntax) not in self._sites:
            self._sites[id(syntax)] = cls(self, *args)
        found: T = self._sites[id(syntax)]
        return found

    def number_of(self, site: Any) -> int:
        return self._numbers.setdefault(site, len(self._numbers))

    def callee_of(self, call: ast.Call) -> Callee:
        if call not in self._callees:
            self._callees[call] = callee_of(call, self.code.namespace, self.variables, self)
        return self._callees[call]

    def call_site(self, call: ast.Call) -> CallSite | None:
        callee = self.callee_of(call)
        keywords = (may_be_callback(each.value, each.arg) for each in call.keywords if each.arg)
        hands_over = callee is Callee.CALLS_BACK and any((*map(may_be_callback, call.args[:1]), *keywords))
        if callee is Callee.MAYBE_USERS or hands_over:
            return site if (site := self.site(call, CallSite)).live else None
        return None

    def saving_site(self, loop: ast.For | ast.While) -> SavingSite:
        if loop not in self._saving_sites:
            self._saving_sites[loop] = SavingSite(self, loop)
        return self._saving_sites[loop]

    def with_site(self, statement: ast.With) -> WithSite:
        return self.site(statement, lambda outline: WithSite(outline._forget_plans))

    def _forget_plans(self) -> None:
        for site in list(self._sites.values()):
            if isinstance(site, EntranceSite):
                site.forget()

    def retire_inside(self, statements: Iterable[ast.stmt]) -> None:
        """A piece that starts earlier covers these, and one that started at them would be worth less."""
        for statement in statements:
            site = self._sites.get(id(statement))
            if (
                isinstance(site, EntranceSite)
                and not isinstance(statement, ast.For | ast.While)
                and not site.is_reached
            ):
                site.retire()
