"""Making links. Both ends prove that they know the runtime's secret before either reads a frame."""

from __future__ import annotations

import contextlib
import hmac
import secrets
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

SECONDS = 10.0
_NONCE = 32
_PROOF = 32
_PEER = struct.Struct("<I")
_MAX_STRANGERS = 64


class Address(NamedTuple):
    node: str
    host: str
    port: int
    local: str | None  # An abstract Unix socket, for peers on the same node: it can carry shared memory.


def _proof(secret: bytes, role: bytes, *parts: bytes) -> bytes:
    return hmac.digest(secret, role + b"".join(parts), "sha256")


def _read_exactly(connection: socket.socket, size: int) -> bytes:
    data, deadline = b"", time.monotonic() + SECONDS
    while len(data) < size:
        connection.settimeout(max(deadline - time.monotonic(), 1e-3))
        if not (more := connection.recv(size - len(data))):
            raise ConnectionError("the peer closed the connection")
        data += more
    return data


def _tune(connection: socket.socket) -> None:
    if connection.family == socket.AF_UNIX:
        return
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A node that vanishes sends no reset. These end its links in about 20 seconds.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3), ("TCP_USER_TIMEOUT", 20_000)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _dial(address: Address, node: str) -> socket.socket:
    if address.local is not None and address.node == node:
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(SECONDS)
        if connection.connect_ex(address.local) == 0:
            return connection
        connection.close()  # The same Ray node, but another network namespace.
    return socket.create_connection((address.host, address.port), SECONDS)


def connect(address: Address, node: str, secret: bytes, me: int) -> socket.socket:
    """A link from the peer `me`, which is on `node`."""
    connection = _dial(address, node)
    try:
        _tune(connection)
        challenge, mine = _read_exactly(connection, _NONCE), secrets.token_bytes(_NONCE) + _PEER.pack(me)
        connection.sendall(mine + _proof(secret, b"caller", challenge, mine))
        if not hmac.compare_digest(_read_exactly(connection, _PROOF), _proof(secret, b"listener", challenge, mine)):
            raise ConnectionError("the peer does not belong to this runtime")
    except BaseException:
        connection.close()
        raise
    return connection


class Listener:
    """Accepts links. `adopt(peer, connection, proof)` must send the proof before any frame."""

    def __init__(self, node: str, host: str, secret: bytes, adopt: Callable[[int, socket.socket, bytes], None]) -> None:
        self._secret, self._adopt = secret, adopt
        self._strangers: list[socket.socket] = []
        self._lock = threading.Lock()
        self._servers = [socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)]
        local = None
        if sys.platform == "linux":
            local = f"\0anfray-{secrets.token_hex(12)}"
            self._servers.append(socket.create_server(local, family=socket.AF_UNIX))
        self.address = Address(node, host, self._servers[0].getsockname()[1], local)
        for server in self._servers:
            threading.Thread(target=self._accept, args=(server,), name="anfray-listener", daemon=True).start()

    def close(self) -> None:
        for server in self._servers:
            _hang_up(server)
            server.close()

    def _accept(self, server: socket.socket) -> None:
        while server.fileno() >= 0:
            try:
                connection, _ = server.accept()
            except OSError:
                time.sleep(0.05)  # Closed, or out of descriptors for now.
                continue
            with self._lock:
                # The oldest makes way, so that idle strangers cannot keep a real peer out.
                if len(self._strangers) >= _MAX_STRANGERS:
                    _hang_up(self._strangers.pop(0))
                self._strangers.append(connection)
            threading.Thread(target=self._challenge, args=(connection,), name="anfray-handshake", daemon=True).start()

    def _challenge(self, connection: socket.socket) -> None:
        try:
            try:
                _tune(connection)
                challenge = secrets.token_bytes(_NONCE)
                connection.sendall(challenge)
                answer = _read_exactly(connection, _NONCE + _PEER.size + _PROOF)
            finally:
                with self._lock:
                    self._strangers = [other for other in self._strangers if other is not connection]
            theirs, proof = answer[:-_PROOF], answer[-_PROOF:]
            if not hmac.compare_digest(proof, _proof(self._secret, b"caller", challenge, theirs)):
                raise ConnectionError("a stranger")
            (peer,) = _PEER.unpack_from(theirs, _NONCE)
            self._adopt(peer, connection, _proof(self._secret, b"listener", challenge, theirs))
        except OSError:
            connection.close()


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
