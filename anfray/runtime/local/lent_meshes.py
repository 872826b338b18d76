"""The meshes of this process. A call borrows one for its teams, and it is used again if the call returns."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from anfray.api.targets import Target
from anfray.runtime.events import EventBus, Moved

if TYPE_CHECKING:
    from anfray.runtime.meshes import Endpoint


class Mesh:
    def __init__(self, targets: Sequence[Target]) -> None:
        from anfray.runtime.meshes import mesh_in_process

        self.targets = tuple(targets)
        self.endpoints: dict[Target, Endpoint] = dict(zip(targets, mesh_in_process(len(targets)), strict=True))

    def report(self, emit: EventBus) -> None:
        for source, endpoint in self.endpoints.items():
            for rank, messages, size in endpoint.take_counts():
                emit(Moved(str(source), str(self.targets[rank]), messages, size, is_native=True))

    def close(self) -> None:
        for endpoint in self.endpoints.values():
            endpoint.close()


class LentMeshes:
    def __init__(self, emit: EventBus) -> None:
        self._emit = emit
        self._lock = threading.Lock()
        self._idle: defaultdict[tuple[Target, ...], list[Mesh]] = defaultdict(list)
        self._lent: set[Mesh] = set()

    def lend(self, targets: tuple[Target, ...]) -> Mesh:
        with self._lock:
            mesh = self._idle[targets].pop() if self._idle[targets] else Mesh(targets)
            self._lent.add(mesh)
        return mesh

    def take_back(self, mesh: Mesh, *, is_empty: bool) -> None:
        mesh.report(self._emit)
        with self._lock:
            self._lent.discard(mesh)
            if is_empty:
                self._idle[mesh.targets].append(mesh)
            else:
                mesh.close()

    def report(self) -> None:
        with self._lock:
            lent = list(self._lent)
        for mesh in lent:
            mesh.report(self._emit)

    def after_fork(self) -> None:
        """Their memory and sockets are shared with the parent."""
        self._lock, self._lent = threading.Lock(), set()
        self.close()

    def close(self) -> None:
        with self._lock:
            for mesh in (mesh for idle in self._idle.values() for mesh in idle):
                mesh.close()
            self._idle.clear()
