"""Placing, starting and linking actors, and the few calls that go to them through Ray."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import Target
from anfray.runtime.calls.messages import DRIVER
from anfray.runtime.cluster.deaths import Death, ask_node, ask_ray, death_from
from anfray.runtime.cluster.network.connections import Connections
from anfray.runtime.cluster.object_store import check_room_for
from anfray.runtime.cluster.placement import Node, choose_nodes, needs
from anfray.runtime.cluster.roles.coordinator import Coordinator
from anfray.runtime.cluster.roles.peer import Hello, Peer
from anfray.runtime.cluster.roles.worker import Worker
from anfray.runtime.cluster.session import SESSION
from anfray.runtime.events import Listener, Recovered, Restarted
from anfray.runtime.specs import DeviceSpec, missing_device

START_SECONDS = 60.0  # By default, for Ray to find room for an actor and start it, an autoscaler's work included.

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
    death: Death | None = None  # Once Ray has been asked.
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
        return Lost(f"{self.name}{where} was lost: {(self.death and self.death.cause) or self.lost}")

    def inquire(self) -> Death:
        """For one that is lost. It must come before the actor is killed, which Ray would give as the cause."""
        if self.death is None:
            self.death = ask_ray(partial(self.ask, "hello"))
        return self.death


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
        actor.death = actor.death or death_from(error)
        actor.abandon(actor.death.cause or repr(error))
        raise actor.loss() from None


class Actors:
    """The living actors of one runtime, all linked to each other and to the driver."""

    def __init__(self, receive: Callable[[int, Any], None], emit: Listener, start_timeout: float | None) -> None:
        self.by_name: dict[str, Actor] = {}
        self.by_peer: dict[int, Actor] = {}
        self._emit, self._start_timeout = emit, start_timeout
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
            give_up()
            if actor.hello.address.node not in self._silent_nodes():
                actor.inquire()
            self._unreplaced[actor.name] = self.by_name.pop(actor.name)
            _kill(actor)
        wanted = {"coordinator": None} | {str(spec.target): spec for spec in specs}
        missing = {name: spec for name, spec in wanted.items() if name not in self.by_name}
        if not missing:
            return
        _check_connected()
        nodes = self._choose_nodes({name: spec for name, spec in missing.items() if spec is not None}, lines)
        started = [self._create(name, spec, nodes.get(name)) for name, spec in missing.items()]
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

    def killed_for_memory(self, others: Collection[Actor]) -> list[Actor]:
        """Among the lost actors, `others` aside. Devices come first, since Ray may kill the coordinator as well."""
        lost = [actor for actor in self.lost() if actor not in others]
        for actor in lost:
            if actor.inquire() == Death():
                _check_connected()
                actor.death = ask_node(actor.hello)
        return sorted((actor for actor in lost if actor.inquire().for_memory), key=lambda actor: actor.spec is None)

    def lost(self) -> list[Actor]:
        """All so far, whether or not they have been replaced."""
        return [actor for actor in list(self.by_peer.values()) if actor.lost is not None]

    def _silent_nodes(self) -> set[str]:
        lost = self._unreplaced.values()
        return {actor.hello.address.node for actor in lost if actor.death is not None and actor.death.node_is_silent}

    def _missing(self, spec: DeviceSpec, lines: Lines, why: str) -> DeviceError:
        present = [actor.spec.target for actor in self.by_name.values() if actor.spec is not None]
        if (before := self._unreplaced.get(str(spec.target))) is not None:
            return DeviceError(f"{before.loss()}. It cannot be replaced: {why}")
        return missing_device(spec.target, lines.get(spec.target), present, why)

    def _choose_nodes(self, specs: Mapping[str, DeviceSpec], lines: Lines) -> dict[str, str | None]:
        nodes = _nodes_of(self.by_name.values())
        silent = self._silent_nodes()
        chosen = dict(zip(specs, choose_nodes(list(specs.values()), nodes, self._node, silent), strict=True))
        # An actor that does not fit would stay pending. A cluster of another's may yet grow, so it gets time.
        for name, spec in specs.items() if SESSION.started_here else ():
            if chosen[name] is None and (short := nodes[self._node].lacks(spec)):
                why = f"it needs {needs(spec)[short]:g} of Ray's {short}, and {nodes[self._node].left(short):g} is left"
                raise self._missing(spec, lines, why)
        return chosen

    def _create(self, name: str, spec: DeviceSpec | None, node: str | None) -> Actor:
        resources = {} if spec is None else needs(spec)
        options: dict[str, Any] = {
            "num_cpus": resources.pop("CPU", 0),
            "num_gpus": resources.pop("GPU", 0),
            "resources": resources,
            "max_concurrency": 4,  # A long compile must not hold up another call's error.
            "enable_task_events": False,  # Ray would keep a record of each request.
        }
        if spec is None:
            # Not an affinity, which a node that has just joined may pass over as it does not know the caller's yet.
            options["label_selector"] = {"ray.io/node-id": self._node}
        elif node is not None:
            # Only a wish, since the node may have died or be full of other jobs' work.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)
            options["memory"] = 1  # Ray places an actor that reserves nothing at random, whatever its strategy.
        peer = next(self._peers)
        remote: Any = ray.remote(AnfrayActor)
        handle = remote.options(**options).remote(Worker if spec else Coordinator, peer, self._secret)
        return Actor(name, peer, spec, handle, self.connections)

    def _greet(self, started: Sequence[Actor], lines: Lines, give_up: Callable[[], None]) -> None:
        """Wait for Ray to start them, and link each to the driver, after which it is watched."""
        seconds = self._start_timeout or START_SECONDS
        deadline = time.monotonic() + seconds

        def check(actor: Actor) -> None:
            give_up()
            if time.monotonic() > deadline:
                why = f"Ray did not start it within {seconds:g} s, the runtime's start_timeout"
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
        nodes = _nodes_of(everyone)
        for actor in started:
            if actor.name in self._unreplaced:  # The number of threads can decide how a sum is rounded.
                actor.cores = self._unreplaced[actor.name].cores
            elif actor.spec is not None:
                actor.cores = nodes[actor.hello.address.node].cores_of(actor.spec, actor.hello.cores)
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


def _nodes_of(actors: Iterable[Actor]) -> dict[str, Node]:
    """The cluster's living nodes, and any other that one of these actors is on."""
    nodes = {node["NodeID"]: Node(node["Resources"]) for node in ray.nodes() if node["Alive"]}
    for actor in actors:
        if actor.spec is not None:
            nodes.setdefault(actor.hello.address.node, Node({})).devices.append(actor.spec)
    return nodes


def _kill(actor: Actor) -> None:
    if ray.is_initialized():
        with contextlib.suppress(RayError, ValueError):  # Ray itself may have gone, or been started anew.
            ray.kill(actor.handle)
