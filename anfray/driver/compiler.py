"""The compiler's steps, in order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anfray import backends
from anfray.api.errors import CompileError, Location
from anfray.api.resident import Resident
from anfray.api.targets import Target
from anfray.backends.cpu.conformance import quick_survey
from anfray.boundary.overlaps import overlapping_groups
from anfray.boundary.pauses import SLICE
from anfray.boundary.reconstruct import outputs_given_as_they_are
from anfray.boundary.scan import inputs_in
from anfray.driver.settings import Settings
from anfray.driver.spreading import Spreader
from anfray.frontend.caller import Options
from anfray.frontend.fallback.gain import loss_of
from anfray.frontend.translate import Translation, translate
from anfray.ir.compiling import compiling
from anfray.ir.nodes import AliasClass, Apply, Graph, Node, is_call, reachable
from anfray.ir.types import INT, ArrayType
from anfray.partition.homes import Situation, UsualSizes
from anfray.partition.placement import place
from anfray.passes.aliases import find_aliases
from anfray.passes.closures import convert_closures
from anfray.passes.dead_code import remove_dead_code
from anfray.passes.layouts import keep_strides_that_show
from anfray.passes.rebinding import rebind_fresh_arrays
from anfray.passes.rewrites import simplify
from anfray.passes.sharing import share_repeated_work
from anfray.passes.tokens import erase_tokens, thread_tokens
from anfray.runtime.invocation import Remap
from anfray.vm.link import link
from anfray.vm.program import Program

OBSERVERS: list[Callable[[str, Graph], None]] = []  # The tests put the verifier here.


@dataclass
class Compilation:
    translation: Translation
    program: Program
    vm_graphs: list[Graph]
    notes: dict[Location, list[str]]
    residents: dict[Node, Target]
    loss: CompileError | None  # Why a call would be left to Python all the same.
    wildcards: dict[str, tuple[Target, ...]]  # The devices that it took each "kind:*" for.


def compile_call(
    settings: Settings,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    remap: Remap,
    options: Options,
    observer: Callable[[str, Graph], None] | None = None,
) -> Compilation:
    """`observer`, and those in OBSERVERS, are shown the graph after each step."""

    def inspect(step: str, graph: Graph) -> None:
        for each in filter(None, (observer, *OBSERVERS)):
            each(step, graph)

    with compiling():
        options = replace(
            options, is_strict=settings.strict, room=settings.room, shares_callees=settings.target.traits.is_host
        )
        options = replace(options, survey=quick_survey)
        options = replace(options, gradients_call_python=not settings.strict or settings.is_strict_only_on_the_path)
        translation = translate(settings.function, args, kwargs, settings.where, options)
        spreader = Spreader(translation, settings, remap)
        if spreader.devices:
            if options.run_time_dims:
                raise CompileError("spread arrays need known sizes", "compile it for each size", settings.where)
            options = replace(options, fixes_sizes=True, shares_callees=False)
            translation = translate(settings.function, args, kwargs, settings.where, options)
        root = translation.graph
        is_weighed = settings.weighs_cost and SLICE not in kwargs and _is_weighable(translation)
        loss = loss_of(root, translation.scanned) if is_weighed else None
        if loss is not None and observer is None:
            raise loss
        inspect("front end", root)
        rebind_fresh_arrays(root)
        inspect("rebinding", root)
        simplify(root)
        inspect("rewrites", root)
        remove_dead_code(root)
        inspect("dead code", root)
        overlapping = overlapping_groups(translation.scan.leaves)
        if translation.has_markers:
            from anfray.gradients.expand import expand

            expand(root, overlapping, settings.target, translation.list_forms)
            inspect("gradients", root)
        inputs = zip(root.parameters, inputs_in(translation.scan.described), strict=False)
        int64s = {node for node, leaf in inputs if leaf.type == INT and not leaf.is_big}
        spread = spreader.rank_program(translation, overlapping) if spreader.devices else None
        if spread is None:
            find_aliases(root, overlapping)
        settings.check_aliases(root, translation.scan.leaves)
        memories = [result.memory for result in getattr(root.output, "args", ())]
        situation = _situation(translation, settings, dict(remap), spreader)
        if spread is None:
            _close(root, inspect)
            placement = place(root, situation, sink=settings.sink)
            inspect("placement", root)
            erase_tokens(root)
            inspect("erasure", root)
            if settings.sink and any(is_call(node) and node.device is None for node in root.body):
                from anfray.vm.teams.forming import form_teams

                form_teams(root, placement, situation)
            program = link(root, placement.homes, settings.backend, sunk=settings.sink, int64s=int64s)
            vm_graphs, program.mesh = placement.vm_graphs, placement.mesh
            outputs = enumerate(getattr(root.output, "args", ()))
            program.made_on = {at: x.device for at, x in outputs if isinstance(x, Apply) and x.device}
        else:
            from anfray.vm.spreading import link_team

            inspect("spreading", spread.root)
            find_aliases(spread.root, [[at for at in group if at not in spread.shares] or [0] for group in overlapping])
            _close(spread.root, inspect)
            inspect("placement", spread.root)
            erase_tokens(spread.root)
            program, *vm_graphs = link_team(root, spread, spreader.devices, settings.backend, int64s)
        for segment in program.segments:
            segment.unit.is_profiled = settings.is_profiled
        if settings.resident:
            arrays = (
                at for at in outputs_given_as_they_are(translation.result) if type(program.outputs[at]) is ArrayType
            )
            program.resident_outputs = frozenset(arrays)
        if translation.long_loops.saved:
            _keep_across_pauses(translation, program, memories)
    return Compilation(translation, program, vm_graphs, situation.notes, situation.residents, loss, spreader.wildcards)


def _keep_across_pauses(translation: Translation, program: Program, results: Sequence[AliasClass | None]) -> None:
    """Spread variables stay on their devices. One that may be an array of the caller's must come back as that array."""
    root = translation.graph
    leaves = zip(root.parameters, translation.scan.leaves, strict=False)
    callers = {
        node.memory for node, leaf in leaves if node.memory and node.memory.written and not isinstance(leaf, Resident)
    }
    held = outputs_given_as_they_are(translation.result, at_a_pause=True)
    held |= outputs_given_as_they_are(translation.result) if program.spreading else set()  # Placeholders, at a pause.
    shared = {at for at in held if results[at] in callers}
    program.resident_outputs -= shared
    spread = (
        held.intersection(program.spreading.results if program.spreading else ()) - shared - program.resident_outputs
    )
    program.resident_outputs |= spread
    translation.long_loops = translation.long_loops._replace(kept=frozenset(spread))


