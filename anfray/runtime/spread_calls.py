"""A call of a spread program: the caller's inputs are cut into each device's, and the devices' outputs are joined."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from anfray.api.errors import DeviceError, Fault
from anfray.api.resident import Split
from anfray.ir.types import ArrayType, ObjectType
from anfray.ops.exchange import exchange
from anfray.runtime.arrays import DeviceArray, HeldArray, Parameter
from anfray.runtime.calls.changes import write_changes
from anfray.runtime.calls.transit import is_cupy, with_private_arrays
from anfray.runtime.calls.transport import Transport
from anfray.runtime.invocation import Copied, Invocation
from anfray.runtime.layout import Array, dense, dense_copy, dense_window, order_of, padded, window_of
from anfray.runtime.spread_arrays import SpreadHolding, room_for
from anfray.vm.program import Input
from anfray.vm.sunk import Step


def _in_this_process(value: Any) -> Any:
    if isinstance(value, HeldArray):
        own = value._holding.in_host_memory()
        return value._holding.fetch() if own is None else own
    return dense(value.get(), order_of(value)) if is_cupy(value) else value


class _SplitInput:
    """One of the caller's arrays, of which each device is given its rows."""

    def __init__(self, transport: Transport, value: Any, split: Split) -> None:
        self.value, self.split = value, split
        holding = value._holding if isinstance(value, HeldArray) else None
        is_spread_so = isinstance(holding, SpreadHolding) and holding.keeper is transport
        self._holding: Any = holding if is_spread_so and value._split[:3] == split[:3] else None
        self._whole = None if self._holding else _in_this_process(value)
        self.parts: dict[int, tuple[Any, Input]] = {}  # By rank.
        self._before: dict[int, Array] = {}

    def part(self, rank: int, declared: Input) -> Any:
        assert isinstance(declared.type, ArrayType)
        if self._whole is None:
            part = self._holding.shard(rank)
        elif declared.padding is None:
            part = dense(self._whole[self.split.rows_of(rank)], declared.type.order)
        else:
            part = padded(self._whole[self.split.rows_of(rank)], declared.padding, declared.type.order)
            if declared.written:
                self._before[rank] = dense_copy(part[declared.padding.own])
        self.parts[rank] = part, declared
        return part

    def commit(self) -> None:
        written = {rank: pair for rank, pair in self.parts.items() if pair[1].written}
        if written and self._whole is None:
            self._holding.replace([part._holding for part, _ in written.values()])
        elif written and self._whole is not None:
            for rank, (part, declared) in written.items():
                assert declared.padding is not None
                write_changes(self._whole[self.split.rows_of(rank)], self._before[rank], part[declared.padding.own])
            if is_cupy(self.value):
                self.value[...] = __import__("cupy").asarray(self._whole)
            elif isinstance(self.value, HeldArray) and self.value._holding.in_host_memory() is None:
                self.value._holding.store(self._whole)

    def is_shown_by(self, outputs: Sequence[Array]) -> bool:
        """Whether the devices' outputs are this very array."""
        if self._whole is None or isinstance(self.value, HeldArray) or not self.parts:
            return False
        owns = (part if x.padding is None else part[x.padding.own] for part, x in self.parts.values())
        return _places(owns) == _places(outputs)


def _places(parts: Any) -> list[Any]:
    return [window_of(part)[:3] for part in parts if part.size]


