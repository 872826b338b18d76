"""The driver's mail: it sorts messages by call or request, and asks devices to hold and return resident arrays."""

from __future__ import annotations

import itertools
import os
from collections import deque
from concurrent.futures import Future
from typing import Any, TypeAlias

from anfray.errors import DeviceError
from anfray.runtime.arrays import Holding
from anfray.runtime.cluster import protocol
from anfray.runtime.cluster.actors import Actor, Actors
from anfray.runtime.cluster.wire import Box
from anfray.runtime.engine import Engine
from anfray.runtime.events import HOST, DeviceTotals, Listener, Moved
from anfray.runtime.jobs import Threads, settle
from anfray.runtime.layout import Array
from anfray.targets import Target

Inbox: TypeAlias = deque[tuple[int, list[Any]]]  # Peers and their messages.


class Post:
    def __init__(self, emit: Listener) -> None:
        self.numbers = itertools.count(1)  # Of calls, requests and resident arrays.
        self.inboxes: dict[int, Inbox] = {}  # Under the hub's lock.
        self.actors = Actors(self._receive)
        self.hub = self.actors.hub
        self._emit = emit
        self._threads = Threads("anfray-request")
        self._pid = os.getpid()

    def _receive(self, peer: int, message: list[Any]) -> None:
        if message[0] == protocol.LOST:
            self.hub.drop(message[1], f"its link to {self.actors.by_peer[peer].name} broke: {message[2]}")
        elif (inbox := self.inboxes.get(message[1])) is not None:
            inbox.append((peer, message))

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
        """It runs on a thread of its own, which KeyboardInterrupt cannot stop halfway through a frame."""
        future: Future[Any] = Future()
        self._threads.start(lambda: settle(future, lambda: self._request(actor, kind, fields)))
        return future.result()

    def _request(self, actor: Actor, kind: int, fields: tuple[Any, ...]) -> Any:
        with self.hub.lock:
            number, inbox = self.open_inbox()
            try:
                self.hub.send(actor.peer, (kind, number, *fields))
                self.hub.wait(lambda: inbox or actor.lost is not None)
            finally:
                del self.inboxes[number]
        if not inbox:
            raise DeviceError(f"{actor.loss()}. The arrays that it held are gone.")
        value, problem, totals = inbox[0][1][2:]
        self._emit(DeviceTotals(actor.name, actor.peer, totals))
        if problem is not None:
            raise DeviceError(problem)
        return value


class RemoteHolding(Holding):
    keeper: Engine

    def __init__(self, engine: Engine, post: Post, actor: Actor, target: Target) -> None:
        self.keeper, self.target, self.actor, self.number = engine, target, actor, next(post.numbers)
        self._post = post

    def fetch(self) -> Array:
        self.keeper.check_open()
        array: Array = self._post.request(self.actor, protocol.FETCH, self.number)
        self.keeper.emit(Moved(self.actor.name, HOST, 1, array.nbytes))
        return array

    def store(self, array: Array) -> None:
        self.keeper.check_open()
        self._post.request(self.actor, protocol.HOLD, self.number, Box(array))
        self.keeper.emit(Moved(HOST, self.actor.name, 1, array.nbytes))

    def __del__(self) -> None:
        self._post.tell_soon(self.actor, protocol.DROP, self.number)