def _close(root: Graph, inspect: Callable[[str, Graph], None]) -> None:
    """From graphs with alias classes to closed ones with tokens."""
    keep_strides_that_show(root)
    thread_tokens(root)
    inspect("tokens", root)
    share_repeated_work(root)
    inspect("sharing", root)
    convert_closures(root)
    inspect("closures", root)


def _is_weighable(translation: Translation) -> bool:
    """The graph does not show a gradient's work yet, and Python would have to fetch what lies on a device."""
    is_held = any(isinstance(leaf, Resident) for leaf in translation.scan.leaves)
    return not (translation.has_markers or is_held or any(x.device for x in inputs_in(translation.scan.described)))


def _situation(translation: Translation, settings: Settings, remap: dict[str, str], spreader: Spreader) -> Situation:
    def remapped(target: Target) -> Target:
        """Where nothing is spread, the first of all the devices of a kind does their work."""
        kind = remap.get(target.kind, target.kind)
        return spreader.wildcards[kind][0] if target.is_every else Target(kind, target.index)

    for graph in reachable(translation.graph) if remap or spreader.wildcards else ():
        for node in graph.body:
            node.target = node.target and remapped(node.target)
    leaves = inputs_in(translation.scan.described)
    inputs = zip(translation.graph.parameters, leaves, strict=False)
    residents: dict[Node, Target] = {node: remapped(leaf.device) for node, leaf in inputs if leaf.device}
    default, *others = set(residents.values()) or [remapped(settings.target)]
    if not settings.follows_data or others or not default.traits.is_host:
        default = remapped(settings.target)
    abilities = functools.cache(functools.partial(backends.abilities, settings.backend))
    return Situation(default, abilities, residents, spreader.notes, UsualSizes.of(translation.scan.leaves))
