"""One attempt at a call, as the driver sees it: start it, end it everywhere, and gather the results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from anfray.api.errors import Fault, UserRaise
from anfray.ir.types import ArrayType
from anfray.runtime.arrays import DeviceArray, HeldArray, Parameter
from anfray.runtime.calls.call_inputs import CallInputs, Place
from anfray.runtime.calls.device_values import RAISED, STORED
from anfray.runtime.calls.messages import (
    DRIVER,
    PeerId,
    Result,
    Send,
    Start,
    Stored,
    WriteValue,
)
from anfray.runtime.calls.object_changes import apply_change, bring_up_to_date
from anfray.runtime.calls.objects import Reader
from anfray.runtime.calls.resident_results import ResidentsHere, Viewed
from anfray.runtime.calls.transit import Fresh, as_declared, read_only, rejoin
from anfray.runtime.calls.transport import Keep, Line, Order, Transport
from anfray.runtime.device_files import DELIVERED
from anfray.runtime.events import HOST
from anfray.runtime.invocation import Copied
from anfray.runtime.layout import Array, Window, dense_copy, read_window, view_at, window_of


class Behind(Exception):
    """A slice has paused before the place that a lost attempt had reached, and had told the caller of."""


class Attempt:
    def __init__(self, transport: Transport, line: Line, order: Order, place: Place) -> None:
        self._line, self._order, self._program = line, order, order.invocation.program
        self._writes_in_place = transport.is_in_process
        self._inputs = CallInputs(transport, line, order, place)
        self.supply = self._inputs.supply

    def run(self) -> tuple[Any, ...]:
        """If a device is lost it raises, and has then changed nothing but through host actions."""
        self._line.open(list(self._inputs.items.values()))
        try:
            _, operands, sources = self._line.run(self._start(), self)
            if not self._order.may_be_behind and self._order.actions.catching_up:
                raise Behind
            if self._order.invocation.deliveries:
                self._deliver(operands, sources)
            if self._program.resident_outputs:
                self._keep(operands, sources)
        except BaseException as error:
            # Writes made before an exception reach the caller. After a cancel or a loss they would be partial, so
            # they are dropped, unless others have been made in place.
            values = self._end(None, commit=isinstance(error, Fault) or self._writes_in_place)
            if isinstance(error, Fault) and isinstance(error.error, UserRaise):
                error.error.values = values.get(RAISED, error.error.values)
            raise
        return self._assemble(operands, self._end(sources, commit=True))

    def _start(self) -> Start:
        line, inputs, program = self._line, self._inputs, self._program
        self._order.actions.rewind()
        operands = inputs.begin()
        if program.direct:  # It needs them all, so the VM need not ask.
            target = program.segments[0].target
            for number in inputs.holders:
                inputs.supply(number, line.peers[str(target)], target)
        return Start(line.call, program.key, self._order.depth_limit, operands, inputs.holders, line.peers)

    def _deliver(self, operands: list[Any], sources: dict[int, PeerId]) -> None:
        """Have devices write the outputs that they were asked to, which then do not come back."""
        line = self._line
        for position, (target, write) in (self._order.invocation.deliveries or {}).items():
            number, peer = operands[position], line.peers[str(target)]
            if type(number) is not int:
                continue
            if sources[number] == DRIVER:  # An input. Unless it is resident, the caller has it anyway.
                if number not in self._inputs.bound:
                    continue
                self.supply(number, peer, target)
            elif sources[number] != peer:
                line.send(sources[number], Send(line.call, number, peer))
            line.ask({peer: WriteValue(line.call, [number], write)})
            operands[position] = [DELIVERED]
            if number not in [operand for operand in operands if type(operand) is int]:
                del sources[number]

    def _keep(self, operands: list[Any], sources: dict[int, PeerId]) -> None:
        """The resident outputs do not come back. One that is an input is where it lies already."""
        line, program = self._line, self._program
        fetched = {x for at, x in enumerate(operands) if type(x) is int and at not in program.resident_outputs}
        for position in program.resident_outputs:
            number, declared = operands[position], program.outputs[position]
            if type(number) is int and sources.get(number, DRIVER) != DRIVER and number not in fetched:
                assert isinstance(declared, ArrayType)
                peer, target = sources.pop(number), program.made_on.get(position)
                target = target if target and line.peers.get(str(target)) == peer else line.targets[peer]
                line.keeps[number] = Keep(peer, target, declared.order, position in program.split_outputs)

    def _end(self, outputs: Mapping[int, PeerId] | None, commit: bool) -> dict[int, Any]:
        """The outputs that devices had, by number."""
        results, inputs = self._line.end(outputs, commit), self._inputs
        values: dict[int, Any] = {}
        if not commit:
            return values
        written: dict[int, Array] = {}
        for peer, result in results.items():
            for value in (*result.arrays, *result.written.values()):
                inputs.count(self._line.names[peer], HOST, value)
            written |= result.written
            if result.outputs or result.changed:
                read = self._reader(result).read
                values |= {number: read(spelt) for number, spelt in result.outputs.items()}
                for number, (change, items) in result.changed.items():
                    apply_change(inputs.items[number], change, read(items))
                for action, final in values.pop(STORED, {}).items():
                    for copy, value in zip(self._order.actions.latest_values(action), final, strict=False):
                        if value is not None and not inputs.is_callers(copy):
                            bring_up_to_date(copy, value)
        inputs.commit(written)
        given = self._order.invocation.inputs
        values |= {number: None for number in self._line.keeps if number >= len(given)}  # A dead one is not kept.
        for number, (form, holding) in self._line.kept.items():
            if number < len(given):
                given[number]._holding = holding
            else:
                values[number] = DeviceArray(form, holding, holding.target)
        for number, (source, is_whole) in (
            each for result in results.values() for each in (result.copied or {}).items()
        ):
            if number >= len(given) and source >= 0:
                self._note_copy(values[number], given[source] if source < len(given) else values[source], is_whole)
        return values

    def _note_copy(self, output: Any, source: Any, is_whole: int) -> None:
        if (copies := self._order.invocation.copies) is not None and output is not source:
            copies.append(Copied(output, source, bool(is_whole)))

    def read(self, stored: Stored) -> tuple[Any, ...]:
        return tuple(self._reader(stored).read(stored.values))

    def _reader(self, message: Result | Stored) -> Reader:
        return Reader(self._inputs.items.__getitem__, self._arrays(message), message.objects)

    def _arrays(self, result: Result | Stored) -> list[Any]:
        """One device's arrays, sharing memory with the inputs and with each other as they did there."""
        items, parcels, arrays = self._inputs.items, self._inputs.parcels, list(result.arrays)
        fresh: dict[int, Fresh] = {}
        whole: dict[Window, Array] = {}
        inputs, viewed = self._order.invocation.inputs, dict[int, Viewed]()
        here = ResidentsHere(inputs, items)
        for place, (_, number, fields, resident) in enumerate(result.origins):
            if number is not None:
                whole = whole or {window_of(x): x for x in reversed(items.values()) if type(x) is np.ndarray}
                source, window = parcels[number].block if number in parcels else items[number], read_window(fields)
                arrays[place] = whole[window] if window in whole else view_at(window, source, source.flags.writeable)
            elif fields is not None:
                fresh[place] = Fresh(arrays[place], read_window(fields))
            if resident is not None:
                viewed[place] = Viewed(inputs[resident[0]], resident[1])
            elif place not in fresh and (found := here.under(arrays[place])) is not None:
                viewed[place] = found
                if found.needs_copying:
                    fresh[place] = Fresh(dense_copy(arrays[place]), window_of(arrays[place]))
                    arrays[place] = fresh[place].array
        for place, array in rejoin(fresh).items() if len(fresh) > 1 else ():
            arrays[place] = array
        arrays = [
            x if is_writable else read_only(x) for x, (is_writable, *_) in zip(arrays, result.origins, strict=True)
        ]
        for place, found in viewed.items():
            arrays[place] = found.result(arrays[place])
            if found.is_copy or found.needs_copying:
                self._note_copy(arrays[place], found.owner, found.is_whole)
        return arrays

    def _assemble(self, operands: list[Any], values: dict[int, Any]) -> tuple[Any, ...]:
        for number in {operand for operand in operands if type(operand) is int} - values.keys():
            given = self._order.invocation.inputs[number]
            if isinstance(given, HeldArray):
                is_kept = isinstance(given, Parameter) or operands.index(number) in self._program.resident_outputs
                values[number] = given if is_kept else given._holding.fetch()
            else:
                values[number] = self._inputs.loan.inputs[number]
        outputs = [values[operand] if type(operand) is int else operand[0] for operand in operands]
        return as_declared(outputs, self._program.outputs)
