"""The backups of shards. An array may be too large for the caller, so each shard has a copy on another device."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from anfray.api.errors import DeviceError
from anfray.api.targets import Target
from anfray.runtime.calls.transport import Cancellation
from anfray.runtime.cluster.backups import Mirror
from anfray.runtime.cluster.network.protocol import PassOn
from anfray.runtime.cluster.remote_arrays import RemoteArray
from anfray.runtime.cluster.router import Router
from anfray.runtime.events import Moved

if TYPE_CHECKING:
    from anfray.runtime.cluster.residents import Keeper, RemoteHolding


class Mirrors:
    def __init__(self, keeper: Keeper, router: Router) -> None:
        self._keeper, self._router = keeper, router
        self._shards: WeakSet[RemoteHolding] = WeakSet()
        self._lock = threading.RLock()
        self._losses_mended = 0

    def back_up(self, shards: Sequence[RemoteHolding], devices: Sequence[Target]) -> None:
        """Each lies on one of the devices, and has no backup yet."""
        with self._lock:
            wanted = [(shard.placement, self._neighbour(shard.target, devices)) for shard in shards]
            for shard, copy in zip(shards, self._copied(wanted), strict=True):
                shard.backup = Mirror(copy, tuple(devices))
            self._shards.update(shards)

    def mend(self) -> None:
        """After a loss, every shard gets its two copies back, used or not. Then the next loss can be borne too."""
        if len(self._router.actors.lost()) == self._losses_mended:
            return
        with self._lock:
            losses = len(self._router.actors.lost())
            for shard in list(self._shards):
                if type(mirror := shard.backup) is not Mirror:
                    continue
                if not shard.intact and mirror.copy.actor.lost is None:
                    (shard.placement,) = self._copied([(mirror.copy, shard.target)])
                    if mirror.copy.actor.hello.address.node == shard.placement.actor.hello.address.node:
                        self.back_up([shard], mirror.devices)  # Its replacement has come to the copy's node.
                elif shard.intact and mirror.copy.actor.lost is not None:
                    self.back_up([shard], mirror.devices)
            self._losses_mended = losses

    @staticmethod
    def check(shard: RemoteHolding) -> None:
        """For one that is not intact after mending."""
        if type(shard.backup) is Mirror and shard.placement is not None:
            lost, copy = shard.placement.actor, shard.backup.copy.actor
            if copy.lost is None:
                raise lost.loss()
            raise DeviceError(f"a part of a spread array is gone, and so is its copy: {lost.loss()}; {copy.loss()}")

    def _neighbour(self, own: Target, devices: Sequence[Target]) -> Target:
        """On another node if any is. Each device then has about as many copies as any other."""
        nodes = {each: self._keeper.actor_for(each, Cancellation()).hello.address.node for each in devices}
        others = [each for each in devices if nodes[each] != nodes[own]] or [each for each in devices if each != own]
        return others[devices.index(own) % len(others)]

    def _copied(self, wanted: Sequence[tuple[Any, Target]]) -> list[RemoteArray]:
        """Straight from one device to another, all at once."""
        copies = [RemoteArray(self._router, self._keeper.actor_for(target, Cancellation())) for _, target in wanted]
        pairs = [(source, copy) for (source, _), copy in zip(wanted, copies, strict=True)]
        requests = [(source.actor, PassOn, source.key, copy.peer, copy.key) for source, copy in pairs]
        for (source, copy), size in zip(pairs, self._router.requests(requests, [x.actor for x in copies]), strict=True):
            self._keeper.emit(Moved(source.actor.name, copy.actor.name, 1, size))
        return copies
