"""Strided arrays as generated code sees them, and the loops that walk them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.parallel import parallel_for
from anfray.backends.cpu.codegen.types import BOOL, I32, I64, PTR, VOID, Type, type_of
from anfray.ir.types import DType

_STACK_BYTES = 8192
_CALL_WORK = 1 << 7
_TASK_WORK = 1 << 17
_LARGE_WORK = 1 << 18  # From here on, a product or a sort finds work for threads by itself.


class LlvmView(NamedTuple):
    pointer: LlvmValue
    dtype: DType
    shape: tuple[LlvmValue, ...]
    strides: tuple[LlvmValue, ...]  # In bytes.

    @property
    def element(self) -> Type:
        return type_of(self.dtype)

    @property
    def values(self) -> tuple[LlvmValue, ...]:
        return (self.pointer, *self.shape, *self.strides)

    @property
    def transposed(self) -> LlvmView:
        return LlvmView(self.pointer, self.dtype, self.shape[::-1], self.strides[::-1])

    def at(self, *indices: LlvmValue) -> LlvmValue:
        """The address of an element, or of the first one that has these leading indices."""
        pointer = self.pointer
        for index, stride in zip(indices, self.strides, strict=False):
            pointer += index * stride
        return pointer

    def row(self, *indices: LlvmValue) -> LlvmView:
        return LlvmView(self.at(*indices), self.dtype, self.shape[len(indices) :], self.strides[len(indices) :])

    def part(self, axis: int, start: LlvmValue, most: Operand) -> LlvmView:
        """At most so many positions of one axis."""
        length = self.pointer.function.intrinsic("smin", self.shape[axis] - start, most)
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(pointer=self.pointer + start * self.strides[axis], shape=shape)

    def is_unit(self, axis: int) -> LlvmValue:
        """Whether neighbours along the axis are adjacent."""
        return self.strides[axis].eq(self.dtype.itemsize) | (self.shape[axis] <= 1)

    def with_values(self, values: Iterator[LlvmValue]) -> LlvmView:
        """A view of the same dtype and rank, made of the next `values`."""
        pointer, shape = next(values), tuple(next(values) for _ in self.shape)
        return LlvmView(pointer, self.dtype, shape, tuple(next(values) for _ in self.strides))


Argument = LlvmView | LlvmValue

# For the operations that are routines, by name. Each takes the function, the result, the operands and the threads.
ROUTINES: dict[str, Callable[..., None]] = {}


def dense(pointer: LlvmValue, dtype: DType, *shape: LlvmValue) -> LlvmView:
    strides = [pointer.function.const(I64, dtype.itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, strides[0] * length)
    return LlvmView(pointer, dtype, shape, tuple(strides))


def _flatten(args: Sequence[Argument]) -> list[LlvmValue]:
    return [value for arg in args for value in (arg.values if isinstance(arg, LlvmView) else [arg])]


def _regroup(models: Sequence[Argument], values: Sequence[LlvmValue]) -> list[Argument]:
    """The inverse of `_flatten`."""
    remaining = iter(values)
    return [model.with_values(remaining) if isinstance(model, LlvmView) else next(remaining) for model in models]


def call_core(f: LlvmFunction, name: str, result: Type, build: Callable[..., object], *args: Argument) -> LlvmValue:
    """Call `build(function, *args)` as a function that is compiled once per machine for these dtypes."""
    symbol, values = _mangle(name, args), _flatten(args)
    f.module.separate(symbol, result, [value.type for value in values], lambda g, *xs: build(g, *_regroup(args, xs)))
    return f.call(symbol, result, *values)


def call_helper(f: LlvmFunction, result: Type, build: Callable[..., object], *args: Argument) -> LlvmValue:
    """Like `call_core`, for a function that is private to the caller's module."""
    values = _flatten(args)
    types = [value.type for value in values]
    helper = f.module.shared(_mangle(build.__name__, args), result, types, lambda g, *xs: build(g, *_regroup(args, xs)))
    return f.call(helper, result, *values)


def _mangle(name: str, args: Sequence[Argument]) -> str:
    return ".".join(["anfray", name, *(arg.dtype.name for arg in args if isinstance(arg, LlvmView))])


@contextmanager
def each_index(f: LlvmFunction, shape: Sequence[LlvmValue]) -> Iterator[list[LlvmValue]]:
    """Loops in C order."""
    with ExitStack() as loops:
        yield [f.const(I64, 0) if size.constant == 1 else loops.enter_context(f.range(0, size)) for size in shape]


