"""An exchange from a program's native code."""

from __future__ import annotations

import math
from typing import Any

from anfray.backends.cpu.codegen.types import I32, I64, VOID
from anfray.backends.cpu.exchange import FUNCTION, STOPPED, WAITING, tasks_of
from anfray.backends.cpu.exchange.library import write_library
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.support.records import WORD, State, call
from anfray.ir.types import Shape
from anfray.ops.exchange import PeerStopped, Route, exchange

_BYTES_HEADER = bytes.__basicsize__ - 1  # The contents of a `bytes` follow it.
_WORK = 1000  # Cycles, so that a loop that does little else still polls.


@native(exchange)
def _exchange(s: NativeStep, outgoing: Parts, *dims: Parts, shape: Shape, route: Route, **attrs: Any) -> list[Parts]:
    f, state, given = s.f, s.state, iter(dims)
    f.module.libraries[FUNCTION] = write_library
    result = s.new_array(s.result_types[0], [next(given).value if dim is None else dim for dim in shape])
    row_bytes = math.prod(result.view.shape[1:], start=f.const(I64, result.view.dtype.itemsize))
    s.around.pass_on(call(f, "anfray.fetch_limits", I32, state))
    s.around.use_fuel(_WORK)
    tasks, has_waited = s.constant(tasks_of(route)) + _BYTES_HEADER, f.variable(I64, 0)
    with f.loop() as waits:
        call(f, "anfray.drop_gil", VOID, state)  # A peer may be a thread of this process.
        arrays = outgoing.view.pointer, result.view.pointer
        status = call(
            f,
            FUNCTION,
            I64,
            State.endpoint.get(state),
            tasks,
            *arrays,
            row_bytes,
            has_waited.get(),
            State.marks.get(state) + WORD,
        )
        s.fail_if(status.eq(STOPPED), PeerStopped)
        f.jump_if(status.ne(WAITING), waits.done, likely=True)
        s.around.pass_on(call(f, "anfray.poll", I32, state))
        has_waited.set(1)
    return [result]
