"""A native thread that notes, some thousand times a second, which mark each running profiled call has left last."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from anfray.backends.cpu import linker
from anfray.backends.device import Context, Runner
from anfray.backends.timings import Mark

if TYPE_CHECKING:
    from anfray.backends.cpu.codegen.emitter import LlvmModule

MOST_MARKS = 8188
# A call has a row of words. Its code writes the first two, whose sum is the number of the mark. 0 is no mark.
_MARK, _OFFSET, _SAMPLES, _COUNTS = 0, 1, 2, 4
_ROWS = 128  # Further calls at one time go unsampled.
_MICROSECONDS, _TICKS = 500, 200  # The thread ends after so many ticks without a call.
_FUNCTION = "anfray.sample"


def _write(module: LlvmModule) -> None:
    from anfray.backends.cpu.codegen.emitter import Effort
    from anfray.backends.cpu.codegen.types import I32, I64, PTR, VOID
    from anfray.backends.cpu.support.records import WORD, Field, call

    f = module.function(_FUNCTION, VOID, [PTR])
    f.exported, module.effort = True, Effort.HURRIED
    with f.range(0, _TICKS):
        call(f, "usleep", I32, f.const(I32, _MICROSECONDS))
        with f.range(0, _ROWS) as number:
            row = f.args[0] + number * ((_COUNTS + MOST_MARKS) * WORD)
            mark = Field(_MARK * WORD, I64).get_atomic(row) + Field(_OFFSET * WORD).get_atomic(row)
            with f.when((mark > 0) & (mark < MOST_MARKS)):
                Field(_COUNTS * WORD).update_atomic(row + mark * WORD, "add", 1)
                Field(_SAMPLES * WORD).update_atomic(row, "add", 1)


@functools.cache
def _native() -> Callable[[int], None]:
    def build() -> linker.Image:
        from anfray.backends.cpu import engine

        return engine.build_library(_write)

    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(linker.library(_FUNCTION, build)[_FUNCTION])


class _Sampler:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._table = np.zeros((_ROWS, _COUNTS + MOST_MARKS), np.int64)
        self._free = [(row, row.ctypes.data) for row in self._table[::-1]]
        self._lock = threading.Lock()
        self._is_running = self._was_used = False

    def lend(self) -> tuple[Any, int] | None:
        """A row and its address."""
        with self._lock:
            self._was_used = True
            if not self._is_running:
                threading.Thread(target=self._run, name="anfray sampler", daemon=True).start()
                self._is_running = True
            return self._free.pop() if self._free else None

    def give_back(self, lent: tuple[Any, int]) -> None:
        self._free.append(lent)

    def _run(self) -> None:
        while True:
            _native()(self._table.ctypes.data)
            with self._lock:
                self._is_running, self._was_used = self._was_used or len(self._free) < _ROWS, False
                if not self._is_running:
                    return


_SAMPLER = _Sampler()
os.register_at_fork(after_in_child=_SAMPLER.reset)


class SampledRunner:
    """The code of a profiled unit takes one more input: where to leave its marks."""

    def __init__(self, runner: Runner, marks: Sequence[Mark]) -> None:
        self._runner, self.marks = runner, marks
        self._unwatched = np.zeros(_COUNTS, np.int64)
        _native()

    def __call__(self, context: Context, *inputs: Any) -> tuple[Any, ...]:
        return self._runner(context, *inputs, np.int64(self._unwatched.ctypes.data))

    def run_sampled(self, context: Context, inputs: Sequence[Any], samples: Counter[int]) -> tuple[Any, ...]:
        if (lent := _SAMPLER.lend()) is None:
            return self(context, *inputs)
        row, address = lent
        try:
            return self._runner(context, *inputs, np.int64(address))
        finally:
            row[_MARK] = row[_OFFSET] = 0
            if row[_SAMPLES]:
                counts = row[_COUNTS : _COUNTS + len(self.marks)]
                samples.update({int(mark): int(counts[mark]) for mark in np.flatnonzero(counts)})
                row[_SAMPLES:] = 0
            _SAMPLER.give_back(lent)
