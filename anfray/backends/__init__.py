"""The devices. Each kind is a package, which `api.targets.KINDS` registers. `reference` stands in for them all."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

from anfray.api.targets import KINDS, Target
from anfray.backends.device import Device
from anfray.partition.abilities import Abilities

BACKENDS = ("native", "reference")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}: the backends are 'native' and 'reference'")


def _module(backend: str, kind: str) -> ModuleType:
    return import_module(f"{__name__}.reference" if backend == "reference" else KINDS[kind].package)


def abilities(backend: str, kind: str) -> Abilities:
    found: Abilities = _module(backend, kind).ABILITIES
    return found


def open_device(backend: str, target: Target, **options: Any) -> Device:
    device: Device = _module(backend, target.kind).open_device(target.index, **options)
    return device
