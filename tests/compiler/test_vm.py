"""Stack code, the VM and the sink protocol."""

import dataclasses
import subprocess
import sys
import textwrap
import tracemalloc
import weakref

import numpy as np
import pytest
from oracle import check
from stages import after, instruction_names, program_of

import anfray as af
from anfray.api.errors import Location
from anfray.ir.nodes import Constant, Graph, GraphKind, Parameter
from anfray.ir.operation import Operation
from anfray.ir.types import FLOAT, INT, TupleType
from anfray.ops import python
from anfray.partition.segments import split
from anfray.vm import instructions, machine, sink, sunk
from anfray.vm.codegen import generate
from anfray.vm.program import Program

HERE = Location("model.py", 1, "f")
X = np.arange(3.0)


def everything(x, n):
    for i in range(n):
        x = (np.sin, np.cos, np.tanh)[i % 3](x)
    return x


def statements(function, *args):
    (segment,) = program_of(function, *args).segments
    return list(segment.unit.statements())


def test_every_instruction_is_used(monkeypatch):
    seen = set(instruction_names(program_of(everything, X, 2, sink=False)))

    def recording(*args, **kwargs):
        code = generate(*args, **kwargs)
        seen.update(type(instruction).__name__ for instruction in code.instructions)
        return code

    monkeypatch.setattr(sink, "generate", recording)
    program_of(everything, X, 2)
    defined = {
        name for name, cls in vars(instructions).items() if instructions.Instruction in getattr(cls, "__bases__", ())
    }
    assert defined - seen == {"Graph"}, "link removes the placeholder"
    check(everything, (X, 5))


def test_a_sunk_switch_explores_both_arms(monkeypatch):
    codes = []
    monkeypatch.setattr(sink, "generate", lambda *args, **kw: codes.append(generate(*args, **kw)) or codes[-1])
    program_of(lambda x, n: x + 1 if n else x, X, 1)
    text = [str(instruction).split() for instruction in codes[0].instructions]
    start = next(position for position, words in enumerate(text) if words[0] == "Switch")
    assert [(words[0], words[-1]) for words in text[start : start + 5]] == [
        ("Switch", "True"),
        ("Call", "-1"),
        ("SwitchReturn", "0"),
        ("Switch", "False"),
        ("Call", "-1"),
    ]


class NoDevices:
    def scalar(self, value):
        return value

    def poll(self):
        pass


def run_on_vm(root, *args):
    code = generate(root, lambda graph: split(graph.body, [graph.output], lambda node: None), for_simulation=False)
    program = Program("f", "reference", (), (), tuple(code.instructions), (), False)
    return machine.Run(program, args, NoDevices(), 10).execute()


def test_a_constant_argument_outlives_the_call():
    root, callee = Graph("f", GraphKind.ROOT, HERE), Graph("g", GraphKind.FUNCTION, HERE)
    callee.give([callee.add([python.neg, callee.add_parameter(INT)], INT)])
    seven = Constant(7, INT)
    (negated,) = root.unpack(root.add([callee, seven], TupleType((INT,))))
    root.give([root.add([python.sub, negated, seven], INT), seven])
    assert run_on_vm(root) == (-14, 7)


def test_constants_are_pushed_before_offsets_are_taken():
    root = Graph("f", GraphKind.ROOT, HERE)
    x, y = root.add_parameter(FLOAT), root.add_parameter(FLOAT)
    root.give([x, Constant(1.0, FLOAT), y, Constant(2.0, FLOAT), x])
    assert run_on_vm(root, 10.0, 20.0) == (10.0, 1.0, 20.0, 2.0, 10.0)


def test_a_node_without_a_slot_is_an_error():
    root = Graph("f", GraphKind.ROOT, HERE)
    root.add_parameter(FLOAT)
    root.give([Parameter(FLOAT, root)])
    with pytest.raises(KeyError):
        run_on_vm(root, 1.0)


