"""An array in one life of a device."""

from __future__ import annotations

from anfray.runtime.cluster.actors import Actor
from anfray.runtime.cluster.network.protocol import Drop, Fetch, Hold
from anfray.runtime.cluster.router import Router
from anfray.runtime.layout import Array


class RemoteArray:
    """Dropping it frees the array."""

    def __init__(self, router: Router, actor: Actor) -> None:
        self.actor, self.peer, self.key, self._router = actor, actor.peer, next(router.numbers), router

    def store(self, array: Array) -> None:
        self._router.request(self.actor, Hold, self.key, array)

    def fetch(self) -> Array:
        array: Array = self._router.request(self.actor, Fetch, self.key)
        return array

    def __del__(self) -> None:
        self._router.tell_soon(self.actor, Drop(self.key))
