"""The engine: it serves a call on any transport, with its retries and its Parameters."""

from __future__ import annotations

import functools
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from anfray.api.targets import CPU0, Target
from anfray.runtime.arrays import Parameter
from anfray.runtime.calls.attempt import Attempt, Behind
from anfray.runtime.calls.host_actions import HostActions
from anfray.runtime.calls.transport import Cancellation, Order, Transport, uses_device_memory
from anfray.runtime.invocation import Invocation
from anfray.runtime.specs import remapped
from anfray.vm.program import Program

_MOST_EXTENSIONS, _SHORTEST_RETRY_SECONDS = 6, 0.25


class Engine:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._remap = transport.setup.remap
        self._parameters: WeakValueDictionary[int, Parameter] = WeakValueDictionary()

    def run(self, invocation: Invocation, cancellation: Cancellation, depth_limit: int) -> tuple[Any, ...]:
        """The outputs as NumPy values. An error of the program is raised as a Fault."""
        if invocation.program.spreading is not None:
            from anfray.runtime.spread_calls import SpreadCall

            return SpreadCall(self.transport, invocation).run(lambda each: self.run(each, cancellation, depth_limit))
        order = Order(invocation, HostActions(invocation), cancellation, depth_limit)
        order.pause_after = invocation.pause_after
        for _ in range(_MOST_EXTENSIONS if invocation.pause_after is not None else 0):
            order.may_be_behind = False
            with suppress(Behind):
                return self.transport.persist(functools.partial(self._attempt, order))
        order.may_be_behind = True
        return self.transport.persist(functools.partial(self._attempt, order))

    def _attempt(self, order: Order) -> tuple[Any, ...]:
        if order.loan is not None and (before := order.pause_after) is not None:
            # The next slice starts from the caller's objects, so this one must get at least as far as the lost one.
            order.pause_after = 4 * max(before, _SHORTEST_RETRY_SECONDS)
            order.loan.inputs = [order.pause_after if each is before else each for each in order.loan.inputs]
        line, program = self.transport.connect(order), order.invocation.program
        # A Parameter whose device is not known yet goes where it is first used.
        for value, declared in zip(order.invocation.inputs, program.inputs, strict=True):
            if isinstance(value, Parameter) and value._holding.keeper is not self.transport:
                target = declared.home if value._asked is None else remapped(value._asked, self._remap)
                if target is not None:
                    self._place(program, value, target)
        if order.invocation.on_start is not None:
            order.invocation.on_start()
        return Attempt(self.transport, line, order, functools.partial(self._place, program)).run()

    def _place(self, program: Program, parameter: Parameter, target: Target) -> None:
        if not uses_device_memory(program, target):
            return
        with self.transport.lock:
            # Views of its memory would be left behind, so it stays until they are gone.
            if (holding := parameter._holding).keeper is not self.transport and holding.shared_memory() is None:
                array = holding.in_host_memory()
                array = holding.fetch() if array is None else array
                parameter._holding = self.transport.hold(array, target, may_keep=True)
                # The compiler assumes CPU:0 anyway, and telling it would cost a second compile.
                parameter._target = None if target == CPU0 and parameter._asked is None else target
                self._parameters[id(parameter)] = parameter

    def close(self) -> None:
        try:
            for parameter in list(self._parameters.values()):
                if parameter._holding.keeper is self.transport:
                    parameter._come_home()
        finally:
            self.shut_down()

    def shut_down(self) -> None:
        self.transport.closed = True
        self.transport.release()