def test_a_primitive_passed_to_a_function():
    def fold(op, x, n):
        return x if n == 0 else op(fold(op, x, n - 1), x)

    check(lambda x, n: (fold(np.add, x, n), fold(np.maximum, x, n)), (X, 3))


def test_a_condition_tested_twice_is_no_loop():
    def f(x, flag):
        if flag:
            x = x + 1
        x = x * 2
        if flag:
            x = x - 5
        return x

    kinds = [type(statement) for statement in statements(f, X, True)]
    assert (kinds.count(sunk.If), kinds.count(sunk.Loop)) == (2, 0)
    check(f, (X, True), (X, False))


def test_every_back_edge_is_kept():
    def f(n):
        total = 0
        while n > 0:
            n -= 1
            if n % 2:
                continue
            if n % 3:
                total += 1
                continue
            total += 10
        return total

    blocks = [block for statement in statements(f, 9) for block in sunk.blocks_of(statement)]
    assert sum(isinstance(block.exit, sunk.Repeat) for block in blocks) == 3
    check(f, (9,))


def test_nothing_runs_at_link_time(monkeypatch, capsys):
    def f(x, n):
        for _ in range(n):
            x[0] += 1
            print(x)

    x = X.copy()

    def forbid_running(graph):
        monkeypatch.setattr(Operation, "run", property(lambda op: pytest.fail(f"{op} ran")), raising=False)

    after("erasure", f, x, 2, look=forbid_running)
    assert (x.tolist(), capsys.readouterr().out) == (X.tolist(), "")


def test_the_sunk_form_grows_linearly_with_the_branches(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.syspath_prepend(tmp_path)
    for count in 20, 200:
        lines = "".join(
            f"    if x > {i}:\n        x = x * 0.5\n    if x == {i}:\n        return x\n" for i in range(count)
        )
        (tmp_path / f"branches{count}.py").write_text(f"def f(x):\n{lines}    return -x\n")
        function = __import__(f"branches{count}").f
        sizes.append(len(statements(function, 1.0)))
        check(function, (1e9,), (7.0,))
    assert sizes[1] < 11 * sizes[0]


def test_a_wholly_sunk_program_is_one_external():
    assert instruction_names(program_of(everything, X, 2)).count("External") == 1


def test_the_vm_drops_an_array_after_its_last_use():
    def f(x):
        with af.on("CPU", 1):
            x = x + 1
        with af.on("CPU", 2):
            x = x * 2
        return x - 1

    @dataclasses.dataclass(eq=False)
    class Handle:
        pass

    alive, counts = weakref.WeakSet(), []

    class Counting(NoDevices):
        def external(self, segment, inputs):
            counts.append(len(alive))
            alive.add(handle := Handle())
            return [handle]

    machine.Run(program_of(f, X), [X], Counting(), 10).execute()
    assert counts == [0, 1, 1]


def spin(x, n):
    for i in range(n):
        x = x * 0.5 + i
    return x


def test_a_hundred_thousand_trips_on_the_vm_take_constant_memory():
    compiled = af.jit(spin, sink=False)
    compiled(X, 10)
    peaks = []
    for trips in 1000, 100_000:
        tracemalloc.start()
        result = compiled(X, trips)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert result.tolist() == spin(X, 100_000).tolist()
    assert peaks[1] < peaks[0] + 50_000


def test_ten_million_sunk_trips_take_constant_memory(tmp_path):
    script = tmp_path / "spin.py"
    script.write_text(
        textwrap.dedent("""
            import resource
            import numpy as np
            import anfray as af

            @af.jit
            def spin(x, n):
                for i in range(n):
                    x = np.concatenate((x[1:], x[:1] + 1))[: len(x) - i % 1]
                return x

            spin(np.zeros(100), 1000)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            assert spin(np.zeros(100), 10_000_000).tolist() == [100_000] * 100
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
        """)
    )
    grown = subprocess.run([sys.executable, script], check=True, capture_output=True, text=True).stdout
    assert int(grown) < 2000, "kilobytes"
