"""A module as the source of one CUDA kernel.

Every thread runs the scalar code, so all agree on each branch without a word between them, and they share out the
array work. Where the kernel needs the host, it saves the values that it still needs and returns. The next launch
jumps back to that site.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import assert_never

import numpy as np

from anfray.backends.gpu.codegen import flow, prepare, routines, sizing
from anfray.backends.gpu.codegen.nests import Nest
from anfray.backends.gpu.codegen.scalars import COMBINERS, Names, c_type, expression, identity, weight
from anfray.backends.gpu.codegen.text import SourceText
from anfray.backends.gpu.messages import NEAR_BUFFERS, RELAY_CASES, Layout, Reason, Site
from anfray.ir.conventions import DEAD_BYTES
from anfray.kernels import loop_ir

ENTRY = "program"
TIME_SLICE = 50_000_000  # Nanoseconds. A cancel is noticed between slices.
_MOST_INLINED = 8  # With more pieces of array work than this, calls cost less than the time to compile.
_INT64 = np.dtype("int64")


@dataclass(frozen=True)
class Source:
    text: str
    module: loop_ir.Module
    sites: tuple[Site, ...]
    layout: Layout
    threads: int
    workspace_bytes: int
    call_words: int  # The most that one call puts on the stack.
    work: int  # The largest piece of array work of constant size.
    varies: bool  # Whether others have sizes that are known only at run time.
    looped_products: frozenset[int]  # The sites in loops that pause for cuBLAS.


@functools.cache
def _cuda(*names: str) -> str:
    return "".join((files("anfray.backends.gpu") / "cuda" / f"{name}.cuh").read_text() for name in names)


def relay_source() -> str:
    return f"#define THREADS {RELAY_CASES}\n{_cuda('relay')}"


def render(module: loop_ir.Module) -> Source:
    """It takes the module over, and changes it."""
    return _Renderer(module).source()


def _extents(statement: loop_ir.Launch | loop_ir.Routine) -> tuple[loop_ir.Value, ...]:
    if isinstance(statement, loop_ir.Routine):
        return routines.extents_of(statement)
    actual = dict(zip(statement.kernel.parameters, statement.args, strict=True))
    return tuple(actual.get(extent, extent) for extent in statement.kernel.extents)


class _Renderer:
    def __init__(self, module: loop_ir.Module) -> None:
        self.module = module
        statements = list(flow.statements_of(module))
        sizes = [
            sizing.constant_product(_extents(s)) for s in statements if isinstance(s, loop_ir.Launch | loop_ir.Routine)
        ]
        self.work, self.varies = max(filter(None, sizes), default=0), None in sizes
        self.largest = sizing.UNLIMITED if self.varies else self.work
        self.threads = sizing.threads_for(self.largest)
        self.long = len(sizes) > _MOST_INLINED

        for function, location in {s.function: s.location for s in statements if isinstance(s, loop_ir.Call)}.items():
            prepare.allocate_slots(function, location)
            prepare.spill_rows(function.body, self.threads)
        prepare.reserve_temporaries(module)
        prepare.spill_rows(module.body, self.threads)
        self.liveness = flow.Liveness(module)
        self.regions, self.bases = flow.regions(module), flow.bases(module)

        self.framed = dict.fromkeys(self.liveness.long_lived())
        self.name = Names(self.framed)
        self.fixed = SourceText(1)  # Runs at each launch, before the jump.
        self.jumps = SourceText(2)
        self.out = SourceText(1)
        self.sites: list[Site] = []
        self.looped_products: set[int] = set()
        self.helpers: dict[tuple[int, str, str], str] = {}  # (results, parameters, body) -> name
        self.uses: Counter[str] = Counter()
        self.calls: dict[loop_ir.Function, list[int]] = {function: [] for function in module.functions}
        self.returned = {function: tuple(map(loop_ir.Value, function.results)) for function in module.functions}
        self.sized: list[tuple[loop_ir.Value, ...]] = []  # Extents that the grid is known to be large enough for.
        self.reserved = self.scratch = self.state_words = self.call_words = self.results = 0

    def source(self) -> Source:
        module, out = self.module, self.out
        inputs, outputs = flow.values_of(module.inputs), flow.values_of(module.outputs)
        self.fixed(*(self.receive(value, f"message.inputs[{i}]") for i, value in enumerate(inputs)))
        self.sites.append(Site(Reason.END, None, outputs))
        self.block(module.body, (), None)
        if module.body.exit is not None:
            self.stop(0, outputs)
        self.functions()

        allocates = any(site.reason is Reason.MEMORY or site.answer for site in self.sites)
        layout = Layout(max(1, self.state_words), len(self.framed), NEAR_BUFFERS * allocates, len(inputs))
        constants = {
            "THREADS": self.threads,
            "LONG_PROGRAM": int(self.long),
            "MAX_BLOCKS": sizing.MAX_BLOCKS,
            "MAX_RESULTS": self.results,
            "STATE_WORDS": layout.state_words,
            "FRAME_WORDS": layout.frame_words,
            "NEAR_BUFFERS": layout.near_buffers,
            "INPUT_WORDS": layout.input_words,
            "DEAD_BYTES": DEAD_BYTES,
            "TIME_SLICE": TIME_SLICE,
            "RESERVED_BYTES": self.reserved,
        }
        lines = [f"#define {name} {value}" for name, value in constants.items()]
        lines.append(_cuda("hardware", "scalars", "elementary", "teams", "routines", "run"))
        for (results, parameters, body), name in self.helpers.items():
            inline = self.uses[name] == 1 and not self.long
            lines += [f"{'INLINE' if inline else 'OUTLINE'} Shares<{results}> {name}({parameters}) {{", body, "}\n"]
        # A parameter is quicker to read than memory, so only a program that may come to run in a graph looks there.
        message = "given.relayed ? *given.relayed : given" if self.looped_products else "given"
        lines += [
            f"struct __align__(8) Frame {{ {' '.join(self.name.declarations(framed=True))} }};",
            'extern "C" __global__ __launch_bounds__(THREADS)',
            f"void {ENTRY}(const __grid_constant__ Message given) {{",
            f"    const Message& message = {message};",
            "    Run run(message);",
            "    Frame frame;",
            "    i64 site = message.state.site;",
            *(f"    {declaration}" for declaration in self.name.declarations(framed=False)),
            str(self.fixed),
            "    if (site) copy_frame(frame, message.state.frame);",
            f"    switch (site) {{\n{self.jumps}\n    }}",
            str(out),
            "stop:",
            "    if (site && run.leads()) copy_frame(message.reply->frame, frame);",
            "    run.stop(site);",
            "}\n",
        ]
        workspace = self.reserved + self.scratch
        text, sites, products = "\n".join(lines), tuple(self.sites), frozenset(self.looped_products)
        return Source(
            text, module, sites, layout, self.threads, workspace, self.call_words, self.work, self.varies, products
        )

    # Stopping and resuming

    def receive(self, value: loop_ir.Value, word: str) -> str:
        return f"{self.name(value)} = bits_as<{c_type(value.kind)}>({word});"

    def stop(
        self, site: int, request: Sequence[loop_ir.Value], saved: Sequence[loop_ir.Value] = (), first_saved: int = 0
    ) -> None:
        words = [*enumerate(request), *enumerate(saved, first_saved)]
        self.state_words = max(self.state_words, len(request), first_saved + len(saved))
        if words:
            with self.out.braces("if (run.leads())"):
                self.out(*(f"message.reply->set({i}, {self.name(value)});" for i, value in words))
        self.out(f"site = {site};", "goto stop;")

    def pause(
        self,
        reason: Reason,
        statement: loop_ir.Statement,
        live: Iterable[loop_ir.Value],
        request: Sequence[loop_ir.Value] = (),
        answer: Sequence[loop_ir.Value] = (),
    ) -> None:
        """The next launch goes on from `self.label()`, as that was before this call."""
        site, first = len(self.sites), max(len(request), len(answer))
        saved = self.name.in_order(value for value in live if value not in self.framed)
        self.sites.append(Site(reason, statement, request, answer))
        self.stop(site, request, saved, first)
        with self.jumps.braces(f"case {site}:"):
            words = [*enumerate(answer), *enumerate(saved, first)]
            self.jumps(*(self.receive(value, f"message.state.words[{i}]") for i, value in words), f"goto resume{site};")

    def label(self) -> str:
        return f"resume{len(self.sites)}:;"

    def rest(self, statement: loop_ir.Loop | loop_ir.Call, body: loop_ir.Block) -> None:
        cost = 10 + 4 * sum(weight(s) if isinstance(s, loop_ir.Compute) else 10 for s in body.statements)
        label = self.label()
        with self.out.braces(f"if (run.must_rest({cost}))"):
            self.pause(Reason.REST, statement, self.liveness.before[statement])
        self.out(label)

    # Statements

    def block(self, block: loop_ir.Block, results: Sequence[loop_ir.Value], loop: loop_ir.Loop | None) -> None:
        sized = len(self.sized)
        for statement in block.statements:
            self.statement(statement, loop)
        del self.sized[sized:]
        if isinstance(block.exit, loop_ir.Repeat):
            assert loop is not None
            self.assign(loop.parameters, block.exit.values)
            self.out("continue;")
        elif block.exit is not None:
            self.assign(results, block.exit.values)

    def assign(self, targets: Sequence[loop_ir.Value], values: Sequence[loop_ir.Value]) -> None:
        """All at once."""
        moves = [(target, value) for target, value in zip(targets, values, strict=True) if target is not value]
        if moves:
            with self.out.braces():
                self.out(*(f"const auto t{i} = {self.name(value)};" for i, (_, value) in enumerate(moves)))
                self.out(*(f"{self.name(target)} = t{i};" for i, (target, _) in enumerate(moves)))

    def statement(self, statement: loop_ir.Statement, loop: loop_ir.Loop | None) -> None:
        out, name = self.out, self.name
        match statement:
            case loop_ir.Compute(result=result):
                place = self.fixed if result in self.liveness.fixed else out
                place(f"{name(result)} = {expression(statement, name)};")
            case loop_ir.Load(result=result, pointer=pointer):
                self.touch([pointer], [])
                out(f"{name(result)} = load<{c_type(result.kind)}>({name(pointer)});", "run.fuel -= 50;")
            case loop_ir.Store(pointer=pointer, value=value):
                self.touch([], [pointer])
                out(f"if (run.leads()) store<{c_type(value.kind)}>({name(pointer)}, {name(value)});")
            case loop_ir.Check(failed=failed, details=details):
                self.sites.append(Site(Reason.FAILED, statement, details))
                with out.braces(f"if ({name(failed)})"):
                    self.stop(len(self.sites) - 1, details)
            case loop_ir.Allocate(owner=owner, pointer=pointer, size=size):
                out(self.label())
                with out.braces(f"if (!({name(owner)} = run.allocate({name(size)})))"):
                    self.pause(Reason.MEMORY, statement, self.liveness.before[statement], [size])
                out(f"{name(pointer)} = run.buffers[{name(owner)} - 1].pointer;")
            case loop_ir.Reserve(pointer=pointer, size=size):
                self.fixed(f"{name(pointer)} = message.workspace + {self.reserved};")
                self.reserved += -(-size // 128) * 128
            case loop_ir.Retain(owner=owner):
                out(f"run.retain({name(owner)});")
            case loop_ir.Release(owner=owner):
                out(f"run.release({name(owner)});")
            case loop_ir.Launch():
                self.launch(statement)
            case loop_ir.Routine():
                self.routine(statement, loop)
            case loop_ir.Callback(args=args, results=results):
                label, live = self.label(), self.liveness.after[statement]
                self.pause(Reason.PYTHON, statement, live, flow.values_of(args), flow.values_of(results))
                out(label)
            case loop_ir.If():
                with out.braces(f"if ({name(statement.condition)})"):
                    self.block(statement.then, statement.results, loop)
                with out.braces("else"):
                    self.block(statement.otherwise, statement.results, loop)
            case loop_ir.Loop():
                self.assign(statement.parameters, statement.args)
                with out.braces("for (;;)"):
                    self.rest(statement, statement.body)
                    self.block(statement.body, statement.results, statement)
                    out("break;")
            case loop_ir.Call():
                self.call(statement)
            case loop_ir.Exact():
                raise AssertionError("a GPU's code is lowered without big ints")
            case loop_ir.SharedPass():
                raise AssertionError("the GPU does not ask for shared passes")
            case _:
                assert_never(statement)

    # Array work

    def touch(self, reads: Iterable[loop_ir.Value], writes: Iterable[loop_ir.Value], *, also: int = 0) -> None:
        def mask(pointers: Iterable[loop_ir.Value]) -> int:
            return functools.reduce(int.__or__, (self.regions[pointer] for pointer in pointers), 0)

        self.out(f"run.touch({mask(reads):#x}ull, {mask(writes) | also:#x}ull);")

    def make_room(self, statement: loop_ir.Launch | loop_ir.Routine, cost: int) -> str:
        """Ask for more blocks if the work calls for them, and count its time. Returns the work."""
        extents = _extents(statement)
        work = " * ".join(map(self.name, extents)) or "1"
        key = tuple(extent.value if isinstance(extent, loop_ir.Const) else extent for extent in extents)
        if sizing.constant_product(extents) is None and key not in self.sized and self.work <= sizing.WHOLE_CARD_WORK:
            self.sized.append(key)
            label, request = self.label(), loop_ir.Value(_INT64)
            with self.out.braces(f"if (({self.name(request)} = {work}) > message.work_limit)"):
                self.pause(Reason.BLOCKS, statement, self.liveness.before[statement], [request])
            self.out(label)
        self.out(f"run.spend({work}, {cost});")
        return work

    def helper(self, results: int, parameters: str, body: str, args: Iterable[str]) -> str:
        name = self.helpers.setdefault((results, parameters, body), f"work{len(self.helpers)}")
        self.uses[name] += 1
        return f"{name}({', '.join(args)})"

    def launch(self, launch: loop_ir.Launch) -> None:
        out, name = self.out, self.name
        actual = dict(zip(launch.kernel.parameters, launch.args, strict=True))
        bases = {parameter: self.bases.get(arg, arg) for parameter, arg in actual.items()}
        nest = Nest(launch.kernel, self.threads, self.largest, bases)
        work = self.make_room(launch, nest.weight)
        reads, writes = nest.sources, [write.access.pointer for write in nest.writes]
        scratch = flow.SCRATCH if nest.scratch_bytes else 0
        self.touch(
            *([actual[p] for p in used if not isinstance(p, loop_ir.Const)] for used in (reads, writes)), also=scratch
        )
        self.scratch, self.results = max(self.scratch, nest.scratch_bytes), max(self.results, len(nest.totals))

        args = ["crew", *["message.workspace + RESERVED_BYTES"] * bool(scratch), *map(name, launch.args)]
        totals = [
            (i, COMBINERS[total.combine], nest.accumulator(total), identity(total.combine, total.result.kind))
            for i, total in enumerate(nest.totals)
        ]
        with out.braces():
            out(f"const Crew crew = run.crew({'false' if writes else f'{work} <= {sizing.ALONE_WORK}'});")
            out(f"const auto shares = {self.helper(len(totals), *nest.render(), args)};")
            if not totals:
                return
            for i, op, kind, _ in totals:
                out(f"{kind} t{i} = reduce_block<{op}>(bits_as<{kind}>(shares.at[{i}]));")
            with out.braces("if (crew.blocks > 1)"):
                out(*(f"publish(run.slots({i}, 0), t{i});" for i in range(len(totals))), "run.barrier();")
                out(*(f"t{i} = collect<{op}, {kind}>(run.slots({i}, 1), {start});" for i, op, kind, start in totals))
            out(*(f"{name(result)} = t{i};" for i, result in enumerate(launch.results)))

    def routine(self, routine: loop_ir.Routine, loop: loop_ir.Loop | None) -> None:
        out, name = self.out, self.name
        is_light = routine.name in ("matmul", "rows_product", "argmax", "argmin", "nonzero")
        self.make_room(routine, 4 if is_light else 1000)
        parameters, body, args = routines.render(routine)
        condition, label = routines.needs_library(routine, name), self.label()
        order = [loop_ir.Value(loop_ir.Handle.POINTER)] * routines.needs_order(routine)
        out(*(f"{name(value)} = nullptr;" for value in order))
        if condition:
            if loop is not None and routine.name == "matmul":
                self.looped_products.add(len(self.sites))
            live = self.liveness.before if order else self.liveness.after
            with out.braces(f"if ({condition})"):
                self.pause(Reason.LIBRARY, routine, live[routine], flow.operands_of(routine), order)
        if order:
            out(label)
        self.touch([view.pointer for view in routine.views[1:]], [routine.views[0].pointer])
        out(f"{self.helper(0, parameters, body, ['run.crew(false)', *map(name, [*args, *order])])};")
        if condition and not order:
            out(label)

    # Recursion. A call saves what a pause would, on a stack of its block's, and jumps.

    def call(self, call: loop_ir.Call) -> None:
        out, name, function = self.out, self.name, call.function
        saved = name.in_order(self.liveness.after[call])
        words = len(saved) + 1
        self.call_words = max(self.call_words, words)
        self.rest(call, function.body)
        label, site = self.label(), len(self.sites)
        with out.braces(f"if (run.depth >= message.depth_limit || run.stack_top + {words} > message.stack_words)"):
            self.pause(Reason.STACK, call, self.liveness.before[call])
        out(label)
        with out.braces("if (threadIdx.x == 0)"):
            out(*(f"run.stack()[{i}] = bits_as<u64>({name(value)});" for i, value in enumerate(saved)))
            out(f"run.stack()[{len(saved)}] = {site};")
        out(f"run.stack_top += {words}, run.depth++, run.fuel -= 300;")
        self.assign(function.parameters, call.args)
        self.calls[function].append(site)
        out(f"goto function{self.module.functions.index(function)};", f"return{site}:")
        out(f"run.stack_top -= {words}, run.depth--;")
        out(*(self.receive(value, f"run.stack()[{i}]") for i, value in enumerate(saved)), "__syncthreads();")
        self.assign(call.results, self.returned[function])

    def functions(self) -> None:
        out = self.out
        for number, function in enumerate(self.module.functions):
            for parameter in function.parameters:
                self.name(parameter)
            out(f"function{number}:;")
            self.block(function.body, self.returned[function], None)
            out(f"goto leave{number};")
        for number, sites in enumerate(self.calls.values()):
            out(f"leave{number}:", "__syncthreads();")
            with out.braces("switch (run.stack()[-1])"):
                out(*(f"case {site}: goto return{site};" for site in sites))
