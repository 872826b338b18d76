"""The driver's mail: it sorts messages by call or request, and turns the actors' reports into events."""

from __future__ import annotations

import itertools
import os
from collections import deque
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from anfray.api.errors import DeviceError
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.actors import Actor, Actors
from anfray.runtime.events import DeviceLoad, DeviceTotals, Interpreted, Listener, Moved, Ran, Span
from anfray.vm.program import Program

Inbox: TypeAlias = deque[tuple[int, list[Any]]]  # Peers and their messages.


class Post:
    def __init__(self, emit: Listener) -> None:
        self.numbers = itertools.count(1)  # Of calls, requests and resident arrays.
        self.inboxes: dict[int, Inbox] = {}  # Under the hub's lock.
        self.programs: WeakValueDictionary[str, Program] = WeakValueDictionary()  # Those that were loaded, by key.
        self.actors = Actors(self._receive, emit)
        self.hub = self.actors.hub
        self._emit = emit
        self._pid = os.getpid()

    def _receive(self, peer: int, message: list[Any]) -> None:
        if message[0] == protocol.REPORT:
            self._take_report(self.actors.by_peer[peer], message[2])
        elif message[0] == protocol.LOST:
            self.hub.drop(message[1], f"its link to {self.actors.by_peer[peer].name} broke: {message[2]}")
        elif (inbox := self.inboxes.get(message[1])) is not None:
            inbox.append((peer, message))

    def _take_report(self, actor: Actor, report: dict[str, Any]) -> None:
        actor.unanswered, emit = 0, self._emit
        if report.get("instructions"):
            emit(Interpreted(report["instructions"]))
        if "work" in report:
            externals, seconds, spans = report["work"]
            if externals or seconds:
                emit(Ran(actor.name, externals, seconds))
            for (key, segment), began, ended in spans:
                if (program := self.programs.get(key)) is not None:
                    emit(Span(actor.name, program.segments[segment], began, ended))
        for peer, (transfers, size) in report.get("sent", {}).items():
            emit(Moved(actor.name, self.actors.by_peer[peer].name, transfers, size))
        if report.get("totals"):
            emit(DeviceTotals(actor.name, actor.peer, report["totals"]))
        if "load" in report:
            emit(DeviceLoad(actor.name, *report["load"]))

    def open_inbox(self) -> tuple[int, Inbox]:
        """For a call or a request. It needs the hub's lock."""
        self.hub.run_deferred()  # What the caller has dropped must be freed before it asks for more.
        number = next(self.numbers)
        self.inboxes[number] = deque()
        return number, self.inboxes[number]

    def tell_soon(self, actor: Actor, kind: int, key: Any) -> None:
        """For finalisers, which may run at any moment, in a forked child too."""
        if os.getpid() == self._pid:
            self.hub.defer(lambda: self.hub.send(actor.peer, (kind, 0, key)))

    def unload(self, actor: Actor, key: str) -> None:
        actor.programs.discard(key)
        self.tell_soon(actor, protocol.UNLOAD, key)

    def request(self, actor: Actor, kind: int, *fields: Any) -> Any:
        with self.hub.lock:
            number, inbox = self.open_inbox()
            try:
                self.hub.send(actor.peer, (kind, number, *fields))
                self.hub.wait(lambda: inbox or actor.lost is not None)
            finally:
                del self.inboxes[number]
        if not inbox:
            raise actor.loss()
        value, problem = inbox[0][1][2:]
        if problem is not None:
            raise DeviceError(problem)
        return value
