"""The driver's side of calls that have teams: it admits them in one order, and lends each a mesh."""

from __future__ import annotations

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.cluster.actors import Actor, Lost, answer
from anfray.runtime.cluster.network.protocol import LeaveMesh
from anfray.runtime.cluster.router import Router
from anfray.runtime.turns import Turns


@dataclass
class LentMesh:
    number: int
    is_empty: bool = False  # Set once the call has returned.


class Teams:
    def __init__(self, router: Router) -> None:
        self._router, self._numbers, self._lock = router, itertools.count(1), threading.Lock()
        self._idle: defaultdict[tuple[Actor, ...], list[int]] = defaultdict(list)
        # Or two calls could each have the cores of one device, and wait there for the other device.
        self._admissions: defaultdict[str, Turns] = defaultdict(lambda: Turns(1))

    @contextmanager
    def admitted(self, actors: Sequence[Actor], cancellation: Cancellation) -> Iterator[LentMesh]:
        members = tuple(actors)
        with ExitStack() as held:
            with self._lock:
                admissions = [self._admissions[name] for name in sorted(actor.name for actor in members)]
            for turns in (each for each in admissions if not each.is_held()):
                held.callback(turns.leave)
                if not turns.take(cancellation.requested):
                    raise CancelledError
            with self._lock:
                for stale in [each for each in self._idle if any(actor.lost for actor in each)]:
                    for number in self._idle.pop(stale):
                        self._leave(stale, number)
                idle = self._idle[members].pop() if self._idle[members] else None
            mesh = LentMesh(idle or next(self._numbers))
            held.callback(self._take_back, members, mesh)
            if idle is None:
                self._connect(members, mesh.number)
            yield mesh

    def _connect(self, members: Sequence[Actor], number: int) -> None:
        def check() -> None:
            for actor in members:
                if actor.lost is not None:
                    raise actor.loss()

        addresses = [answer(*each, check) for each in [(actor, actor.ask("mesh_address")) for actor in members]]
        peers = [actor.peer for actor in members]
        joining = [(actor, actor.ask("join", number, rank, addresses, peers)) for rank, actor in enumerate(members)]
        for actor, pending in joining:
            try:
                answer(actor, pending, check)
            except OSError as error:
                raise Lost(f"{actor.name} cannot be linked to the other devices: {error}") from None

    def _take_back(self, members: tuple[Actor, ...], mesh: LentMesh) -> None:
        with self._lock:
            if mesh.is_empty:
                self._idle[members].append(mesh.number)
            else:
                self._leave(members, mesh.number)

    def _leave(self, members: Sequence[Actor], number: int) -> None:
        for actor in members:
            self._router.tell_soon(actor, LeaveMesh(number))
