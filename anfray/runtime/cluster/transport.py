"""The driver's side of Ray: it keeps actors and programs ready, and tries again when an actor is lost."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import Target
from anfray.ir.compiling import compiling
from anfray.runtime.arrays import Holding
from anfray.runtime.calls.attempt import Attempt
from anfray.runtime.calls.host_actions import HostActions
from anfray.runtime.calls.stand_ins import pickled_with_stand_ins
from anfray.runtime.calls.transport import Cancellation, Line, Member, Order, Setup, Transport
from anfray.runtime.cluster.actors import Actor, Lost, answer
from anfray.runtime.cluster.line import RayLine
from anfray.runtime.cluster.residents import RemoteHolding, Residents
from anfray.runtime.cluster.router import Router
from anfray.runtime.cluster.session import SESSION
from anfray.runtime.cluster.teams import Teams
from anfray.runtime.cluster.watchdog import Watchdog
from anfray.runtime.device_files import Reader, Writer
from anfray.runtime.events import Loaded
from anfray.runtime.invocation import Invocation
from anfray.runtime.jobs import Threads, settle
from anfray.runtime.layout import Array, Window
from anfray.vm.program import Program

T = TypeVar("T")

RETRIES = 5  # Of one call, counted from its latest checkpoint.


class RayTransport(Transport):
    is_in_process = False

    def __init__(self, setup: Setup, address: str) -> None:
        super().__init__(setup)
        self.coordinator = Member("coordinator", "", 0)
        self._address = address
        self._undo = ExitStack()
        self._threads = Threads("anfray-request")

    def start(self) -> None:
        SESSION.join(self._address)
        self._undo.callback(SESSION.leave)
        self._router = Router(self.emit, self.setup.start_timeout)
        self._undo.callback(self._router.actors.close)
        self._undo.callback(Watchdog(self._router.actors).close)
        self._residents = Residents(self, self._router)
        self._undo.callback(self._residents.close)
        self._teams = Teams(self._router)
        self._actors_for(dict.fromkeys(self.specs), Cancellation())

    def release(self) -> None:
        with self.lock:  # A request that Ctrl-C left behind may be starting an actor. It gives up now.
            self._undo.close()

    def _check(self, cancellation: Cancellation) -> None:
        cancellation.check()
        self.check_open()

    def _actors_for(self, lines: Mapping[Target, Location | None], cancellation: Cancellation) -> list[Actor]:
        """The coordinator, then these devices. A lost one is replaced."""
        specs = [self.spec(target, line) for target, line in lines.items()]
        names, actors = ["coordinator", *map(str, lines)], self._router.actors
        found = [actor for name in names if (actor := actors.by_name.get(name)) is not None and actor.lost is None]
        if len(found) == len(names):
            return found
        with self.lock:
            self.check_open()
            actors.ensure(specs, lines, partial(self._check, cancellation))
            found = [actors.by_name[name] for name in names]
            members = [self.coordinator, *(self.members.setdefault(each, Member(str(each), "", 0)) for each in lines)]
            for member, actor in zip(members, found, strict=True):
                member.node, member.pid = actor.hello.address.node, actor.hello.pid
        return found

    def actor_for(self, target: Target, cancellation: Cancellation) -> Actor:
        return self._actors_for({target: None}, cancellation)[1]

    def _load(self, program: Program, actors: Sequence[Actor], cancellation: Cancellation) -> None:
        if all(program.key in actor.programs for actor in actors):
            return
        with self.lock:
            began, hits, misses = time.perf_counter(), 0, 0
            with compiling():
                pickled = pickled_with_stand_ins(program)
            lacking = [actor for actor in actors if program.key not in actor.programs]
            # A spread program's code is the same on every device. One on each node makes it for the rest to find.
            makers = {(x.hello.address.node, x.spec and x.spec.target.kind): x for x in lacking}.values()
            rounds = (makers, [x for x in lacking if x not in makers]) if program.is_lockstep else (lacking,)
            for actor, pending in (each for some in rounds for each in [(x, x.ask("load", pickled)) for x in some]):
                found, missed = answer(actor, pending, partial(self._check, cancellation))
                hits, misses = hits + found, misses + missed
                actor.programs.add(program.key)
                weakref.finalize(program, self._router.unload, actor, program.key).atexit = False
            if program.key not in self._router.programs:
                self._router.programs[program.key] = program
                self.emit(Loaded(program.name, time.perf_counter() - began, hits, misses))

    def persist(self, attempt: Callable[[], T]) -> T:
        if threading.current_thread() is threading.main_thread():  # Where KeyboardInterrupt could cut a frame.
            self.check_open()
            future: Future[T] = Future()
            self._threads.start(partial(settle, future, partial(self.persist, attempt)))
            try:
                return future.result()
            finally:
                del future  # Or an exception would keep itself alive, through this frame.
        retries, actors = 0, self._router.actors
        lost_before: list[Actor] = []
        while True:
            self.check_open()
            try:
                return attempt()
            except Lost as loss:
                retries += 1
                self.check_open()
                # Once, another program may have taken the memory. More tries would only endanger it again.
                if retries > 1 and (starved := actors.killed_for_memory(lost_before)):
                    advice = "smaller arrays, fewer calls in flight, or a node with more memory"
                    raise DeviceError(f"out of memory: {starved[0].loss()}\nTry: {advice}") from None
                if retries > RETRIES:
                    raise DeviceError(f"gave up after {RETRIES} retries: {loss}") from None
                lost_before = actors.lost()

    def replay(self, program: Program, inputs: list[Any], cancellation: Cancellation, depth_limit: int) -> None:
        """A finished call again, only for its writes to resident arrays."""
        invocation = Invocation(program, inputs, lambda action, values: None, tuple, lambda fault: fault)
        order = Order(invocation, HostActions(invocation), cancellation, depth_limit)
        Attempt(self, self.connect(order), order, place=lambda parameter, target: None).run()

    def connect(self, order: Order) -> Line:
        actors = self._actors_for(order.targets, order.cancellation)
        self._load(order.invocation.program, actors, order.cancellation)
        return RayLine(self, self._residents, self._teams, actors, order)

    def hold(self, array: Array, target: Target, *, may_keep: bool = False) -> RemoteHolding:
        return self._residents.hold(array, target)

    def hold_shards(self, shard: Callable[[int], Array], devices: Sequence[Target]) -> list[Holding]:
        return self._residents.hold_shards(shard, devices)

    def read_on(self, target: Target, read: Reader) -> tuple[Window, Holding]:
        holding = self._residents.read_on(target, read)
        return holding.form, holding

    def write_from(self, holding: Holding, write: Writer) -> None:
        assert isinstance(holding, RemoteHolding)
        holding.write(write)
