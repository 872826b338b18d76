"""A process's links, and who reads them.

Waking a thread costs as much as a message does. So a thread that waits for a message reads the sockets itself, and a
standby thread takes over only once nobody has read them for a moment. With nothing to do, every thread is blocked.
"""

from __future__ import annotations

import contextlib
import functools
import os
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from anfray.runtime.cluster.network import handshake, protocol
from anfray.runtime.cluster.network.links import BrokenLink, Link

_POLLING_SECONDS = 0.001
_STANDBY_SECONDS = 0.01
_STANDBY_SECONDS_WHILE_WRITING = 0.001  # A peer may be waiting for the rest of a large array.


class Connections:
    """`lock` guards the links and whatever the handlers touch. It is held while `receive` or `lost` runs."""

    def __init__(
        self,
        me: int,
        node: str,
        secret: bytes,
        receive: Callable[[int, Any], None],
        lost: Callable[[int, str], None],
        lends: bool = True,
    ) -> None:
        self.lock = threading.Lock()
        self._me, self._node, self._secret = me, node, secret
        self._receive, self._lost, self._lends = receive, lost, lends
        self._links: dict[int, Link] = {}
        self._writing: set[int] = set()
        self._listener: handshake.Listener | None = None
        self._selector = selectors.DefaultSelector()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._ear, selectors.EVENT_READ)
        self._deferred: deque[Callable[[], None]] = deque()
        self._waiting = 0  # Threads inside `wait`.
        self._followers: list[tuple[Callable[[], object], threading.Lock]] = []  # Those that are not reading.
        self._reading = False
        self._recently_read = False
        self._is_busy = False  # Whether the last wait for a message was short.
        self._closed = False
        self._standby_parked = False
        self._nudge = threading.Event()
        self._standby = threading.Thread(target=self._stand_by, name="anfray-links", daemon=True)
        self._standby.start()

    def listen(self, host: str) -> handshake.Address:
        self._listener = handshake.Listener(self._node, host, self._secret, self._adopt)
        return self._listener.address

    def connect(self, peer: int, address: handshake.Address) -> None:
        self._adopt(peer, handshake.connect(address, self._node, self._secret, self._me), b"")

    def _adopt(self, peer: int, connection: socket.socket, greeting: bytes) -> None:
        with self.lock:
            if self._closed or peer in self._links:
                raise ConnectionError(f"peer {peer} cannot be linked again")
            connection.sendall(greeting)
            self._links[peer] = Link(connection, functools.partial(self._write_soon, peer), self._lends)
            self._selector.register(connection, selectors.EVENT_READ, peer)

    def close(self) -> None:
        """Each link is reported as lost."""
        if self._listener is not None:
            self._listener.close()
        with self.lock:
            self._closed = True
            for peer in list(self._links):
                self.drop(peer, "the runtime was closed")
        self.wake()
        self._nudge.set()
        self._standby.join()
        with self.lock:
            self.wait(lambda: not self._reading)
            for resource in (self._selector, self._bell, self._ear):
                resource.close()

    # These take no lock, so any thread and any finaliser may call them.

    def defer(self, action: Callable[[], None]) -> None:
        """Run `action` soon, with the lock held."""
        if not self._closed:
            self._deferred.append(action)
            self.wake()

    def wake(self) -> None:
        """Have each waiting thread look at its condition again."""
        with contextlib.suppress(OSError):  # Already ringing, or closed.
            self._bell.send(b"!")

    def hand_back(self) -> None:
        """This thread will not wait again soon."""
        self._recently_read = False
        self._nudge.set()

    def _write_soon(self, peer: int, frame: bytes) -> None:
        self.defer(functools.partial(self._use, peer, Link.write, frame))

    # These need the lock.

    def send(self, peer: int, *messages: Any) -> None:
        """It never blocks. Messages to a lost peer are dropped: the driver ends the calls that need it."""
        self._use(peer, Link.send, list(map(protocol.spell, messages)))

    def run_deferred(self) -> None:
        while self._deferred:
            self._deferred.popleft()()

    def drop(self, peer: int, why: str) -> None:
        if (link := self._links.pop(peer, None)) is not None:
            self._selector.unregister(link.socket)
            self._writing.discard(peer)
            link.close()
            self._lost(peer, why)
            self.wake()

    def wait(self, ready: Callable[[], object]) -> None:
        """Handle messages until `ready()`. The lock is let go meanwhile."""
        self._waiting += 1
        try:
            while not ready():
                if self._reading:
                    self._follow(ready)
                else:
                    self._read()
        finally:
            self._waiting -= 1
            self._pass_on()

    def _use(self, peer: int, action: Callable[..., None], *args: Any) -> None:
        if (link := self._links.get(peer)) is None:
            return
        try:
            action(link, *args)
        except BrokenLink as error:
            self.drop(peer, str(error))
            return
        if bool(link.outbox) != (peer in self._writing):
            self._writing ^= {peer}
            self._nudge.set()
            self._selector.modify(link.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE * bool(link.outbox)), peer)

    def _follow(self, ready: Callable[[], object]) -> None:
        turn = threading.Lock()
        turn.acquire()
        self._followers.append((ready, turn))
        self.lock.release()
        turn.acquire()
        self.lock.acquire()

    def _pass_on(self) -> None:
        if self._followers and not self._reading:
            self._followers.pop(0)[1].release()

    def _read(self) -> None:
        self._reading = True
        self.lock.release()
        try:
            events = self._next_events()
        finally:
            self.lock.acquire()
            self._reading = False
            self._recently_read = True
            if self._standby_parked:
                self._standby_parked = False
                self._nudge.set()
        for key, mask in events:
            if key.data is None:
                self._ear.recv(4096)
                self.run_deferred()
            else:
                self._use(key.data, self._serve, key.data, mask)
        for follower in [each for each in self._followers if each[0]()]:
            self._followers.remove(follower)
            follower[1].release()

    def _next_events(self) -> list[tuple[selectors.SelectorKey, int]]:
        """Waking a core that has gone idle costs more than a message. So while they come quickly, look for the next."""
        began = time.perf_counter()
        while self._is_busy and time.perf_counter() - began < _POLLING_SECONDS:
            if events := self._selector.select(0):
                return events
            os.sched_yield()  # The sender may need this core.
        events = self._selector.select()
        self._is_busy = time.perf_counter() - began < _POLLING_SECONDS
        return events

    def _serve(self, link: Link, peer: int, mask: int) -> None:
        if mask & selectors.EVENT_WRITE:
            link.flush()
        if mask & selectors.EVENT_READ:
            for message in link.receive():
                try:
                    self._receive(peer, protocol.read(message))
                except Exception as error:  # Ending the link ends the calls that use it, where ignoring would hang.
                    raise BrokenLink(f"it sent a message that could not be handled: {error!r}") from None

    def _stand_by(self) -> None:
        while not self._closed:
            with self.lock:
                self._nudge.clear()
                if not self._recently_read:
                    while not (self._waiting or self._closed):
                        self._read()
                    self._pass_on()
                    self._standby_parked = self._reading
                self._recently_read, parked = False, self._standby_parked
            if not self._closed:
                pause = _STANDBY_SECONDS_WHILE_WRITING if self._writing else _STANDBY_SECONDS
                self._nudge.wait(None if parked else pause)
