"""The task list: the sunk form flattened to labels, assignments, branches and jumps, with each array's last use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from anfray.ir.types import ArrayType
from anfray.vm.sunk import Block, Call, If, Literal, Loop, Operand, Register, Repeat, Step, Unit, blocks_of


@dataclass(frozen=True, slots=True)
class Label:
    name: str


@dataclass(frozen=True, slots=True)
class Assign:
    """Reads every source before it sets any register."""

    results: tuple[Register, ...]
    args: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Branch:
    """Jumps to `labels[selector]`. A condition selects as 0 or 1."""

    selector: Operand
    labels: tuple[Label, ...]


@dataclass(frozen=True, slots=True)
class Jump:
    label: Label


@dataclass(frozen=True, slots=True)
class Free:
    registers: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Finish:
    args: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class DeadEnd:
    """Follows a task that always raises or jumps."""


Task: TypeAlias = Step | Label | Assign | Branch | Jump | Free | Finish | DeadEnd


def reads(task: Task) -> tuple[Operand, ...]:
    if isinstance(task, Branch):
        return (task.selector,)
    return task.args if isinstance(task, Step | Assign | Finish) else ()


def _sets(task: Task) -> tuple[Register, ...]:
    return task.results if isinstance(task, Step | Assign) else ()


@dataclass(frozen=True)
class TaskList:
    name: str
    parameters: tuple[Register, ...]
    tasks: tuple[Task, ...]

    def __str__(self) -> str:
        numbers: dict[Register, int] = {}

        def show(*operands: Operand) -> str:
            return ", ".join(
                repr(item.value) if isinstance(item, Literal) else f"%{numbers.setdefault(item, len(numbers))}"
                for item in operands
            )

        def line(task: Task) -> str:
            match task:
                case Label():
                    return f"{task.name}:"
                case Step():
                    args = [*map(show, task.args), *(f"{name}={value}" for name, value in task.attrs.items())]
                    results = f"{show(*task.results)} = " if task.results else ""
                    return f"    {results}{task.op.name}({', '.join(args)})  # line {task.location.line}"
                case Assign():
                    return f"    assign {show(*task.results)} <- {show(*task.args)}"
                case Branch():
                    arms = ", ".join(f"{value}: {label.name}" for value, label in enumerate(task.labels))
                    return f"    branch {show(task.selector)} [{arms}]"
                case Jump():
                    return f"    jump {task.label.name}"
                case Free():
                    return f"    free {show(*task.registers)}"
                case Finish():
                    return f"    finish {show(*task.args)}".rstrip()
                case DeadEnd():
                    return "    unreachable"

        parameters = ", ".join(f"{show(parameter)}: {parameter.type}" for parameter in self.parameters)
        return "\n".join([f"Ascend simulator task list {self.name}({parameters})", *map(line, self.tasks)])


def task_list(unit: Unit) -> TaskList:
    entry = unit.entry
    return TaskList(entry.name, entry.parameters, tuple(_with_frees(entry.parameters, _flatten(entry.body))))


@dataclass(frozen=True)
class _Exit:
    """Where a block's Yield or Repeat leads."""

    registers: tuple[Register, ...]
    label: Label


@dataclass(frozen=True)
class _Nested:
    """A block that is still to be flattened."""

    block: Block
    on_yield: _Exit | None  # None: the task list finishes.
    on_repeat: _Exit | None


def _flatten(body: Block) -> list[Task]:
    tasks: list[Task] = []
    numbers = count()
    pending: list[Task | _Nested] = [_Nested(body, None, None)]  # Early returns nest too deeply for recursion.
    while pending:
        item = pending.pop()
        if isinstance(item, _Nested):
            pending.extend(reversed(list(_expand(item, numbers))))
        elif not (isinstance(item, Assign) and not item.results):
            if isinstance(item, Label) and tasks and tasks[-1] == Jump(item):
                tasks.pop()
            tasks.append(item)
    return tasks


def _expand(nested: _Nested, numbers: Iterator[int]) -> Iterator[Task | _Nested]:
    for statement in nested.block.statements:
        if isinstance(statement, Step):
            yield statement
            continue
        if isinstance(statement, Call):
            raise ValueError("a task list has no call stack")
        number = next(numbers)
        end = _Exit(statement.results, Label(f"end{number}"))
        if isinstance(statement, Loop):
            head = _Exit(statement.parameters, Label(f"loop{number}"))
            yield from (Assign(head.registers, statement.args), head.label, _Nested(statement.body, end, head))
        else:
            if isinstance(statement, If):
                labels = [Label(f"then{number}"), Label(f"else{number}")]
                yield Branch(statement.condition, (labels[1], labels[0]))
            else:
                labels = [Label(f"case{number}_{arm}") for arm in range(len(statement.arms))]
                yield Branch(statement.selector, tuple(labels))
            for label, block in zip(labels, blocks_of(statement), strict=True):
                yield from (label, _Nested(block, end, nested.on_repeat))
        yield end.label
    leaving = nested.block.exit
    if leaving is None:
        yield DeadEnd()
    else:
        to = nested.on_repeat if isinstance(leaving, Repeat) else nested.on_yield
        yield from (Finish(leaving.values),) if to is None else (Assign(to.registers, leaving.values), Jump(to.label))


def _with_frees(parameters: tuple[Register, ...], tasks: list[Task]) -> Iterator[Task]:
    """Frees an array after its last use, or on entering an arm that does not use it."""
    defined = dict.fromkeys([*parameters, *(register for task in tasks for register in _sets(task))])
    rank = {register: place for place, register in enumerate(defined) if isinstance(register.type, ArrayType)}

    def arrays(operands: tuple[Operand, ...]) -> frozenset[Register]:
        return frozenset(operand for operand in operands if isinstance(operand, Register) and operand in rank)

    def free(dead: frozenset[Register]) -> list[Free]:
        return [Free(tuple(sorted(dead, key=rank.__getitem__)))] if dead else []

    # What is live before each task, and at each label. A pass for every level of loops settles it.
    live: list[frozenset[Register]] = [frozenset()] * (len(tasks) + 1)
    at_label: dict[Label, frozenset[Register]] = {task: frozenset() for task in tasks if isinstance(task, Label)}
    settled = False
    while not settled:
        settled = True
        for place, task in reversed(list(enumerate(tasks))):
            if isinstance(task, Branch | Jump):
                labels = task.labels if isinstance(task, Branch) else (task.label,)
                live[place] = frozenset().union(*(at_label[label] for label in labels))
            elif isinstance(task, Finish | DeadEnd):
                live[place] = arrays(reads(task))
            else:
                live[place] = (live[place + 1] - arrays(_sets(task))) | arrays(reads(task))
            if isinstance(task, Label) and at_label[task] != live[place]:
                at_label[task], settled = live[place], False

    at_branch: dict[Label, frozenset[Register]] = {}
    yield from free(arrays(parameters) - live[0])
    for place, task in enumerate(tasks):
        yield task
        if isinstance(task, Branch):
            at_branch.update(dict.fromkeys(task.labels, live[place]))
        elif isinstance(task, Label):
            yield from free(at_branch.get(task, frozenset()) - live[place])
        elif isinstance(task, Step | Assign):
            yield from free((live[place] | arrays(task.results)) - live[place + 1])
