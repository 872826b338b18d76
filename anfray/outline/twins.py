"""Writing a twin: the function's own statements, with the sites that are still live among them.

With `at` for the number at which to go on, and `frame` for a function that has the cells of the variables:

    if at < 4 and site.live:              # Before a statement that a piece may start at.
        at = site.enter(frame)
    if at <= 4:                           # Around each that a piece may have run.
        u = u + dt * f(u)

The names that it adds begin with a dot, so they cannot be the user's.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from anfray.frontend.fallback.pieces import RESULT, Entrance
from anfray.frontend.syntax.names import Comprehension, is_read_of_frame, uses_in
from anfray.outline.calls import Callee, may_be_callback
from anfray.outline.entrances import EntranceSite, LoopSite
from anfray.outline.numbering import LOOP_ENDED, NOT_ENTERED, RETURNED

if TYPE_CHECKING:
    from anfray.outline.family import Outline

MAX_RUN = 48  # Statements of a block in one piece. Each entrance looks at all of them.
_OWN_FRAMES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda
_MAY_START = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr | ast.Return | ast.Assert
_CONSTANTS = {"RETURNED": RETURNED, "LOOP_ENDED": LOOP_ENDED, "NOT_ENTERED": NOT_ENTERED}
_VARIABLES = {"at": ".at", "frame": ".frame", "result": RESULT}


def _filled(template: str, beside: ast.AST, **parts: Any) -> list[ast.stmt]:
    """The statements of `template`, at the line of `beside`. A part is a variable's name, a number or syntax."""
    parts |= _CONSTANTS | _VARIABLES

    def fill(node: Any) -> Any:
        if isinstance(node, list):
            return [each for item in map(fill, node) for each in (item if isinstance(item, list) else [item])]
        if not isinstance(node, ast.AST):
            return node
        name = getattr(node.value if isinstance(node, ast.Expr) else node, "id", "")
        if name in parts and isinstance(parts[name], ast.AST | list):
            return parts[name]
        if isinstance(node, ast.Name):
            node = ast.Name(parts[name], node.ctx) if isinstance(parts[name], str) else ast.Constant(parts[name])
        else:
            vars(node).update({field: fill(value) for field, value in ast.iter_fields(node)})
        line = getattr(beside, "lineno", 1)
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
        return node

    statements: list[ast.stmt] = fill(ast.parse(template).body)
    return statements


def _expression(template: str, beside: ast.AST, **parts: Any) -> ast.expr:
    (statement,) = _filled(f"({template},)", beside, **parts)
    found: ast.expr = statement.value.elts[0]  # type: ignore[attr-defined]
    return found


def _in_frame(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _OWN_FRAMES):
            yield from _in_frame(child)


def _is_names(target: ast.expr) -> bool:
    return all(map(_is_names, target.elts)) if isinstance(target, ast.Tuple) else isinstance(target, ast.Name)


