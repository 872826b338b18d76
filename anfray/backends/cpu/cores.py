"""How many cores this process can keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def available_cores() -> int:
    """Those that it may run on, or fewer under a quota, such as a container's: more threads would only be paused."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """In cores: that of the process's control group, and that of each group above it."""
    try:
        memberships = os.fsdecode(OWN_GROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers:  # Version 2.
            root, files = GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        # A container may be told its path on the host, and yet see its own group as the root.
        for folder in (group, *group.parents):
            with suppress(OSError):
                quota, period = " ".join((root / folder / name).read_text() for name in files).split()
                if quota.isdigit():  # Without one it is "max" or -1.
                    yield int(quota) / int(period)