class SpreadCall:
    def __init__(self, transport: Transport, invocation: Invocation) -> None:
        self._transport, self._invocation, self._program = transport, invocation, invocation.program
        assert self._program.spreading is not None
        self._spreading = self._program.spreading
        splits = self._spreading.splits
        self._split = {at: _SplitInput(transport, invocation.inputs[at], split) for at, split in splits.items()}
        self._private: dict[int, dict[int, Any]] = {}
        self._host_has_failed = False

    def run(self, serve: Callable[[Invocation], tuple[Any, ...]]) -> tuple[Any, ...]:
        inputs = [
            self._input(*each, x) for each, x in zip(self._spreading.sources, self._spreading.inputs, strict=True)
        ]
        program = self._program.by_shards
        try:
            outputs = serve(replace(self._invocation, program=program, inputs=inputs, deliveries=None, host=self._host))
        except Fault as fault:
            if isinstance(fault.error, MemoryError):
                raise self._out_of_memory(fault) from None
            if not self._host_has_failed:
                self._commit()
            raise
        self._commit()
        joined = tuple(self._joined(iter(outputs)))
        if self._invocation.copies:
            self._join_copies(self._invocation.copies, outputs, joined)
        return joined

    def _host(self, action: int, values: tuple[Any, ...]) -> None:
        try:
            self._invocation.host(action, values)
        except Exception:
            self._host_has_failed = True  # Only the first device meets this error, so the others may go further.
            raise

    def _join_copies(self, copies: list[Copied], outputs: Sequence[Any], joined: Sequence[Any]) -> None:
        """What holds for shards holds for their arrays."""
        ranks, results = len(self._program.mesh), self._spreading.results
        owners = (whole for at, whole in enumerate(joined) for _ in range(ranks if at in results else 1))
        wholes = dict(zip(map(id, outputs), owners, strict=True))
        wholes |= {id(part): each.value for each in self._split.values() for part, _ in each.parts.values()}
        copies[:] = [
            Copied(wholes.get(id(x), x), wholes.get(id(source), source), is_whole) for x, source, is_whole in copies
        ]

    def _input(self, position: int, rank: int | None, declared: Input) -> Any:
        if position in self._split:
            assert rank is not None
            return self._split[position].part(rank, declared)
        return self._private_inputs(rank)[position] if rank else self._invocation.inputs[position]

    def _private_inputs(self, rank: int) -> dict[int, Any]:
        """What every device writes. The first is given the caller's own, and the others must not share that."""
        if rank not in self._private:
            positions = [at for at, own in self._spreading.sources if own == rank and at not in self._split]
            values = [_in_this_process(self._invocation.inputs[at]) for at in positions]
            if self._transport.is_in_process:
                private = with_private_arrays(values)
                copies = {id(old): new for old, new in zip(values, private, strict=True) if new is not old}
                is_object = (isinstance(self._program.inputs[at].type, ObjectType) for at in positions)
                values = [copy.deepcopy(x, copies) if deep else x for x, deep in zip(private, is_object, strict=True)]
            self._private[rank] = dict(zip(positions, values, strict=True))
        return self._private[rank]

    def _commit(self) -> None:
        for each in self._split.values():
            each.commit()

    def _out_of_memory(self, fault: Fault) -> Fault:
        statements = self._program.segments[0].unit.statements()
        steps = (each for each in statements if isinstance(each, Step) and each.location == fault.location)
        if not any(step.op is exchange and step.attrs["purpose"] == "gather" for step in steps):
            return fault
        problem = f"this needs a spread array whole on each device, and there is no room for that ({fault.error})"
        advice = "see what `explain` says of this line, and use operations that work on each device's rows"
        return Fault(DeviceError(f"{problem}\nTry: {advice}"), fault.location)

    def _joined(self, outputs: Iterator[Any]) -> Iterator[Any]:
        made: list[tuple[list[Any], Array]] = []
        for position, declared in enumerate(self._program.outputs):
            split = self._spreading.results.get(position)
            parts = [next(outputs) for _ in range(len(split.devices) if split else 1)]
            if (source := self._spreading.returned.get(position)) is not None:
                given = self._invocation.inputs[source]
                is_kept = position in self._program.resident_outputs or isinstance(given, Parameter)
                yield given._holding.fetch() if isinstance(given, HeldArray) and not is_kept else given
            elif split is None or parts[0] is None:
                yield parts[0]
            else:
                assert isinstance(declared, ArrayType)
                yield self._whole(parts, split, declared, made)

    def _whole(self, parts: list[Any], split: Split, declared: ArrayType, made: list[tuple[list[Any], Array]]) -> Any:
        shape = [split.bounds[-1] if axis == split.axis else dim for axis, dim in enumerate(parts[0].shape)]
        form = dense_window(declared.dtype, shape, declared.order)
        if isinstance(parts[0], DeviceArray):
            return DeviceArray(form, SpreadHolding(self._transport, form, split, [x._holding for x in parts]), None)
        if places := _places(parts):
            inputs = (each.value for each in self._split.values() if each.is_shown_by(parts))
            if (same := next(inputs, next((whole for own, whole in made if own == places), None))) is not None:
                return same
        whole = room_for(form)
        for rank, part in enumerate(parts):
            whole[split.rows_of(rank)] = part
        whole.flags.writeable = declared.writable is not False
        made.append((places, whole))
        return whole
