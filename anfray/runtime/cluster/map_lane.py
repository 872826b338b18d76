"""A map's way to a device actor. Batches go through Ray, since nothing on the links is unpickled."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from ray import cloudpickle

from anfray.api.errors import DeviceError
from anfray.api.targets import Target
from anfray.runtime.calls.transport import Cancellation, Transport
from anfray.runtime.cluster import user_modules
from anfray.runtime.cluster.actors import Actor, Lost, answer
from anfray.runtime.cluster.roles.map_host import Opening, Pickled, unpickled
from anfray.runtime.cluster.transport import RayTransport
from anfray.runtime.events import HOST, Moved
from anfray.runtime.maps.lanes import Batch, Lane, LaneLost
from anfray.runtime.maps.shared import Shared, read_only
from anfray.runtime.maps.station import Outcome


def ray_lanes(transport: Transport, targets: Sequence[Target], shared: Shared) -> list[Lane]:
    assert isinstance(transport, RayTransport)
    try:
        function, arguments = Pickled.of(shared.function), Pickled.of(shared.changed(read_only).arguments)
    except Exception as error:
        error.add_note("On Ray, a map's function and arguments are pickled, with the variables that the function uses.")
        raise
    modules, path = user_modules.sources(), list(map(os.path.abspath, sys.path))
    opening = Opening(function, arguments, modules, path, os.getcwd(), transport.setup.remap, np.geterr())
    return [_RayLane(transport, target, opening) for target in targets]


class _RayLane(Lane):
    def __init__(self, transport: RayTransport, target: Target, opening: Opening) -> None:
        self.target, self._transport, self._opening = target, transport, opening
        self._number = next(transport._router.numbers)
        self._actor: Actor | None = None

    def open(self, cancellation: Cancellation) -> None:
        if self._actor is None or self._actor.lost is not None:
            self._transport.persist(partial(self._open, cancellation))

    def _open(self, cancellation: Cancellation) -> None:
        self._actor = self._transport.actor_for(self.target, cancellation)
        self._ask("open", self._opening)  # It is not given up, or closing could overtake it.
        if buffers := (*self._opening.function.buffers, *self._opening.arguments.buffers):
            self._transport.emit(Moved(HOST, str(self.target), len(buffers), sum(map(len, buffers))))

    def _ask(self, method: str, *args: Any, cancellation: Cancellation | None = None) -> Any:
        assert self._actor is not None
        pending = self._actor.ask("for_map", method, self._number, *args)
        return answer(self._actor, pending, cancellation.check if cancellation else self._transport.check_open)

    def run(self, rows: Sequence[tuple[Any, ...]], cancellation: Cancellation) -> Batch:
        try:
            pickled = cloudpickle.dumps(rows, protocol=5)
        except Exception as error:
            return self.run(rows[:1], cancellation) if len(rows) > 1 else Batch([Outcome(None, error)], [])
        try:
            outcomes, loaded = self._ask("run", pickled, cancellation=cancellation)
        except Lost:
            assert self._actor is not None
            for_memory = self._actor.inquire().for_memory
            raise LaneLost(str(self._actor.loss()), for_memory=for_memory) from None
        return Batch(unpickled(outcomes), loaded)

    def close(self, *, check: bool) -> None:
        with suppress(DeviceError):
            if self._actor is not None and self._actor.lost is None:
                self._ask("close", check)
