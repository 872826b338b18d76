"""For `explain`: which lines Python will run and why, as far as that can be told without running any of them.

It interprets the function as usual, but steps over each statement that is refused. What that would have assigned is
then unknown, and so a statement that needs it is decided only when a call reaches it.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anfray.api.errors import MOVE_IT_OUT, CompileError, Location, Refusal, located
from anfray.api.targets import CPU0, Target
from anfray.boundary.scan import Unsupported
from anfray.frontend.caller import Options
from anfray.frontend.fallback.gain import Gain, gain_of, loop_would_lose
from anfray.frontend.fallback.ownership import Ownership
from anfray.frontend.flow import loops
from anfray.frontend.flow.paths import Exit, undo
from anfray.frontend.guesses import Unreachable
from anfray.frontend.syntax import flags
from anfray.frontend.syntax.interpreter import Interpreter, Supervisor
from anfray.frontend.syntax.names import blocks_of, uses_in
from anfray.frontend.translate import translate
from anfray.frontend.values.base import Union, Value
from anfray.ir.nodes import Parameter
from anfray.ir.types import BOOL

_UNKNOWN = Unsupported("what Python gives", "")


class Outlook(NamedTuple):
    reasons: list[CompileError]  # One for each line that Python runs, at that line.
    later: dict[Location, Target]  # The lines that will be compiled when they are reached, if that pays.


def preview(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    where: Location,
    target: Target,
    room: int,
    refusal: CompileError,
) -> Outlook:
    """`refusal` is that of the function as a whole."""
    previewer = _Previewer(Ownership(function), target)
    with contextlib.suppress(CompileError):
        translate(function, args, kwargs, where, Options(False, is_strict=False, room=room, supervisor=previewer))
    if not previewer.reasons:
        previewer.note(refusal)
    later = {line: device for line, device in previewer.later.items() if line[:2] not in previewer.reasons}
    return Outlook(list(previewer.reasons.values()), later)


class _Previewer(Supervisor):
    def __init__(self, ownership: Ownership, target: Target) -> None:
        self._ownership, self._target = ownership, target
        self.reasons: dict[tuple[str, int], CompileError] = {}
        self.later: dict[Location, Target] = {}

    def note(self, error: CompileError) -> None:
        error = self._ownership.in_users_terms(error)
        self.reasons.setdefault(error.args[2][:2], error)

    def result_of_generator(self, refusal: CompileError, interpret: Callable[[], Value]) -> Value:
        with contextlib.suppress(Unreachable):
            interpret()
        return _UNKNOWN

    def run(self, it: Interpreter, statement: ast.stmt) -> None:
        if not self._ownership.is_users(it.code.filename):
            it.run(statement)
            return
        here, take_back = it.location, undo(it)
        if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Constant):
            self.later[here._replace(caller=None)] = it.target or self._target
        graph, nodes, exits, steps = it.graph, len(it.graph.body), len(it.exits), it.budget.steps
        try:
            it.run(statement)
            if isinstance(statement, ast.For | ast.While) and self._target == CPU0 and not it.guesses.is_draft:
                self._weigh(gain_of(graph.body[nodes:]))
            return
        except (Refusal, CompileError) as refusal:
            error = located(refusal, it.location)
            if it.budget.is_spent and (it.budget.was_mostly_spent_since(steps) or len(it.frames) == 1):
                error = CompileError(*error.args[:2], here)  # type: ignore[call-arg]
                it.budget.refill()
            elif it.guesses.is_draft or it.budget.is_spent:
                raise
        except Unreachable:
            if len(it.exits) > exits or not self._reads_unknown(it, statement):
                raise
            error = None
        take_back()
        if error is not None and not self._is_for_want_of_a_value(it, statement, error):
            self.note(error)
        it.at(statement)
        self._step_over(it, statement)

    def _weigh(self, gain: Gain) -> None:
        if gain.losing_loop is not None and not gain.is_placed:
            self.note(loop_would_lose(gain.losing_loop))

    def _reads_unknown(self, it: Interpreter, statement: ast.stmt) -> bool:
        def is_unknown(value: Value) -> bool:
            return any(map(is_unknown, value.options)) if isinstance(value, Union) else value is _UNKNOWN

        heads = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem))
        names = uses_in([statement] if isinstance(statement, ast.AugAssign) else heads).read & it.variables.keys()
        held = (it.variables[name] if (cell := it.cell_of(name)) is None else it.held_by(cell) for name in names)
        return any(map(is_unknown, held))

    def _is_for_want_of_a_value(self, it: Interpreter, statement: ast.stmt, error: CompileError) -> bool:
        """A call whose result is dropped is made for its effect, which compiled code will hardly have."""
        if not (error.args[0].startswith(_UNKNOWN.what) or type(_UNKNOWN).__name__ in error.args[0]):
            return False
        if isinstance(statement, ast.Expr | ast.With):
            self.note(CompileError("this uses an object that only Python has", MOVE_IT_OUT, it.location))
        return True

    def _step_over(self, it: Interpreter, statement: ast.stmt) -> None:
        def either_way() -> Value:
            return it.term(Parameter(BOOL, it.root))

        blocks = list(filter(None, blocks_of(statement)))
        inside = uses_in(each for block in blocks for each in block).bound
        own = uses_in([getattr(statement, "target", None), *getattr(statement, "items", ())]).bound
        caught = {each.name for each in getattr(statement, "handlers", ()) if each.name}
        for name in sorted((uses_in([statement]).bound - inside) | own | caught):
            it.store(name, _UNKNOWN)
        if isinstance(statement, ast.Return | ast.Raise):
            loops.leave(it, Exit.RETURN, _UNKNOWN)
        take_back = undo(it)
        try:
            if isinstance(statement, ast.For | ast.While):
                info = loops.LoopInfo(inside, orelse=functools.partial(it.block, statement.orelse))
                loops.while_loop(it, either_way, functools.partial(it.block, statement.body), info)
                flags.begin_round(it)
            elif isinstance(statement, ast.With):
                it.block(statement.body)
            else:
                for block in blocks:
                    loops.conditional(it, either_way(), functools.partial(it.block, block), lambda: None)
        except (Refusal, CompileError):
            if it.guesses.is_draft and not it.budget.is_spent:
                raise
            it.budget.refill()
            take_back()
            for name in sorted(inside):
                it.store(name, _UNKNOWN)
