"""Placing, starting and linking actors, and the few calls that go to them through Ray."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import ray
from ray.exceptions import RayError, RayTaskError

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import Target
from anfray.runtime.calls.messages import DRIVER
from anfray.runtime.cluster.network.connections import Connections
from anfray.runtime.cluster.object_store import check_room_for
from anfray.runtime.cluster.roles.coordinator import Coordinator
from anfray.runtime.cluster.roles.peer import Hello, Peer
from anfray.runtime.cluster.roles.worker import Worker
from anfray.runtime.cluster.session import SESSION
from anfray.runtime.events import Listener, Recovered, Restarted
from anfray.runtime.specs import DeviceSpec, missing_device

START_SECONDS = 60.0  # For Ray to find room for an actor and start it, an autoscaler's work included.

Lines: TypeAlias = Mapping[Target, Location | None]  # The first line that asks for each device.


class Lost(DeviceError):
    """An actor or a link has gone. What was under way may be tried again, with a replacement."""


class AnfrayActor:
    """The class that Ray sees. What it wraps knows nothing of Ray."""

    def __init__(self, role: type[Peer], me: int, secret: bytes) -> None:
        self._peer = role(me, secret, ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address())

    def call(self, method: str, *args: Any) -> Any:
        result = getattr(self._peer, method)(*args)
        check_room_for(result)
        return result


@dataclass(eq=False)
class Actor:
    """One life of the coordinator or of a device."""

    name: str
    peer: int
    spec: DeviceSpec | None  # None for the coordinator.
    handle: Any
    connections: Connections
    cores: int = 0
    hello: Hello = field(init=False)
    programs: set[str] = field(default_factory=set)
    lost: str | None = None  # Why.
    unanswered: int = 0  # The watchdog's rounds since its last report.

    def ask(self, method: str, *args: Any) -> Any:
        _check_connected()
        check_room_for(args)
        return self.handle.call.remote(method, *args)

    def abandon(self, why: str) -> None:
        with self.connections.lock:
            self.connections.drop(self.peer, why)
            self.lost = self.lost or why

    def loss(self) -> Lost:
        where = f" (process {self.hello.pid} on {self.hello.address.host})" if hasattr(self, "hello") else ""
        return Lost(f"{self.name}{where} was lost: {self.lost}")


def _check_connected() -> None:
    """Any use of Ray after its shutdown would start it anew, with its own defaults."""
    if not ray.is_initialized():
        raise DeviceError("Ray was shut down while the runtime was open")


def answer(actor: Actor, pending: Any, give_up: Callable[[], None] = lambda: None) -> Any:
    """The result of `actor.ask`. `give_up` may raise while it is awaited."""
    try:
        while True:
            _check_connected()
            if ray.wait([pending], timeout=0.1)[0]:
                return ray.get(pending)
            if actor.lost is not None:
                raise actor.loss()
            give_up()
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        actor.abandon(str(error))
        raise actor.loss() from None


def needs(spec: DeviceSpec) -> dict[str, float]:
    """A device reserves cores only if it was given some, so that a small machine can run many."""
    cards = {spec.target.traits.cards: spec.share} if spec.target.traits.cards else {}
    wanted = {"CPU": spec.cores or 0, **cards, **spec.resources}
    return {name: amount for name, amount in wanted.items() if amount}


class Actors:
    """The living actors of one runtime, all linked to each other and to the driver."""

    def __init__(self, receive: Callable[[int, Any], None], emit: Listener) -> None:
        self.by_name: dict[str, Actor] = {}
        self.by_peer: dict[int, Actor] = {}
        self._emit = emit
        self._unreplaced: dict[str, Actor] = {}
        self._secret = secrets.token_bytes(32)
        self._peers = itertools.count(DRIVER + 1)
        self._node = ray.get_runtime_context().get_node_id()
        # Results must not lie in shared memory: the caller keeps them, and may fork.
        self.connections = Connections(DRIVER, self._node, self._secret, receive, self._lost, lends=False)

    def _lost(self, peer: int, why: str) -> None:
        if (actor := self.by_peer.get(peer)) is not None:
            actor.lost = actor.lost or why

    def close(self) -> None:
        self.connections.close()
        for actor in self.by_name.values():
            _kill(actor)

    def ensure(self, specs: Sequence[DeviceSpec], lines: Lines, give_up: Callable[[], None]) -> None:
        """Start the coordinator and these devices, where they are not running or were lost."""
        for actor in [actor for actor in self.by_name.values() if actor.lost is not None]:
            self._unreplaced[actor.name] = self.by_name.pop(actor.name)
            _kill(actor)
        wanted = {"coordinator": None} | {str(spec.target): spec for spec in specs}
        missing = {name: spec for name, spec in wanted.items() if name not in self.by_name}
        if not missing:
            return
        _check_connected()
        self._check_room([spec for spec in missing.values() if spec is not None], lines)
        started = [self._create(name, spec) for name, spec in missing.items()]
        try:
            self._greet(started, lines, give_up)
            self._bring_up(started, lines, give_up)
        except BaseException:
            for actor in started:
                actor.abandon("it could not be started")
                _kill(actor)
            raise
        self.by_name.update({actor.name: actor for actor in started})
        replaced = [self._unreplaced.pop(name) for name in missing if name in self._unreplaced]
        for actor in replaced:
            self._emit(Restarted(actor.name))
        if replaced:
            self._emit(Recovered("; ".join(str(actor.loss()) for actor in replaced)))

    def _missing(self, spec: DeviceSpec, lines: Lines, why: str) -> DeviceError:
        present = [actor.spec.target for actor in self.by_name.values() if actor.spec is not None]
        if (before := self._unreplaced.get(str(spec.target))) is not None:
            return DeviceError(f"{before.loss()}. It cannot be replaced: {why}")
        return missing_device(spec.target, lines.get(spec.target), present, why)

    def _check_room(self, specs: Sequence[DeviceSpec], lines: Lines) -> None:
        """An actor that does not fit would stay pending. A cluster of another's may yet grow, so it gets time."""
        if not SESSION.started_here:
            return
        free = dict(ray.cluster_resources())
        for spec in [*(actor.spec for actor in self.by_name.values() if actor.spec is not None), *specs]:
            for name, amount in needs(spec).items():
                left = free.get(name, 0)
                if amount > left + 1e-9:
                    raise self._missing(spec, lines, f"it needs {amount:g} of Ray's {name}, and {left:g} is left")
                free[name] = left - amount

    def _create(self, name: str, spec: DeviceSpec | None) -> Actor:
        resources = {} if spec is None else needs(spec)
        options = {
            "num_cpus": resources.pop("CPU", 0),
            "num_gpus": resources.pop("GPU", 0),
            "resources": resources,
            "max_concurrency": 4,  # A long compile must not hold up another call's error.
            "enable_task_events": False,  # Ray would keep a record of each request.
            "scheduling_strategy": "SPREAD",
            # Not an affinity, which a node that has just joined may pass over as it does not know the caller's yet.
            "label_selector": None if spec else {"ray.io/node-id": self._node},
        }
        peer = next(self._peers)
        remote: Any = ray.remote(AnfrayActor)
        handle = remote.options(**options).remote(Worker if spec else Coordinator, peer, self._secret)
        return Actor(name, peer, spec, handle, self.connections)

    def _greet(self, started: Sequence[Actor], lines: Lines, give_up: Callable[[], None]) -> None:
        """Wait for Ray to start them, and link each to the driver, after which it is watched."""
        deadline = time.monotonic() + START_SECONDS

        def check(actor: Actor) -> None:
            give_up()
            if time.monotonic() > deadline:
                why = f"Ray did not start it within {START_SECONDS:g} s"
                if actor.spec is None:
                    raise DeviceError(f"there is no coordinator: {why}")
                raise self._missing(actor.spec, lines, f"{why}; it needs the resources {needs(actor.spec)}")

        for actor, pending in [(actor, actor.ask("hello")) for actor in started]:
            actor.hello = answer(actor, pending, partial(check, actor))
            with _linking(actor):
                self.by_peer[actor.peer] = actor
                self.connections.connect(actor.peer, actor.hello.address)

    def _bring_up(self, started: Sequence[Actor], lines: Lines, give_up: Callable[[], None]) -> None:
        everyone = [*self.by_name.values(), *started]
        cores = _share_cores(everyone)
        for actor in started:
            # The number of threads can decide how a sum is rounded, so a replacement keeps it.
            actor.cores = self._unreplaced[actor.name].cores if actor.name in self._unreplaced else cores.get(actor, 0)
        opened = [(actor, actor.spec, actor.ask("open", actor.spec, actor.cores)) for actor in started if actor.spec]
        for actor, spec, pending in opened:
            try:
                answer(actor, pending, give_up)
            except DeviceError as error:
                raise error if isinstance(error, Lost) else self._missing(spec, lines, str(error)) from None
        for actor in started:
            earlier = {other.peer: other.hello.address for other in everyone if other.peer < actor.peer}
            with _linking(actor):
                answer(actor, actor.ask("connect", earlier), give_up)


@contextlib.contextmanager
def _linking(actor: Actor) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Lost(f"{actor.name} on {actor.hello.address.host} cannot be linked: {error}") from None


def _share_cores(actors: Sequence[Actor]) -> dict[Actor, int]:
    """The CPU devices of a node that were given no cores share those that the others leave."""
    free = {node["NodeID"]: int(node["Resources"].get("CPU", 1)) for node in ray.nodes()}
    devices = [(actor, actor.spec, actor.hello.address.node) for actor in actors if actor.spec is not None]
    sharers = Counter(node for _, spec, node in devices if spec.target.traits.is_host and spec.cores is None)
    for _, spec, node in devices:
        free[node] = free.get(node, 1) - (spec.cores or 0)
    return {
        actor: spec.cores or (max(1, free[node] // sharers[node]) if spec.target.traits.is_host else 1)
        for actor, spec, node in devices
    }


def _kill(actor: Actor) -> None:
    if ray.is_initialized():
        with contextlib.suppress(RayError, ValueError):  # Ray itself may have gone, or been started anew.
            ray.kill(actor.handle)
