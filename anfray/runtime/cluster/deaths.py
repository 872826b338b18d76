"""Finding out why an actor was lost. Its links only say that they have closed."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from anfray.runtime.cluster.roles.peer import Hello, memory_kills

_NEWS_SECONDS = 3.0  # A living node reports a death within this.
_TASK_SECONDS = 15.0  # For it to start a process.


class Death(NamedTuple):
    cause: str | None = None  # None if Ray knows no more than the links do.
    for_memory: bool = False
    node_is_silent: bool = False


def death_from(error: RayError) -> Death:
    """Ray's own texts run to pages."""
    if not isinstance(error, OutOfMemoryError):
        return Death(" ".join(str(error).splitlines()[-1].split()))
    usage = re.search(r"[\d.]+GB used / [\d.]+GB limit", str(error))
    return Death(f"Ray killed it, as its node ran out of memory{f' ({usage[0]})' if usage else ''}", for_memory=True)


def ask_ray(probe: Callable[[], Any]) -> Death:
    """`probe` sends the actor a request."""
    deadline = time.monotonic() + _NEWS_SECONDS
    while (seconds := deadline - time.monotonic()) > 0:
        try:
            ray.get(probe(), timeout=seconds)
        except OutOfMemoryError as error:
            return death_from(error)
        except ActorDiedError:
            return Death()
        except RayError:  # It cannot be reached, and Ray has yet to hear why.
            time.sleep(0.1)
        else:
            return Death()
    return Death(node_is_silent=True)


def ask_node(hello: Hello) -> Death:
    """To Ray, a kill by the kernel is a crash like any other. But the kernel counts them."""
    count: Any = ray.remote(memory_kills)
    there = NodeAffinitySchedulingStrategy(hello.address.node, soft=False)
    with suppress(RayError):
        pending = count.options(num_cpus=0, max_retries=0, scheduling_strategy=there).remote()
        if ray.get(pending, timeout=_TASK_SECONDS) > hello.memory_kills:
            return Death("its node ran out of memory, and the system killed a process there", for_memory=True)
    return Death()
