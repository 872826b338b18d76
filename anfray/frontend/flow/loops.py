"""The control flow of statements: `if` and loops whose bodies may break, continue or return."""

from __future__ import annotations

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from anfray.api.errors import Refusal
from anfray.boundary.structure import Cell
from anfray.frontend.builder import Builder, Counter
from anfray.frontend.constants import MAX_COPIES, require_known
from anfray.frontend.flow import control
from anfray.frontend.flow.control import Action, attempt
from anfray.frontend.flow.paths import Exit, Path, Scope, fork, path_here, resume
from anfray.frontend.guesses import Expand, Unreachable
from anfray.frontend.values.base import Union, Value, kind_of
from anfray.frontend.values.iterators import Chain, Generator, acts_at_its_end, lenient, run_out
from anfray.frontend.values.protocols import element, goes_on, length, most_elements, opened
from anfray.frontend.values.queries import is_exactly, is_structure, parts_of
from anfray.frontend.values.types import class_of
from anfray.ir.terms import Int, Term
from anfray.ops import python

Body = Callable[[Value], object]  # Of a loop. It is given each item.
Live = Collection[str] | None  # The variables that may still be read. None: all of them.

MAX_GROWTH_EXPANSION = 64  # A loop this short that builds a list is expanded, so that the list has a fixed structure.
MAX_NESTED_EXITS = 12
MAX_EXPANDED_TRIPS = 10_000
_MOST_TRIPS = (1 << 62) - 1


class Watch(ABC):
    """What a call with checkpoints asks of a loop statement: see `syntax.pauses`."""

    first: Int  # How many trips it has begun before this call.
    rest_of_trip: Action | None = None  # Of the last of those, if that has not ended.
    trips: Callable[[], Int] = int  # How many it has begun by the code at hand.

    @property
    @abstractmethod
    def is_long(self) -> bool:
        """If so it runs in stretches. Each is a loop like the plain one, and only between them may it pause."""

    @abstractmethod
    def stretch(self) -> Int:
        """How many trips the next one has."""

    @abstractmethod
    def end_stretch(self) -> None: ...


@dataclass(frozen=True)
class LoopInfo:
    assigned: Collection[str] = ()
    at_head: Live = None
    after: Live = None
    orelse: Action | None = None
    watch: Watch | None = None


def hidden_name(b: Builder) -> str:
    """For a variable of the compiler's own. It is live until it is deleted."""
    return next(name for number in itertools.count() if (name := f"#{number}") not in b.variables)


def pruned(path: Path, live: Live, exit_: Exit | None = None) -> Path:
    live = path.variables if live is None else live
    variables = {name: x for name, x in path.variables.items() if name in live or name[0] == "#" or class_of(x) is Cell}
    exit_ = path.exit if exit_ is None else exit_
    return Path(path.graph, variables, path.objects, exit_, path.value if exit_ is Exit.RETURN else None)


def leave(b: Builder, exit_: Exit, value: Value = None) -> NoReturn:
    """Break, continue or return."""
    path = path_here(b, exit_, value)
    if exit_ is Exit.RETURN:
        path.variables = {}
    b.exits.append(path)
    raise Unreachable


def take_exits(b: Builder, mark: int, *kinds: Exit) -> list[Path]:
    taken = [path for path in b.exits[mark:] if path.exit in kinds]
    b.exits[mark:] = [path for path in b.exits[mark:] if path.exit not in kinds]
    return taken


@contextmanager
def on_every_way_out(b: Builder, action: Action) -> Iterator[None]:
    """Run `action` at the end of the block, and before each break, continue or return that leaves it."""
    mark, falls = len(b.exits), []
    with suppress(Unreachable):
        yield
        action()
        falls.append(path_here(b))
    for path in b.exits[mark:]:
        resume(b, path)
        action()
    if not falls:
        raise Unreachable
    resume(b, *falls)


def settle(b: Builder, scope: Scope, mark: int, falls: list[Path], live: Live) -> None:
    """Continue after a statement, from the paths that fall out of it. Exits since `mark` came from inside it."""
    falls = [pruned(path, live, Exit.FALL) for path in falls]
    # Where only one path goes on, what follows simply becomes the rest of its arm.
    if len(falls) > 1 or (falls and len(b.exits) == mark):
        b.exits[mark:] = control.join(b, scope, falls + b.exits[mark:])
        falls = take_exits(b, mark, Exit.FALL)
    if not falls:
        raise Unreachable
    resume(b, falls[0])


