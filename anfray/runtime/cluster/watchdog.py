"""Asks each actor for a report twice a second, and gives up on one that is stopped but not dead.

Silence alone proves nothing: a library call may hold the GIL for minutes. So a Ray task on the node of a silent actor
looks at its process. A dead process or a cut link needs no watching, as the link itself breaks.
"""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Any

import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from anfray.runtime.cluster.actors import Actor, Actors
from anfray.runtime.cluster.network.protocol import Ping
from anfray.runtime.events import REPORT_SECONDS

SILENT_SECONDS = 8.0
NODE_SECONDS = 30.0  # For the node to answer.
_FROZEN_SECONDS = 5.0  # Ray's own threads use some CPU time in any process that is let run.


def end_if_stopped(pid: int) -> bool:
    """It is killed here, as Ray would wait for it to exit by itself."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        used, deadline = process.cpu_times(), time.monotonic() + _FROZEN_SECONDS
        while process.status() != psutil.STATUS_STOPPED and time.monotonic() < deadline:
            time.sleep(0.1)
            if process.cpu_times() != used:
                return False
        process.kill()
    return True


class Watchdog:
    """It counts time in its own rounds, so that a driver which was itself suspended blames nobody."""

    def __init__(self, actors: Actors) -> None:
        self._actors = actors
        self._looks: dict[Actor, Any] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="anfray-watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        connections = self._actors.connections
        while not self._closed.wait(REPORT_SECONDS):
            with connections.lock:
                linked = [actor for actor in list(self._actors.by_peer.values()) if actor.lost is None]
                for actor in linked:
                    actor.unanswered += 1
                    connections.send(actor.peer, Ping())
            silent = [actor for actor in linked if actor.unanswered * REPORT_SECONDS > SILENT_SECONDS]
            self._looks = {actor: look for actor, look in self._looks.items() if actor in silent}
            for actor in silent:
                if why := self._judge(actor):
                    actor.abandon(why)

    def _judge(self, actor: Actor) -> str | None:
        if not ray.is_initialized():
            return "it does not answer, and Ray was shut down"
        try:
            if actor not in self._looks:
                there = NodeAffinitySchedulingStrategy(actor.hello.address.node, soft=False)
                look: Any = ray.remote(end_if_stopped)
                options = look.options(num_cpus=0, max_retries=0, scheduling_strategy=there)
                self._looks[actor] = options.remote(actor.hello.pid)
            if ray.wait([self._looks[actor]], timeout=0)[0]:
                actor.unanswered = 0
                return "its process was stopped" if ray.get(self._looks.pop(actor)) else None
        except RayError as error:
            return f"it does not answer, and its node cannot be asked why: {error}"
        is_late = actor.unanswered * REPORT_SECONDS > SILENT_SECONDS + NODE_SECONDS
        return "neither it nor its node answers" if is_late else None
