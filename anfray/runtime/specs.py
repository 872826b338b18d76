"""The `devices` and `remap` arguments of a runtime, read and checked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from anfray.api.errors import DeviceError, Location
from anfray.api.targets import Target, parse_target
from anfray.backends import open_device
from anfray.backends.device import Device
from anfray.runtime.invocation import Remap


@dataclass(frozen=True)
class DeviceSpec:
    target: Target
    cores: int | None = None
    share: float = 1.0  # Of a card.
    resources: Mapping[str, float] = field(default_factory=dict)  # Ray's custom resources.
    options: Mapping[str, Any] = field(default_factory=dict)  # The backend's own.

    def open(self, backend: str, card: int) -> Device:
        """`card` is the number that this process knows its card by."""
        options = dict(self.options)
        if self.target.traits.is_host and self.cores is not None:
            options["cores"] = self.cores
        if self.target.traits.cards:
            options["card"] = card
        return open_device(backend, self.target, **options)


def read_devices(entries: Iterable[str | Mapping[str, Any]]) -> list[DeviceSpec]:
    if isinstance(entries, str | Mapping):
        raise TypeError(f"devices is a list, such as [{entries!r}]")
    specs: dict[Target, DeviceSpec] = {}
    for entry in entries:
        options = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
        if "kind" not in options:
            raise ValueError(f"a device needs a 'kind', such as 'CPU': {entry!r}")
        name = options.pop("kind")
        target = parse_target(name)
        if ":" not in name:
            numbered = (Target(target.kind, index) for index in itertools.count())
            target = next(free for free in numbered if free not in specs)
        if target in specs:
            raise ValueError(f"devices names {target} twice")
        specs[target] = _read_options(target, options)
    if not specs:
        raise ValueError("devices is empty: leave it out to open the devices that programs name")
    return list(specs.values())


def _read_options(target: Target, options: dict[str, Any]) -> DeviceSpec:
    if "share" in options and not target.traits.cards:
        raise ValueError(f"{target}: only a GPU takes a share")
    cores, share, resources = options.pop("cores", None), options.pop("share", 1.0), options.pop("resources", {})
    if cores is not None and (type(cores) is not int or cores < 1):
        raise ValueError(f"{target}: cores is a positive int, not {cores!r}")
    if not _is_amount(share) or share > 1:
        raise ValueError(f"{target}: share is above 0 and at most 1, not {share!r}")
    if not isinstance(resources, Mapping) or not all(type(k) is str and _is_amount(v) for k, v in resources.items()):
        raise ValueError(f"{target}: resources maps names to positive amounts, not {resources!r}")
    return DeviceSpec(target, cores, share, dict(resources), options)


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def read_remap(remap: Mapping[str, str] | None) -> Remap:
    if remap is None:
        return ()
    if not isinstance(remap, Mapping):
        raise TypeError(f"remap is a dict such as {{'GPU': 'CPU'}}, not {remap!r}")
    pairs = {parse_target(named).kind: parse_target(used).kind for named, used in remap.items()}
    if any(":" in name for pair in remap.items() for name in pair):
        raise ValueError(f"remap maps kinds and keeps the index, so it takes none: {remap!r}")
    return tuple(sorted((named, used) for named, used in pairs.items() if named != used))


def remapped(target: Target, remap: Remap) -> Target:
    return Target(dict(remap).get(target.kind, target.kind), target.index)


def card_of(spec: DeviceSpec, specs: Iterable[DeviceSpec]) -> int:
    """The card of a device when all are in one process: shares fill a card before the next is begun."""
    shares = {other.target.index: other.share for other in specs if other.target.kind == spec.target.kind}
    card, used = 0, 0.0
    for index in range(spec.target.index + 1):
        share = shares.get(index, 1.0)
        card, used = (card + 1, share) if used + share > 1 + 1e-9 else (card, used + share)
    return card


def missing_device(target: Target, location: Location | None, present: Iterable[Target], why: str = "") -> DeviceError:
    where = "" if location is None else f"{location}: "
    lines = [f"{where}there is no device {target}{f' ({why})' if why else ''}"]
    if location is not None and location.text:
        lines.append(f"    {location.text}")
    lines.append(f"The devices are: {', '.join(map(str, present)) or 'none yet'}")
    stand_in = "" if target.traits.is_host else f", or run without it with af.Runtime(remap={{{target.kind!r}: 'CPU'}})"
    lines.append(f"Try: give the runtime that device{stand_in}")
    return DeviceError("\n".join(lines))