def keep_shallow(b: Builder, scope: Scope, mark: int) -> None:
    """Each early exit nests what follows it. Join them now and then, so that a long function stays shallow."""
    if b.graph.depth - scope.start.graph.depth > MAX_NESTED_EXITS:
        b.exits[mark:] = control.join(b, scope, [path_here(b), *b.exits[mark:]])
        resume(b, *take_exits(b, mark, Exit.FALL))


def conditional(b: Builder, condition: Value, then: Action, otherwise: Action, live: Live = None) -> None:
    if not isinstance(condition, Term):
        (then if condition else otherwise)()
        return
    scope, mark, location = Scope.here(b), len(b.exits), b.location
    taken, not_taken = fork(b, condition)
    falls = attempt(b, taken, then) + attempt(b, not_taken, otherwise)
    b.location = location
    settle(b, scope, mark, falls, live)


def until_return(b: Builder, body: Callable[[], Value]) -> Value:
    """Run `body` as a function's: give what it leaves with RETURN, or else its own result."""
    scope, outer, b.exits = Scope.here(b), b.exits, []
    location = b.location
    try:
        ends = attempt(b, scope.start, body)
        paths = [replace(path, variables=scope.start.variables, exit=Exit.RETURN) for path in b.exits + ends]
    finally:
        b.exits, b.location = outer, location
    return control.finish(b, scope, paths)


def while_loop(b: Builder, test: Callable[[], Value], body: Action, info: LoopInfo) -> None:
    _loop_statement(b, info, lambda: _open_ended(b, test, body, info, lambda: None, ""))


def for_each(b: Builder, iterable: Value, body: Body, info: LoopInfo, *, eager: bool = False) -> None:
    """A loop over a fixed structure is expanded. With `eager`, so is any short one of constant length."""
    if isinstance(iterable, Generator):
        iterable.run(body, tuple(info.assigned))
        return
    source = opened(b, iterable)
    if isinstance(source, Union) and any(isinstance(option, Chain) for option in source.options):
        _over_each_option(b, source.tag, list(b.possible(source).items()), body, info, eager)
        return
    if isinstance(source, Chain):
        _chained(b, source.items[0], body, info, eager)
        return
    if acts_at_its_end(source):
        info = replace(info, orelse=functools.partial(_at_the_end, b, source, info.orelse))
        source = lenient(source)
    kind_of(source).before_loop(b)
    if most_elements(b, source) is not None:
        _loop_statement(b, info, lambda: _expanded(b, source, body, info))
        return
    counts_itself = is_structure(source, range) and is_exactly(source.items[2], 1)
    changes = kind_of(source).may_change_length
    bounds: Any = parts_of(source)[:2] if counts_itself else (0, None if changes else length(b, source))
    start, stop = bounds
    counter, name, site = Counter(bounds, b.copies), hidden_name(b), b.site
    watch = info.watch
    first = watch.first if watch else 0
    trips = stop - start if all(isinstance(each, int) for each in (start, stop, first)) else math.inf

    def test(end: Value = stop) -> Value:
        if not changes:
            b.memo.counters[b.node(b.variables[name])] = counter
        limit = length(b, source) if changes else end
        with b.placed(None):
            position: Any = b.variables[name]
            return goes_on(b, source, position, b.compute(python.lt, position, limit))

    def trip() -> None:
        position: Any = b.variables[name]
        with b.placed(None):
            b.variables[name] = b.compute(python.add, position, 1)
        body(position if counts_itself else element(b, source, position))

    def expand_if_short() -> None:
        if trips <= MAX_GROWTH_EXPANSION:
            raise Expand(counter)

    def iterate() -> list[Path]:
        entry, mark, location = path_here(b), len(b.exits), b.location
        try:
            if eager and trips * b.copies <= MAX_COPIES:
                expand_if_short()
            b.variables[name], b.site = start, site
            if watch:
                _go_on_counting(b, watch, name, start)
            counting = replace(info, assigned=(*info.assigned, name))
            if changes:
                paths = _open_ended(b, test, trip, counting, expand_if_short, name)
            else:
                with b.real_loop(watch, trips):
                    each_time = trip
                    if watch and watch.is_long:
                        each_time = functools.partial(
                            _counted_stretch, b, test, trip, counting, expand_if_short, name, stop
                        )
                    paths = _real_loop(b, test, each_time, counting, expand_if_short, name)
            kind_of(source).after_loop(b)
            return paths
        except Expand as request:
            if request.counter is not counter:
                raise
        resume(b, entry)
        del b.exits[mark:]
        b.location = location
        return _expanded(b, source, body, info)

    _loop_statement(b, info, iterate)


def _at_the_end(b: Builder, source: Value, orelse: Action | None) -> None:
    run_out(b, source)
    if orelse:
        orelse()


