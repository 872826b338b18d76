"""Whether a call is spread, and over which devices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from anfray import backends, runtime
from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.boundary.callbacks import PythonCall
from anfray.boundary.classes import is_generator_class
from anfray.boundary.reconstruct import FromValues, everything_in
from anfray.boundary.scan import inputs_in
from anfray.boundary.structure import Fixed
from anfray.driver.settings import Settings
from anfray.frontend.translate import Translation
from anfray.ir.nodes import Apply, Graph, GraphKind, reachable
from anfray.passes.families import operation_of
from anfray.runtime.invocation import Remap
from anfray.runtime.specs import remapped

if TYPE_CHECKING:
    from anfray.spread.program import RankProgram


def _applies(root: Graph) -> Iterator[Apply]:
    return (node for graph in reachable(root) for node in graph.body)


class Spreader:
    """`devices` is empty if the call asks for no spreading."""

    def __init__(self, translation: Translation, settings: Settings, remap: Remap) -> None:
        self._settings = settings
        self.notes: dict[Location, list[str]] = {}
        placed = {remapped(node.target, remap): node for node in _applies(translation.graph) if node.target}
        default = remapped(settings.target, remap)
        # What each "kind:*" stands for now. The version serves only runtimes where it is the same.
        self.wildcards = {each.kind: runtime.devices_of(each.kind) for each in (default, *placed) if each.is_every}
        splits = [(leaf.type, leaf.split) for leaf in inputs_in(translation.scan.described) if leaf.split]
        self.devices: tuple[Target, ...] = next((each for each in self.wildcards.values() if len(each) > 1), ())
        if splits and not self.devices:
            self.devices = max(splits, key=lambda each: getattr(each[0], "size", 0))[1].devices
        if not self.devices:
            return
        kinds = {device.kind for device in self.devices}
        if not settings.sink:
            self._refuse(settings.where, "sink=False leaves all control flow to the VM")
        elif not settings.follows_data and not default.is_every and not self.wildcards:
            self._refuse(settings.where, f"its target is {default}")
        for target, node in placed.items():
            if self.devices and target.kind not in kinds:
                self._refuse(node.location, f"this is placed on {target}")

    def _refuse(self, location: Location, reason: str) -> None:
        self.devices = ()
        self.notes = {
            location._replace(caller=None): [f"nothing is spread, and spread arguments are gathered: {reason}"]
        }

    def rank_program(self, translation: Translation, overlapping: Sequence[Sequence[int]]) -> RankProgram | None:
        from anfray.spread.placeholders import allocate_placeholders
        from anfray.spread.program import spread
        from anfray.spread.splitting import Demand

        root, settings = translation.graph, self._settings
        leaves = dict(zip(root.parameters, inputs_in(translation.scan.described), strict=False))
        demand = Demand(
            self.devices,
            splits={node: x.split for node, x in leaves.items() if x.split and x.split.devices == self.devices},
            residents={node for node, leaf in leaves.items() if leaf.device or leaf.split},
            is_default=settings.target.is_every,
            is_asked=bool(self.wildcards),
            keeps_results=settings.resident,
            notes=self.notes,
        )
        if translation.long_loops.saved:
            allocate_placeholders(root)
        program = spread(root, overlapping, demand)
        if program is not None and (obstacle := next(self._obstacles(program.root), None)):
            self._refuse(*obstacle)
            return None
        return program

    def _obstacles(self, root: Graph) -> Iterator[tuple[Location, str]]:
        """Every device runs all of the program, so each must be able to, and with the same outcome."""
        for kind in dict.fromkeys(device.kind for device in self.devices):
            abilities = backends.abilities(self._settings.backend, kind)
            for graph in reachable(root):
                if graph.kind is GraphKind.FUNCTION and not abilities.recursion:
                    yield graph.location, f"{kind} has no call stack"
            for node in _applies(root):
                op = operation_of(node)
                if op and (reason := abilities.lacks(op, [arg.type for arg in node.args], node.type, node.attrs)):
                    yield node.location, reason
        for node in _applies(root):
            if isinstance(call := node.attrs.get("call"), PythonCall) and _seeds_by_chance(call):
                yield node.location, "each device would draw other numbers, so give the generator a seed"


def _seeds_by_chance(call: PythonCall) -> bool:
    makes_one = any(is_generator_class(getattr(result, "cls", object)) for result in call.results.items)
    if not makes_one and not call.name.endswith(".seed"):
        return False
    positional, keywords = call.split_arguments()
    seeds = everything_in((*positional[0 if makes_one else 1 :], *keywords.values()))
    return not any(type(x) is FromValues or (type(x) is Fixed and x.value is not None) for x in seeds)
