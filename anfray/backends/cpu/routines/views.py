"""Strided arrays as generated code sees them, and the loops that walk them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from anfray.backends.cpu import host
from anfray.backends.cpu.emitter import BOOL, I32, I64, PTR, VOID, Function, Operand, Type, Value, type_of
from anfray.ir.types import DType


class View(NamedTuple):
    pointer: Value
    dtype: DType
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]  # In bytes.

    @property
    def element(self) -> Type:
        return type_of(self.dtype)

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.pointer, *self.shape, *self.strides)

    @property
    def transposed(self) -> View:
        return View(self.pointer, self.dtype, self.shape[::-1], self.strides[::-1])

    def at(self, *indices: Value) -> Value:
        """The address of an element, or of the first one that has these leading indices."""
        pointer = self.pointer
        for index, stride in zip(indices, self.strides, strict=False):
            pointer += index * stride
        return pointer

    def row(self, *indices: Value) -> View:
        return View(self.at(*indices), self.dtype, self.shape[len(indices) :], self.strides[len(indices) :])

    def part(self, axis: int, start: Value, most: Operand) -> View:
        """At most so many positions of one axis."""
        length = self.pointer.function.intrinsic("smin", self.shape[axis] - start, most)
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(pointer=self.pointer + start * self.strides[axis], shape=shape)

    def is_unit(self, axis: int) -> Value:
        """Whether neighbours along the axis are adjacent."""
        return self.strides[axis].eq(self.dtype.itemsize) | (self.shape[axis] <= 1)

    def with_values(self, values: Iterator[Value]) -> View:
        """A view of the same dtype and rank, made of the next `values`."""
        pointer, shape = next(values), tuple(next(values) for _ in self.shape)
        return View(pointer, self.dtype, shape, tuple(next(values) for _ in self.strides))


Argument = View | Value


def dense(pointer: Value, dtype: DType, *shape: Value) -> View:
    strides = [pointer.function.const(I64, dtype.itemsize)]
    for length in shape[:0:-1]:
        strides.insert(0, strides[0] * length)
    return View(pointer, dtype, shape, tuple(strides))


def flatten(args: Sequence[Argument]) -> list[Value]:
    return [value for arg in args for value in (arg.values if isinstance(arg, View) else [arg])]


def regroup(models: Sequence[Argument], values: Sequence[Value]) -> list[Argument]:
    """The inverse of `flatten`."""
    remaining = iter(values)
    return [model.with_values(remaining) if isinstance(model, View) else next(remaining) for model in models]


def call_core(f: Function, name: str, result: Type, build: Callable[..., object], *args: Argument) -> Value:
    """Call `build(function, *args)` as a function that is compiled once per machine for these dtypes."""
    symbol, values = _mangle(name, args), flatten(args)
    f.module.separate(symbol, result, [value.type for value in values], lambda g, *xs: build(g, *regroup(args, xs)))
    return f.call(symbol, result, *values)


def call_helper(f: Function, result: Type, build: Callable[..., object], *args: Argument) -> Value:
    """Like `call_core`, for a function that is private to the caller's module."""
    values = flatten(args)
    types = [value.type for value in values]
    helper = f.module.shared(_mangle(build.__name__, args), result, types, lambda g, *xs: build(g, *regroup(args, xs)))
    return f.call(helper, result, *values)


def _mangle(name: str, args: Sequence[Argument]) -> str:
    return ".".join(["anfray", name, *(arg.dtype.name for arg in args if isinstance(arg, View))])


@contextmanager
def each_index(f: Function, shape: Sequence[Value]) -> Iterator[list[Value]]:
    """Loops in C order."""
    with ExitStack() as loops:
        yield [f.const(I64, 0) if size.constant == 1 else loops.enter_context(f.range(0, size)) for size in shape]


def each_batch(f: Function, batch: Sequence[Value], views: Sequence[View], body: Callable[..., Value]) -> Value:
    """Run `body` on the views' rows at each index of their leading axes. Returns whether any ran out of memory."""
    failed = f.variable(BOOL, False)
    with each_index(f, batch) as indices:
        failed.set(body(*(view.row(*indices) for view in views)) | failed.get())
    return failed.get()


def vector_of(element: Type, most_lanes: int = 64) -> Type:
    """As many as fill a register."""
    return element.vector(min(most_lanes, host.processor().vector_bytes // element.size))


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask. The count fits in 32 bits."""
    return count.function.lanes_of(I32, range(lanes)) < count.to(I32)


def each_vector(
    f: Function, count: Value, lanes: int, body: Callable[[Value, Value | None], object], skew: Value | None = None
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


def copy(f: Function, to: View, source: View) -> None:
    """Element by element, whatever the strides."""
    size = to.dtype.itemsize
    bits = Type("u", 8 * size)
    with each_index(f, to.shape) as indices:
        f.store(to.at(*indices), f.load(bits, source.at(*indices)))


def allocate(f: Function, size: Value) -> Value:
    """Scratch memory, or null."""
    return f.call("malloc", PTR, size)


def free(f: Function, pointer: Value) -> None:
    f.call("free", VOID, pointer)


def ceiling(x: Value, divisor: Operand) -> Value:
    return (x + divisor - 1) // divisor


def combined(combine: str, x: Value, y: Value) -> Value:
    """As NumPy's add, multiply, minimum, maximum, bitwise_and and bitwise_or."""
    if x.type.kind == "b":
        combine = "or" if combine in ("add", "max", "or") else "and"
    if combine in ("min", "max"):
        keep = x < y if combine == "min" else x > y
        return (keep | x.ne(x) if x.type.kind == "f" else keep).select(x, y)
    return {"add": x.__add__, "mul": x.__mul__, "and": x.__and__, "or": x.__or__}[combine](y)