def _over_each_option(b: Builder, tag: Term, options: list[Any], body: Body, info: LoopInfo, eager: bool) -> None:
    """A loop of its own for each source, as some of them have no positions."""
    (case, source), *others = options
    site = b.site
    with b.placed(None):
        is_this = not others or b.compute(python.eq, tag, case)

    def loop() -> None:
        b.site = (site, case)
        for_each(b, source, body, info, eager=eager)

    conditional(b, is_this, loop, lambda: _over_each_option(b, tag, others, body, info, eager), info.after)


def _chained(b: Builder, iterables: Value, body: Body, info: LoopInfo, eager: bool) -> None:
    """Two loops, of which a `break` leaves both."""
    inner = replace(info, after=info.at_head, orelse=lambda: leave(b, Exit.CONTINUE))
    site = b.site

    def trip(iterable: Value) -> None:
        b.site = (site, "inner")
        for_each(b, iterable, body, inner, eager=eager)
        leave(b, Exit.BREAK)

    for_each(b, iterables, trip, info, eager=eager)


def fold(b: Builder, iterable: Value, start: Value, step: Callable[[Any, Any], Value]) -> Any:
    """`functools.reduce(step, iterable, start)`."""
    name = hidden_name(b)
    b.variables[name] = start

    def trip(item: Value) -> None:
        total = step(b.variables[name], item)
        b.variables[name] = total

    for_each(b, iterable, trip, LoopInfo((name,)))
    return b.variables.pop(name)


def search(b: Builder, iterable: Value, test: Callable[[Value], Value]) -> Value:
    """Whether any item passes `test`, stopping at the first that does."""

    def trip(item: Value) -> None:
        conditional(b, test(item), lambda: leave(b, Exit.RETURN, True), lambda: None)

    def run() -> bool:
        for_each(b, iterable, trip, LoopInfo())
        return False

    return until_return(b, run)


def _loop_statement(b: Builder, info: LoopInfo, iterate: Callable[[], list[Path]]) -> None:
    """`iterate` gives the paths out of the loop: FALL where it ran out, BREAK and RETURN."""
    scope, mark, location = Scope.here(b), len(b.exits), b.location
    falls = []
    for path in _after_its_trip(b, info, iterate) if info.watch and info.watch.rest_of_trip else iterate():
        if path.exit is Exit.RETURN:
            b.exits.append(path)
        else:
            falls += attempt(b, path, info.orelse) if path.exit is Exit.FALL and info.orelse else [path]
    b.location = location
    settle(b, scope, mark, falls, info.after)


def _after_its_trip(b: Builder, info: LoopInfo, iterate: Callable[[], list[Path]]) -> list[Path]:
    """For a loop that is entered in the middle of a trip."""
    watch = info.watch
    assert watch is not None and watch.rest_of_trip is not None
    scope, mark, location = Scope.here(b), len(b.exits), b.location
    watch.trips = lambda: watch.first
    falls = attempt(b, scope.start, watch.rest_of_trip) + take_exits(b, mark, Exit.CONTINUE)
    b.location, paths = location, []
    with suppress(Unreachable):
        settle(b, scope, mark, falls, info.at_head)
        paths = iterate()
    return paths + take_exits(b, mark, *Exit)


def _go_on_counting(b: Builder, watch: Watch, counter: str, start: Int) -> None:
    def trips() -> Any:
        with b.placed(None):
            return b.compute(python.sub, b.variables[counter], start)

    watch.trips = trips
    if not is_exactly(watch.first, 0):
        with b.placed(None):  # The mask tells later steps that no index is negative.
            b.variables[counter] = b.compute(python.add, start, b.compute(python.and_, watch.first, _MOST_TRIPS))


def _stretch(b: Builder, test: Action, body: Action, info: LoopInfo, on_growth: Action, at_its_end: Action) -> NoReturn:
    """One trip of the loop that runs a long one in stretches. A `break` leaves both."""

    def go_on() -> None:
        at_its_end()
        leave(b, Exit.CONTINUE)

    inner = LoopInfo(info.assigned, info.at_head, info.at_head, go_on)
    _loop_statement(b, inner, lambda: _real_loop(b, test, body, inner, on_growth, ""))
    leave(b, Exit.BREAK)


def _counted_stretch(
    b: Builder, test: Callable[[Value], Value], body: Action, info: LoopInfo, on_growth: Action, counter: str, stop: Int
) -> None:
    watch = info.watch
    assert watch is not None
    with b.placed(None):
        end = b.compute(python.add, b.variables[counter], watch.stretch())
        has_more = b.compute(python.lt, end, stop)
        end = b.compute(python.select, has_more, end, stop)
    _stretch(b, lambda: test(end), body, info, on_growth, lambda: conditional(b, has_more, watch.end_stretch, _nothing))


