"""Sorts the driver's messages by call or request, and turns the actors' reports into events."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from anfray.api.errors import DeviceError
from anfray.backends.timings import LEDGER
from anfray.runtime.cluster.actors import Actor, Actors
from anfray.runtime.cluster.network.protocol import Drop, Fetch, Hold, LeaveMesh, LinkLost, Report, Trouble, Unload
from anfray.runtime.events import Counted, DeviceLoad, DeviceTotals, Interpreted, Listener, Moved, Ran, Span
from anfray.vm.program import Program

Inbox: TypeAlias = deque[tuple[int, Any]]  # Peers and their messages.


class Router:
    def __init__(self, emit: Listener, start_timeout: float | None) -> None:
        self.numbers = itertools.count(1)  # Of calls, requests and resident arrays.
        self.inboxes: dict[int, Inbox] = {}  # Under the connections' lock.
        self.programs: WeakValueDictionary[str, Program] = WeakValueDictionary()  # Those that were loaded, by key.
        self.actors = Actors(self._receive, emit, start_timeout)
        self.connections = self.actors.connections
        self._emit = emit
        self._pid = os.getpid()

    def _receive(self, peer: int, message: Any) -> None:
        if isinstance(message, Report):
            self._take_report(self.actors.by_peer[peer], message)
        elif isinstance(message, LinkLost):
            self.connections.drop(message.peer, f"its link to {self.actors.by_peer[peer].name} broke: {message.why}")
        elif (inbox := self.inboxes.get(message.call)) is not None:
            inbox.append((peer, message))

    def _take_report(self, actor: Actor, report: Report) -> None:
        actor.unanswered, emit = 0, self._emit
        if report.instructions:
            emit(Interpreted(report.instructions))
        externals, seconds, spans = report.work
        if externals or seconds:
            emit(Ran(actor.name, externals, seconds))
        for (key, segment), began, ended in spans:
            if (program := self.programs.get(key)) is not None:
                emit(Span(actor.name, program.segments[segment], began, ended))
        for peer, (transfers, size) in report.sent:
            emit(Moved(actor.name, self.actors.by_peer[peer].name, transfers, size))
        for peer, (transfers, size) in report.exchanged:
            emit(Moved(actor.name, self.actors.by_peer[peer].name, transfers, size, is_native=True))
        if report.timings:
            LEDGER.add_text(report.timings)
        if report.totals:
            emit(DeviceTotals(actor.name, actor.peer, report.totals))
        if report.load:
            queued, memory, loops = report.load
            emit(DeviceLoad(actor.name, queued, memory))
            for name, done, total in loops:
                emit(Counted(name, "iterations", done, total))

    def open_inbox(self) -> tuple[int, Inbox]:
        """For a call or a request. It needs the connections' lock."""
        self.connections.run_deferred()  # What the caller has dropped must be freed before it asks for more.
        number = next(self.numbers)
        self.inboxes[number] = deque()
        return number, self.inboxes[number]

    def tell_soon(self, actor: Actor, message: Drop | Unload | LeaveMesh) -> None:
        """For finalisers, which may run at any moment, in a forked child too."""
        if os.getpid() == self._pid:
            self.connections.defer(lambda: self.connections.send(actor.peer, message))

    def unload(self, actor: Actor, key: str) -> None:
        actor.programs.discard(key)
        self.tell_soon(actor, Unload(key))

    def request(self, actor: Actor, kind: type[Hold | Fetch], *fields: Any) -> Any:
        return self.requests([(actor, kind, *fields)])[0]

    def requests(self, requests: Sequence[tuple[Any, ...]], others: Sequence[Actor] = ()) -> list[Any]:
        """Each is an actor, a kind of message and its fields. The answers may need the `others` too."""
        actors = [*(actor for actor, *_ in requests), *others]
        with self.connections.lock:
            inboxes = dict(self.open_inbox() for _ in requests)
            try:
                for number, (actor, kind, *fields) in zip(inboxes, requests, strict=True):
                    self.connections.send(actor.peer, kind(number, *fields))
                self.connections.wait(lambda: all(inboxes.values()) or any(actor.lost for actor in actors))
            finally:
                for number in inboxes:
                    del self.inboxes[number]
        if not all(inboxes.values()):
            raise next(actor for actor in actors if actor.lost).loss()
        for _, reply in (inbox[0] for inbox in inboxes.values()):
            if isinstance(reply, Trouble):
                raise DeviceError(reply.problem)
        return [inbox[0][1].array for inbox in inboxes.values()]