def in_tasks(
    f: LlvmFunction, threads: LlvmValue, tasks: LlvmValue, args: Sequence[Argument], body: Callable[..., object]
) -> None:
    """`parallel_for`, with views among the captures."""
    parallel_for(f, threads, tasks, _flatten(args), lambda g, task, *values: body(g, task, *_regroup(args, values)))


def each_batch(
    f: LlvmFunction,
    rank: int,
    views: Sequence[LlvmView],
    threads: LlvmValue,
    work: LlvmValue,
    body: Callable[..., LlvmValue],
    shares_from: Operand | None = None,
) -> LlvmValue:
    """Run `body(function, *rows, threads)` at each index of `rank` leading axes. Returns whether any ran out of memory.

    `work` is that of one index, in multiplications or the like. Threads share the indices unless each is large
    and there are fewer than `shares_from`.
    """
    if all(length.constant == 1 for length in views[0].shape[:rank]):
        return body(f, *(view.row(*[f.const(I64, 0)] * rank) for view in views), threads)
    count = functools.reduce(operator.mul, views[0].shape[:rank])
    work = f.intrinsic("umin", work, _LARGE_WORK)  # Even if it has wrapped around.
    per_task = ceiling(f.const(I64, _TASK_WORK), work + _CALL_WORK)
    failed = f.stack(1, 1)
    f.store(failed, f.const(BOOL, False))

    def task(
        g: LlvmFunction, number: LlvmValue, count: LlvmValue, per_task: LlvmValue, failed: LlvmValue, *rest: Any
    ) -> None:
        *views, threads = rest
        with g.range(number * per_task, g.intrinsic("smin", (number + 1) * per_task, count)) as flat:
            indices: list[LlvmValue] = []
            for length in views[0].shape[rank - 1 : 0 : -1]:
                indices.insert(0, flat % length)
                flat //= length
            with g.when(body(g, *(view.row(flat, *indices) for view in views), threads), likely=False):
                g.store(failed, g.const(BOOL, True))

    is_shared = work < _LARGE_WORK if shares_from is None else (work < _LARGE_WORK) | (count >= shares_from)
    sharers = is_shared.select(threads, 1)
    in_tasks(f, sharers, ceiling(count, per_task), [count, per_task, failed, *views, threads], task)
    return f.load(BOOL, failed)


def vector_of(element: Type, most_lanes: int = 64) -> Type:
    """As many as fill a register."""
    return element.vector(min(most_lanes, host.processor().vector_bytes // element.size))


def first_lanes(count: LlvmValue, lanes: int) -> LlvmValue:
    """A mask. The count fits in 32 bits."""
    return count.function.lanes_of(I32, range(lanes)) < count.to(I32)


def each_vector(
    f: LlvmFunction,
    count: LlvmValue,
    lanes: int,
    body: Callable[[LlvmValue, LlvmValue | None], object],
    skew: LlvmValue | None = None,
) -> None:
    """`body(index, mask)` for the vectors that cover range(count). The mask is None for whole ones.

    With a `skew`, which is less than `lanes` and than `count - lanes`, the first starts so many positions before 0.
    """
    start: Operand = 0
    whole = count & -lanes
    if skew is not None:
        with f.when(skew > 0):
            body(-skew, ~first_lanes(skew, lanes))
        start, whole = -skew & (lanes - 1), ((count + skew) & -lanes) - skew
    with f.range(start, whole, lanes) as index:
        body(index, None)
    with f.when(whole < count):
        body(whole, first_lanes(count - whole, lanes))


def copy(f: LlvmFunction, to: LlvmView, source: LlvmView) -> None:
    """Element by element, whatever the strides."""
    size = to.dtype.itemsize
    bits = Type("u", 8 * size)
    with each_index(f, to.shape) as indices:
        f.store(to.at(*indices), f.load(bits, source.at(*indices)))


def allocate(f: LlvmFunction, size: LlvmValue) -> LlvmValue:
    """Scratch memory, or null."""
    return f.call("malloc", PTR, size)


def free(f: LlvmFunction, pointer: LlvmValue) -> None:
    f.call("free", VOID, pointer)


@contextmanager
def scratch(f: LlvmFunction, size: LlvmValue) -> Iterator[LlvmValue]:
    """Memory for the block, on the stack if it is little. If there is none, the function returns True."""
    stack, heap = f.stack(_STACK_BYTES), f.variable(PTR, 0)
    with f.when(size > _STACK_BYTES):
        heap.set(allocate(f, size))
        with f.when(heap.get().eq(0), likely=False):
            f.ret(True)
    yield heap.get().eq(0).select(stack, heap.get())
    free(f, heap.get())


def ceiling(x: LlvmValue, divisor: Operand) -> LlvmValue:
    return (x + divisor - 1) // divisor