def _open_ended(b: Builder, test: Action, body: Action, info: LoopInfo, on_growth: Action, counter: str) -> list[Path]:
    """A real loop whose trips are not known when it begins."""
    with b.real_loop(watch := info.watch, math.inf):
        if not (watch and watch.is_long):
            return _real_loop(b, test, body, info, on_growth, counter)
        b.variables[goes_on := hidden_name(b)] = True
        b.variables[left := hidden_name(b)] = 0
        may_end = False  # A `while True` must not seem to run out.

        def has_trips_left() -> Any:
            with b.placed(None):
                return b.compute(python.gt, b.variables[left], 0)

        def own_test() -> Value:
            nonlocal may_end
            may_end = (holds := test()) is not True
            return holds

        def counted_body() -> None:
            with b.placed(None):
                b.variables[left] = b.compute(python.sub, b.variables[left], 1)
            body()

        def at_its_end() -> None:
            conditional(
                b, may_end and has_trips_left(), lambda: b.variables.update({goes_on: False}), watch.end_stretch
            )

        def stretch() -> None:
            b.variables[left] = watch.stretch()
            limited = lambda: control.branch(b, has_trips_left(), own_test, bool)  # noqa: E731
            _stretch(b, limited, counted_body, replace(info, assigned=(*info.assigned, left)), on_growth, at_its_end)

        paths = _real_loop(b, lambda: b.variables[goes_on], stretch, info, on_growth, counter)
    for path, name in itertools.product(paths, (goes_on, left)):
        path.variables.pop(name, None)
    return paths


def _nothing() -> None:
    pass


def _real_loop(b: Builder, test: Action, body: Action, info: LoopInfo, on_growth: Action, counter: str) -> list[Path]:
    def counted_body() -> None:
        b.begin_trip()
        body()

    def trip() -> list[Path]:
        mark, paths = len(b.exits), []
        for tested in attempt(b, path_here(b), test):
            if isinstance(tested.value, Term):
                enter, done = fork(b, tested.value)
                paths += [done, *(replace(path, exit=Exit.CONTINUE) for path in attempt(b, enter, counted_body))]
            elif tested.value:
                paths += [replace(path, exit=Exit.CONTINUE) for path in attempt(b, tested, counted_body)]
            else:
                paths.append(tested)
        return [tidied(path) for path in paths + take_exits(b, mark, *Exit)]

    def tidied(path: Path) -> Path:
        if path.exit is Exit.CONTINUE:
            return pruned(path, info.at_head)
        if path.exit is Exit.RETURN:
            return path
        if path.exit is Exit.FALL and info.orelse:
            path = pruned(path, info.at_head)
        else:
            path = pruned(path, info.after, Exit.BREAK)
        path.variables.pop(counter, None)
        return path

    resume(b, pruned(path_here(b), info.at_head))
    return control.loop(b, info.assigned, trip, on_growth)


def _expanded(b: Builder, source: Value, body: Body, info: LoopInfo) -> list[Path]:
    whole, mark, location = Scope.here(b), len(b.exits), b.location
    done: list[Path] = []
    copies = b.copies
    try:
        for position in range(
            require_known(b, info.watch.first, "a position") if info.watch else 0, MAX_EXPANDED_TRIPS
        ):
            b.location = location
            if info.watch:
                info.watch.trips = functools.partial(int, position + 1)
            most = most_elements(b, source)
            count = length(b, source)
            b.copies = copies * max(1, most or (count if isinstance(count, int) else 1))
            with b.placed(None):
                more = (most is None or position < most) and b.compute(python.lt, position, count)
                more = goes_on(b, source, position, more)
            if more is False:
                done.append(path_here(b))
                break
            if isinstance(more, Term):
                enter, finished = fork(b, more)
                done.append(finished)
                resume(b, enter)
            scope, trip_mark = Scope.here(b), len(b.exits)
            falls = attempt(b, scope.start, lambda: body(element(b, source, position)))  # noqa: B023
            falls += take_exits(b, trip_mark, Exit.CONTINUE)
            settle(b, scope, trip_mark, falls, info.at_head)
            if not done:
                keep_shallow(b, whole, mark)
        else:
            raise Refusal("this loop over a list or a tuple is too long to expand", "loop over an array")
    except Unreachable:
        pass
    finally:
        b.copies = copies
    return done + take_exits(b, mark, *Exit)