class TwinWriter:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._numbering = outline, outline.numbering
        self.sites: dict[str, Any] = {}  # Those that the twin uses, by the names of its free variables.
        self._used: set[str] = set()  # The names in the statements that pieces may run.
        self._entrances = self._mentions = 0  # So far. The latter counts every site.
        self._around: tuple[ast.stmt, ...] = ()
        self._innermost: LoopSite | None = None
        self._has_pieces = True  # Not in the plain copy of a loop's body.

    def body(self) -> list[ast.stmt]:
        statements = self._outline.code.definition.body
        every = (each for top in statements if not isinstance(top, _OWN_FRAMES) for each in _in_frame(top))
        declarations = [each for each in every if isinstance(each, ast.Global | ast.Nonlocal)]
        written = self._block(statements, None)
        if not self._entrances:
            return [*declarations, *written]
        receiver = {self._outline.code.definition.receiver or ""}  # `super()` reads it.
        used = {*self._used, *map(self._outline.code.mangled, self._used)}
        names = [*sorted((used | receiver) & self._outline.variables), RESULT]
        cells = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
        start = _filled("at = result = NOT_ENTERED\nframe = lambda: CELLS", statements[0], CELLS=cells)
        return [*declarations, *start, *written]

    def _name(self, site: Any) -> str:
        name = f".site{self._outline.number_of(site)}"
        self.sites[name] = site
        self._mentions += 1
        return name

    # Statements

    def _block(self, block: Sequence[ast.stmt], cover: Entrance | None) -> list[ast.stmt]:
        """`cover` is the entrance of a piece that may have run some of it."""
        written: list[ast.stmt] = []
        covered_until, run = 0, None
        for position, statement in enumerate(block):
            first, last = self._numbering.first[statement], self._numbering.last[statement]
            if (site := self._entrance_site(block, position)) is not None:
                if position >= covered_until or not run:
                    self._used |= _names_in(block[position:])
                covered_until, run = position + MAX_RUN, site.entrance
                template = "if at < FIRST and site.live:\n at = site.enter(frame)\n if at == RETURNED: return result"
                written += _filled(template, statement, FIRST=first, site=self._name(site))
            covering = cover or (run if position < covered_until else None)
            inner = self._statement(statement, covering if covering and covering.blocks_in(statement) else None)
            written += _filled("if at <= LAST: BODY", statement, LAST=last, BODY=inner) if covering else inner
        return written

    def _plain(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        self._has_pieces = False
        written, self._has_pieces = self._block(block, None), True
        return written

    def _entrance_site(self, block: Sequence[ast.stmt], position: int) -> EntranceSite | None:
        statement = block[position]
        if not self._has_pieces or not self._may_start_a_piece(statement):
            return None
        entrance = Entrance(self._outline.code, block[position : position + MAX_RUN])
        site = self._outline.site(statement, EntranceSite, entrance, self._around)
        if self._innermost is not None and site.loop is None:
            site.loop = self._innermost
            site.loop.inner.append(site)
        self._entrances += site.live
        return site if site.live else None

    def _may_start_a_piece(self, statement: ast.stmt) -> bool:
        def is_work(node: ast.AST) -> bool:
            if isinstance(node, ast.Call):
                return self._outline.callee_of(node) is Callee.NUMPY
            return isinstance(node, ast.BinOp | ast.AugAssign | ast.Slice | Comprehension)

        if isinstance(statement, ast.For | ast.While):
            return True
        part = statement.test if isinstance(statement, ast.If) else statement
        return isinstance(statement, ast.If | _MAY_START) and any(map(is_work, _in_frame(part)))

    def _statement(self, node: ast.stmt, cover: Entrance | None) -> list[ast.stmt]:
        """With a `cover`, Python may have to go on from inside it."""
        if isinstance(node, ast.Global | ast.Nonlocal):  # They stand first, as a body may be written twice.
            return [ast.copy_location(ast.Pass(), node)]
        if isinstance(node, ast.For | ast.While):
            return self._saved(node, self._loop(node))
        if isinstance(node, ast.With):
            return [self._with(node)]
        around = self._around
        self._around += (node,) if isinstance(node, ast.Try | ast.TryStar) else ()
        own_blocks = cover.blocks_in(node) if cover else ()

        def block(statements: list[ast.stmt]) -> list[ast.stmt]:
            return self._block(statements, cover if any(statements is each for each in own_blocks) else None)

        written = self._copy(node, block)
        self._around = around
        if cover and isinstance(node, ast.If):
            numbers = {"FIRST": self._numbering.first[node], "THEN": self._numbering.past(node.body[-1])}
            written.test = _expression("TEST if at <= FIRST else at <= THEN", node, TEST=written.test, **numbers)
        elif cover and isinstance(node, ast.Try):
            number = self._numbering.raising_in(node)
            written.body[:0] = _filled("if at == NUMBER: raise result.pop()", node, NUMBER=number)
        return [written]

    def _with(self, node: ast.With) -> ast.stmt:
        around, self._around, before = self._around, (*self._around, node), self._mentions
        body = self._block(node.body, None)
        self._around, has_sites = around, self._mentions > before
        written: ast.With = self._copy(node, lambda statements: body)
        for item in written.items if has_sites else ():
            site = self._name(self._outline.with_site(node))
            item.context_expr = _expression("site.manager(MANAGER)", node, site=site, MANAGER=item.context_expr)
        return written

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        site = self._outline.site(node.body, LoopSite, Entrance(self._outline.code, node.body, node), self._around)
        site.live &= isinstance(node, ast.While) or _is_names(node.target)
        if site.is_plain:
            return [
                self._copy(node, lambda block: self._plain(block) if block is node.body else self._block(block, None))
            ]
        inside = (each for top in node.body for each in _in_frame(top))
        is_innermost = not any(isinstance(each, ast.For | ast.While) for each in inside)
        site.loop = self._innermost = site if is_innermost else None
        before, is_live = self._entrances, site.live
        self._entrances += is_live
        body = self._block(node.body, site.entrance if is_live else None)
        self._innermost = None
        has_entrances, orelse = self._entrances > before, self._block(node.orelse, None)
        written = self._copy(node, lambda statements: body if statements is node.body else orelse)
        if not has_entrances:
            return [written]
        names = {"site": self._name(site), "cursor": f".cursor{self._numbering.first[node]}"}

        def filled(template: str, **parts: Any) -> list[ast.stmt]:
            return _filled(template, node, **names, **parts)

        head = "at = NOT_ENTERED"
        if is_live:
            self._used |= _names_in([node])
            head = "at = site.take_over(frame, cursor) if site.live else NOT_ENTERED"
            head += "\nif at == RETURNED: return result\nif at == LOOP_ENDED: continue"
        written.body = filled(head) + body
        if is_innermost:
            template = "if site.is_plain: PLAIN\nelse:\n if site.trips_to_settle > 0: site.count_trip()\n GUARDED"
            written.body = filled(template, PLAIN=self._plain(node.body), GUARDED=written.body)
        if not is_live:
            return [written]
        if isinstance(node, ast.While):
            written.test = _expression("at != LOOP_ENDED and TEST", node, TEST=written.test)
            written.orelse[:0] = filled("at = NOT_ENTERED")
            return [*filled("cursor = site.cursor()"), written]
        template = "(cursor := site.cursor()).over(SOURCE, site.is_live) if site.live else PLAIN"
        source = self._source(node.iter, names["site"])
        written.iter = _expression(template, node, **names, SOURCE=source, PLAIN=written.iter)
        return [written]

    def _saved(self, node: ast.For | ast.While, written: list[ast.stmt]) -> list[ast.stmt]:
        """With checkpoints, if the call has them. The loop is the last of `written`."""
        if not self._outline.family.saves or self._outline.code.definition.yields:
            return written
        self._used |= _names_in([node])
        self._entrances += 1  # It needs the frame, as they do.
        site = self._outline.saving_site(node)
        names, loop = {"site": self._name(site), "run": f".run{self._numbering.first[node]}"}, written[-1]
        if isinstance(loop, ast.For):
            loop.iter = _expression("run.over(ITEMS)", node, **names, ITEMS=loop.iter)
        elif isinstance(loop, ast.While):
            loop.test = _expression("(at == LOOP_ENDED or run.at_head()) and TEST", node, **names, TEST=loop.test)
        return _filled("with site.open(frame) as run: LOOP", node, **names, LOOP=written)

    # Expressions

    def _source(self, node: ast.expr, site: str) -> ast.expr:
        match node:
            case ast.Call(ast.Name("zip" | "enumerate" | "reversed"), args, []):
                parts = [node.func, *(self._source(arg, site) for arg in args)]
                return ast.copy_location(ast.Call(_expression("site.combined", node, site=site), parts, []), node)
        copied: ast.expr = self._copy(node)
        return copied

    def _copy(self, node: Any, block: Callable[[list[ast.stmt]], list[ast.stmt]] = list) -> Any:
        """With sites at its calls, and what `block` gives for each block."""
        if isinstance(node, list):
            return block(node) if node and isinstance(node[0], ast.stmt) else [self._copy(each, block) for each in node]
        if not isinstance(node, ast.AST) or isinstance(node, _OWN_FRAMES):
            return node
        copied: Any = copy.copy(node)
        vars(copied).update({field: self._copy(value, block) for field, value in ast.iter_fields(node)})
        if isinstance(node, ast.Call) and (site := self._outline.call_site(node)) is not None:
            self._add_site(copied, self._name(site))
        if is_read_of_frame(node) and not copied.args:
            return _expression("site(NAMES)", node, site=self._name(_without_added_names), NAMES=copied)
        return copied

    def _add_site(self, call: ast.Call, site: str) -> None:
        def handed(argument: ast.expr, keyword: str | None = None) -> ast.expr:
            if not may_be_callback(argument, keyword):
                return argument
            return _expression("site.handed(VALUE) if site.live else VALUE", argument, site=site, VALUE=argument)

        # Writing it twice saves a call once the site has retired, but in a chain of calls that would compound.
        is_short = not any(isinstance(each, ast.Call) for each in ast.walk(call.func))
        template = "site.callee(FUNCTION) if site.live else FUNCTION" if is_short else "site.callee(FUNCTION)"
        call.func = _expression(template, call, site=site, FUNCTION=call.func)
        call.args[:1] = map(handed, call.args[:1])
        for keyword in call.keywords:
            keyword.value = handed(keyword.value, keyword.arg) if keyword.arg else keyword.value


def _without_added_names(names: Any) -> Any:
    """Of what `locals()` or `dir()` gives."""
    if type(names) is list:
        return [name for name in names if name[:1] != "."]
    for name in [name for name in names if name[:1] == "."] if type(names) is dict else ():
        del names[name]  # In place: before Python 3.13, what is stored in it lasts.
    return names


def _names_in(statements: Sequence[ast.stmt]) -> set[str]:
    uses = uses_in(statements)
    return uses.read | uses.bound | uses.captured | ({"__class__"} if "super" in uses.read else set())
