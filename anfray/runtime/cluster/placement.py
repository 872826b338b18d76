"""Which node each device should run on, and how many of its cores the device gets. None of this talks to Ray."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from anfray.runtime.specs import DeviceSpec

_SLACK = 1e-9


def needs(spec: DeviceSpec) -> dict[str, float]:
    """A device reserves cores only if it was given some, so that a small machine can run many."""
    cards = {spec.target.traits.cards: spec.share} if spec.target.traits.cards else {}
    wanted = {"CPU": spec.cores or 0, **cards, **spec.resources}
    return {name: amount for name, amount in wanted.items() if amount}


@dataclass
class Node:
    resources: Mapping[str, float]  # All that it offers, to other jobs too.
    devices: list[DeviceSpec] = field(default_factory=list)  # This runtime's.

    def left(self, name: str) -> float:
        return self.resources.get(name, 0) - sum(needs(spec).get(name, 0) for spec in self.devices)

    def lacks(self, spec: DeviceSpec) -> str | None:
        """A resource of which too little is left for the device."""
        return next((name for name, amount in needs(spec).items() if amount > self.left(name) + _SLACK), None)

    def cores_of(self, spec: DeviceSpec, usable: int) -> int:
        """The CPU devices that were given no cores share those that the others leave.

        Ray counts a machine's cores whatever its processes' affinity, so only the actor knows how many are `usable`.
        """
        if spec.cores or not spec.target.traits.is_host:
            return spec.cores or 1
        free = min(int(self.resources.get("CPU", 1)), usable) - sum(each.cores or 0 for each in self.devices)
        return max(1, free // sum(each.target.traits.is_host and not each.cores for each in self.devices))


def choose_nodes(
    specs: Sequence[DeviceSpec], nodes: Mapping[str, Node], callers: str, silent: Collection[str]
) -> list[str | None]:
    """Add each device to a node, and give its name. None where no node has room: the cluster may yet grow.

    A node that is `silent` may be dead, though Ray has not noticed. One that offers no CPUs wants no work.
    """

    def rank(name: str) -> tuple[object, ...]:
        node = nodes[name]
        return (
            name in silent,
            not node.resources.get("CPU"),
            len(node.devices),
            -node.left("CPU"),
            name != callers,
            name,
        )

    def fitting(spec: DeviceSpec) -> list[str]:
        return [name for name, node in nodes.items() if node.lacks(spec) is None]

    chosen: list[str | None] = [None] * len(specs)
    for index, spec in sorted(enumerate(specs), key=lambda each: len(fitting(each[1]))):  # The choosiest first.
        chosen[index] = name = min(fitting(spec), key=rank, default=None)
        if name is not None:
            nodes[name].devices.append(spec)
    return chosen
