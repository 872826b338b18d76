"""A jitted function that Python runs, and the compiled functions of its pieces. Only a refusal imports this."""

from __future__ import annotations

import inspect
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from anfray import runtime
from anfray.api.errors import CompileError, Location, PerformanceWarning, Refusal, StartedOver, TooLittleWork
from anfray.api.resident import Resident
from anfray.api.targets import Target
from anfray.boundary.scan import Scan
from anfray.driver.lenient import Lenient, or_refusal
from anfray.driver.settings import Settings
from anfray.driver.version import Version
from anfray.frontend.fallback.ownership import Ownership
from anfray.frontend.fallback.pieces import Piece
from anfray.ir.nodes import Apply, Graph
from anfray.outline.contexts import PLACEMENT
from anfray.outline.family import Account, Family
from anfray.outline.plans import ROOM
from anfray.outline.saving import keeping_files
from anfray.runtime.invocation import Remap

T = TypeVar("T")

_WORTH_A_DEVICE = 0.02  # Seconds. A shorter piece runs here, where its arrays are.
_SHORT_CALLS = 3


@dataclass(frozen=True)
class _PieceSettings(Settings):
    function: Piece
    has_device: bool

    @property
    def is_placed(self) -> bool:
        return self.has_device

    @property
    def weighs_cost(self) -> bool:
        return False  # Its site does.

    @property
    def room(self) -> int:
        return super().room if self.is_placed else ROOM

    def check_aliases(self, root: Graph, inputs: Sequence[Any]) -> None:
        """A resident array comes back as a copy. If Python went on with that, later writes would miss the array."""
        pairs = zip(root.parameters, inputs, strict=True)
        resident = {parameter.memory for parameter, value in pairs if isinstance(value, Resident)}
        if isinstance(root.output, Apply) and any(result.memory in resident for result in root.output.args):
            raise Refusal("this leaves a view of a resident array in a variable", "index the array where it is used")

    @property
    def where(self) -> Location:
        return self.function.entrance.location


class _CompiledPiece(Lenient[..., Any]):
    def __init__(self, settings: _PieceSettings, repeats: bool, account: Account) -> None:
        super().__init__(settings)
        self._ignores_runtimes = not (settings.is_placed or repeats)
        self._account, self._short_calls = account, 0

    def heed_runtimes(self) -> None:
        self._ignores_runtimes, self._short_calls, self._entries = False, 0, ()

    def _may_compile(self, versions: int) -> bool:
        return self._settings.is_placed or self._account.may_compile(versions)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any], remap: Remap) -> tuple[Version, Scan]:
        versions = self._versions
        version, scan = super()._find(args, kwargs, remap)
        surveying = scan.surveying if self._versions is versions else 0
        if not self._settings.is_placed:
            self._account.charge_scan(self._settings.room - scan.room, surveying)
        return version, scan

    def _translate(self, *call: Any) -> tuple[Version, Scan]:
        version, scan = super()._translate(*call)
        version.names_lines = False  # The function's own handlers may print or compare a message.
        return version, scan

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(isinstance(each, Resident) and each._split for each in args):  # It may not fit this process.
            self._ignores_runtimes = False
            return super()._call_slowly(args, kwargs)
        if self._ignores_runtimes or self._settings.is_placed or runtime.current() is None:
            return super()._call_slowly(args, kwargs)
        began = time.perf_counter()
        try:
            return super()._call_slowly(args, kwargs)
        finally:
            self._short_calls = self._short_calls + 1 if time.perf_counter() - began < _WORTH_A_DEVICE else 0
            self._ignores_runtimes = self._short_calls >= _SHORT_CALLS


class Outlined:
    """For one kind of arguments. `warned` is shared by all kinds."""

    def __init__(self, settings: Settings, reason: CompileError, warned: set[str]) -> None:
        self.target, self.is_placed = settings.target, settings.is_placed
        self._settings, self._reason, self._warned = settings, reason, warned
        self.saves = (opened := runtime.current()) is not None and opened._checkpoints is not None
        self._looping: list[_CompiledPiece] = []
        self._family = Family(settings.function, self)
        self.is_on_trial = not isinstance(reason, TooLittleWork)

    def twin(self) -> Any:
        function = self._settings.function
        return function if isinstance(self._reason, StartedOver) else self._family.twin_of(function)

    def call_and_save(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A piece that was short in an earlier call may be long in this one, and only the runtime can save it."""
        for piece in self._looping:
            piece.heed_runtimes()
        with keeping_files():
            return self.twin()(*args, **kwargs)

    def end_trial(self, result: Any) -> None:
        """After the first call. A generator has not begun by then."""
        self.is_on_trial = False
        if not (
            self._family.has_pieces or (inspect.isgenerator(result) and self.twin() is not self._settings.function)
        ):
            self._warn("whole", f"none of {self._settings.where.function}() is compiled", self._reason)

    def _warn(self, topic: str, what: str, reason: CompileError) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            problem, advice, location = Ownership(self._settings.function).in_users_terms(reason).args
            message = f"{what}: {problem}. Try: {advice}"
            warnings.warn_explicit(message, PerformanceWarning, location.filename, location.line)

    # For the family

    def warn_of_misplaced(self, error: CompileError, target: Target) -> None:
        self._warn("placed", f"work that is placed on {target} runs in Python", error)

    def compile(
        self, piece: Piece, target: Target, is_placed: bool, repeats: bool, account: Account
    ) -> Callable[..., Any]:
        follows = self._settings.follows_data and PLACEMENT.get() is None  # Outside any `on`.
        options = vars(replace(self._settings, function=piece, target=target, follows_data=follows, resident=False))
        compiled = _CompiledPiece(_PieceSettings(**options, has_device=is_placed), repeats, account)
        self._looping += [compiled] * (repeats and self.saves)
        return compiled

    def guarded(self, action: Callable[[], T]) -> T | None:
        found = or_refusal(action, self._settings.where)
        return None if isinstance(found, CompileError) else found
