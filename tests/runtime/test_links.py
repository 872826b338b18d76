"""Links between two hubs in this process, over TCP and over a Unix socket with shared memory."""

import os
import socket
import struct
import sys
import time

import numpy as np
import pytest

from anfray.runtime.cluster.network import handshake, links
from anfray.runtime.cluster.network.connections import Connections
from anfray.runtime.cluster.network.protocol import Value

SECRET = b"s" * 32


class End:
    def __init__(self, me, node):
        self.messages, self.lost = [], {}
        self.connections = Connections(
            me, node, SECRET, lambda peer, message: self.messages.append([message.contents]), self.lost.__setitem__
        )

    def send(self, peer, value):
        with self.connections.lock:
            self.connections.send(peer, Value(0, 0, value))

    def until(self, ready):
        with self.connections.lock:
            self.connections.wait(ready)

    def take(self):
        self.until(lambda: self.messages)
        return self.messages.pop(0)[0]


@pytest.fixture(params=["same node", "other node"])
def pair(request):
    near, far = End(1, "same node"), End(2, request.param)
    far.address = far.connections.listen("127.0.0.1")
    near.connections.connect(2, far.address)
    yield near, far
    near.connections.close()
    far.connections.close()


def same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype and np.array_equal(a, b) and b.flags.writeable and b.flags.aligned
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b)


def test_values_arrive_with_their_exact_types(pair):
    near, far = pair
    matrix = np.arange(12.0).reshape(3, 4)
    scalars = [None, True, 3, -(2**63), 2**90, -0.0, float("nan"), 1j, "é", np.float64(2), np.float16(1), np.True_]
    arrays = [matrix, matrix.T, matrix[::-1, ::2], np.array(5, np.int8), np.zeros((0, 3)), np.broadcast_to(1j, (2, 2))]
    for value in [*scalars, *arrays, [np.ones(3, bool), (matrix, 1)], {"a": 1}, {2}]:
        near.send(2, value)
        assert same(value, far.take())
    near.send(2, matrix.T)
    assert far.take().flags.f_contiguous


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "Philox", "SFC64"])
@pytest.mark.parametrize("holder", [np.random.Generator, np.random.RandomState])
def test_a_generator_goes_on_where_it_was(pair, holder, bits):
    near, far = pair
    generator = holder(getattr(np.random, bits)(7))
    generator.standard_normal()
    near.send(2, generator)
    assert np.array_equal(far.take().standard_normal(5), generator.standard_normal(5))


@pytest.mark.parametrize("value", [object(), np.array([None])])
def test_other_objects_are_refused_rather_than_pickled(pair, value):
    near, far = pair
    with pytest.raises(TypeError, match="cannot be sent"):
        near.send(2, value)
    near.send(2, 1)
    assert far.take() == 1


def test_both_ends_can_send_large_arrays_at_once(pair):
    near, far = pair
    arrays = [np.arange(size, dtype=np.float64) for size in (8000, 8192, 20_000, 3_000_000, 5, 1_000_000)]
    for array in arrays:
        near.send(2, array)
        far.send(1, (array[::-1], array))
    for array in arrays:
        assert same(array, far.take()) and same((array[::-1], array), near.take())


@pytest.mark.skipif(sys.platform != "linux", reason="shared memory is used on Linux")
@pytest.mark.parametrize("pair", ["same node"], indirect=True)
def test_shared_memory_is_used_again_only_once_its_arrays_are_dropped(pair):
    near, far = pair
    near.send(2, np.zeros(1 << 17))
    kept = far.take()[5:]
    for number in range(1, 200):
        near.send(2, np.full(1 << 17, number, np.float64))
        assert (far.take() == number).all()
        far.send(1, "done")  # The sender learns that a segment is free when it next reads.
        near.take()
    assert not kept.any()
    assert 2 <= len(near.connections._links[2]._mine) < 20


def test_strangers_are_dropped_and_disturb_nothing(pair):
    near, far = pair
    where = (far.address.host, far.address.port)
    idle = [socket.create_connection(where) for _ in range(80)]
    with socket.create_connection(where, timeout=5) as stranger:
        stranger.sendall(os.urandom(68))
        assert len(stranger.recv(100)) == 32 and stranger.recv(100) == b""
    with pytest.raises(ConnectionError):
        handshake.connect(far.address, "same node", b"another secret", 7)
    handshake.connect(far.address, "elsewhere", SECRET, 8).close()
    near.send(2, "still here")
    assert far.take() == "still here" and 1 not in far.lost
    for connection in idle:
        connection.close()


@pytest.mark.parametrize(
    "frame",
    [
        links.HEADER.pack(links.INLINE, 1, 2**62, 0),
        links.HEADER.pack(links.INLINE, 2**32 - 1, 0, 0),
        links.HEADER.pack(links.SHARED, 0, 8, 99),
        links.HEADER.pack(links.NEW_SEGMENT, 0, 8, 1),
        links.HEADER.pack(links.SEGMENT_FREE, 0, 0, 5),
        links.HEADER.pack(links.INLINE, 1, 0, 0) + b"\xc1",
        links.HEADER.pack(links.INLINE, 1, 0, 0) + b"\x01",
        struct.pack("B", 200) * 40,
    ],
)
def test_a_malformed_frame_ends_only_its_own_link(pair, frame):
    near, far = pair
    with handshake.connect(far.address, "same node", SECRET, 9) as connection:
        connection.sendall(frame)
        far.until(lambda: 9 in far.lost)
    near.send(2, 1)
    assert far.take() == 1


def test_idle_hubs_do_not_spin(pair):
    near, far = pair
    near.send(2, 1)
    far.take()
    time.sleep(0.1)
    reads = []
    for connections in (near.connections, far.connections):
        connections._read = lambda read=connections._read: (reads.append(1), read())
    time.sleep(0.2)
    assert len(reads) <= 2
