"""The driver's side of a Ray runtime: actors, programs and resident arrays. `remote_call` runs each call."""

from __future__ import annotations

import pickle
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from anfray.errors import Location
from anfray.ir.nesting import room_to_recurse
from anfray.runtime.cluster.actors import Actor, answer
from anfray.runtime.cluster.post import Post, RemoteHolding
from anfray.runtime.cluster.remote_call import RemoteCall
from anfray.runtime.cluster.session import SESSION
from anfray.runtime.engine import Cancellation, Engine, Member, targets_of
from anfray.runtime.events import Listener, Loaded
from anfray.runtime.invocation import Invocation, Remap
from anfray.runtime.layout import Array
from anfray.runtime.specs import DeviceSpec
from anfray.targets import Target
from anfray.vm.program import Program


class ClusterEngine(Engine):
    interruptible = False  # Half a frame would ruin a link.

    def __init__(self, specs: Sequence[DeviceSpec] | None, remap: Remap, emit: Listener, address: str) -> None:
        super().__init__(specs, remap, emit)
        self.coordinator = Member("coordinator", "", 0)
        self._address = address
        self._undo = ExitStack()
        self._loaded: set[str] = set()

    def start(self) -> None:
        SESSION.join(self._address)
        self._undo.callback(SESSION.leave)
        self._post = Post(self.emit)
        self._undo.callback(self._post.actors.close)
        self._actors_for(dict.fromkeys(self.specs))

    def _release(self) -> None:
        self._undo.close()

    def _actors_for(self, lines: Mapping[Target, Location | None]) -> list[Actor]:
        """The coordinator, then these devices. A lost one is replaced."""
        specs = [self.spec(target, line) for target, line in lines.items()]
        names, actors = ["coordinator", *map(str, lines)], self._post.actors
        found = [actor for name in names if (actor := actors.by_name.get(name)) is not None and actor.lost is None]
        if len(found) == len(names):
            return found
        with self.lock:
            self.check_open()
            actors.ensure(specs, lines)
            found = [actors.by_name[name] for name in names]
            members = [self.coordinator, *(self.members.setdefault(each, Member(str(each), "", 0)) for each in lines)]
            for member, actor in zip(members, found, strict=True):
                member.node, member.pid = actor.hello.address.node, actor.hello.pid
        return found

    def _load(self, program: Program, actors: Sequence[Actor], cancellation: Cancellation) -> None:
        def give_up() -> None:
            if cancellation.requested():
                raise CancelledError

        if all(program.key in actor.programs for actor in actors):
            return
        with self.lock:
            began = time.perf_counter()
            with room_to_recurse():
                pickled = pickle.dumps(program)
            loading = [(actor, actor.ask("load", pickled)) for actor in actors if program.key not in actor.programs]
            for actor, pending in loading:
                answer(actor, pending, give_up)
                actor.programs.add(program.key)
                weakref.finalize(program, self._post.unload, actor, program.key).atexit = False
            if program.key not in self._loaded:
                self._loaded.add(program.key)
                weakref.finalize(program, self._loaded.discard, program.key).atexit = False
                self.emit(Loaded(program.name, time.perf_counter() - began))

    def run(self, invocation: Invocation, cancellation: Cancellation, depth_limit: int) -> tuple[Any, ...]:
        actors = self._actors_for(targets_of(invocation.program))
        self._load(invocation.program, actors, cancellation)
        self.place_parameters(invocation)
        return RemoteCall(self, self._post, actors, invocation, cancellation).run(depth_limit)

    def hold(self, array: Array, target: Target) -> RemoteHolding:
        holding = RemoteHolding(self, self._post, self._actors_for({target: None})[1], target)
        holding.store(array)
        return holding
