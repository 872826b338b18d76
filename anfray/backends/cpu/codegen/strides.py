"""Reads and writes a vector whose lanes lie a stride apart.

Lanes that are a constant few elements apart go by whole-vector moves and shuffles, which is several times faster than
a gather or a scatter. The gaps between them are then read, but never written.
"""

from __future__ import annotations

from collections.abc import Iterator

from anfray.backends.cpu import host
from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, I64, Type

_CLOSE = 4  # Elements.


def read(first: LlvmValue, stride: LlvmValue, type_: Type, mask: LlvmValue | None) -> LlvmValue:
    f = first.function
    if type_.lanes == 1 or stride.constant == type_.size:
        return f.load(type_, first, mask)
    if stride.constant is not None:
        step = _close_step(stride, type_) if mask is None else None
        return _load_close(first, type_, step) if step else _gather(first, stride, type_, mask)
    result = f.variable(type_)
    with f.when(stride.eq(type_.size)) as otherwise:
        result.set(f.load(type_, first, mask))
        otherwise()
        with f.when(stride.eq(0)) as strided:
            result.set(f.load(type_.scalar, first))
            strided()
            result.set(_gather(first, stride, type_, mask))
    return result.get()


def write(first: LlvmValue, stride: LlvmValue, value: LlvmValue, mask: LlvmValue | None) -> None:
    f, type_ = first.function, value.type
    step = _close_step(stride, type_) if mask is None else None
    if type_.lanes == 1 or stride.constant == type_.size:
        f.store(first, value, mask)
    elif step and (step == -1 or host.processor().fast_masked_stores):
        _store_close(first, value, step)
    elif stride.constant is not None:
        _scatter(first, stride, value, mask)
    else:
        with f.when(stride.eq(type_.size)) as otherwise:
            f.store(first, value, mask)
            otherwise()
            _scatter(first, stride, value, mask)


def read_pairs(first: LlvmValue, stride: LlvmValue, type_: Type, mask: LlvmValue | None) -> list[LlvmValue]:
    """The real parts and the imaginary parts of complex numbers."""
    f, lanes = first.function, type_.lanes
    if stride.constant == 2 * type_.size:
        both = f.load(type_.vector(2 * lanes), first, _doubled(mask))
    elif mask is not None:
        return [read(first + part * type_.size, stride, type_, mask) for part in range(2)]
    else:
        runs = [f.load(type_.vector(2), first + stride * lane) for lane in range(lanes)]
        while len(runs) > 1:
            runs = [x.shuffle(range(2 * x.type.lanes), y) for x, y in zip(runs[::2], runs[1::2], strict=True)]
        (both,) = runs
    return [both.shuffle(range(part, 2 * lanes, 2)) for part in range(2)]


def write_pairs(
    first: LlvmValue, stride: LlvmValue, real: LlvmValue, imaginary: LlvmValue, mask: LlvmValue | None
) -> None:
    f, lanes, size = first.function, real.type.lanes, real.type.size
    if stride.constant == 2 * size:
        order = [lane + part * lanes for lane in range(lanes) for part in range(2)]
        f.store(first, real.shuffle(order, imaginary), _doubled(mask))
    elif mask is not None:
        write(first, stride, real, mask)
        write(first + size, stride, imaginary, mask)
    else:
        for lane in range(lanes):
            f.store(first + stride * lane, real.shuffle([lane, lane + lanes], imaginary))


def _doubled(mask: LlvmValue | None) -> LlvmValue | None:
    return None if mask is None else mask.shuffle([lane // 2 for lane in range(2 * mask.type.lanes)])


# Where the processor lacks the instruction, LLVM spells out a test and a branch for every lane. A loop is better.
# The lanes that a mask has on come first.


def _goes_by_lanes(type_: Type) -> bool:
    """Before AVX-512, LLVM would compute a vector of addresses only to take it apart again."""
    return type_.kind != "b" and type_.lanes <= 16 and host.processor().vector_bytes < 64


def _gather(first: LlvmValue, stride: LlvmValue, type_: Type, mask: LlvmValue | None) -> LlvmValue:
    f, size = first.function, type_.size
    if mask is None and _goes_by_lanes(type_):
        result = f.const(type_, 0)
        for number in range(type_.lanes):
            result = result.with_lane(number, f.load(type_.scalar, first + stride * number))
        return result
    if mask is None or size >= max(4, host.processor().smallest_masked):
        return f.load(type_, first + f.lanes_of(I64, range(type_.lanes)) * stride, mask)
    lanes = f.stack(size * type_.lanes)
    f.store(lanes, f.const(type_, 0))
    with f.range(0, mask.count()) as lane:
        f.store(lanes + lane * size, f.load(type_.scalar, first + lane * stride))
    return f.load(type_, lanes)


def _scatter(first: LlvmValue, stride: LlvmValue, value: LlvmValue, mask: LlvmValue | None) -> None:
    f, type_ = first.function, value.type
    if mask is None and _goes_by_lanes(type_):
        for number in range(type_.lanes):
            f.store(first + stride * number, value.lane(number))
        return
    if mask is None:
        f.store(first + f.lanes_of(I64, range(type_.lanes)) * stride, value)
        return
    lanes = f.stack(type_.size * type_.lanes)
    f.store(lanes, value)
    with f.range(0, mask.count()) as lane:
        f.store(first + lane * stride, f.load(type_.scalar, lanes + lane * type_.size))


def _close_step(stride: LlvmValue, type_: Type) -> int | None:
    """The stride in elements, if that is a small constant."""
    step, rest = divmod(int(stride.constant or 0), type_.size)
    return step if 0 < abs(step) <= _CLOSE and not rest else None


def _windows(lanes: int, step: int) -> Iterator[tuple[int, dict[int, int]]]:
    """Vectors of adjacent elements that cover the lanes and go no further: where each starts, and its lanes' places."""
    lowest, highest = sorted((0, step * (lanes - 1)))
    for start in range(lowest, highest + 1, lanes):
        moved = min(start, highest + 1 - lanes)
        yield moved, {lane: lane * step - moved for lane in range(lanes) if start <= lane * step < start + lanes}


def _load_close(first: LlvmValue, type_: Type, step: int) -> LlvmValue:
    lanes, result = type_.lanes, first.function.const(type_, 0)
    for start, places in _windows(lanes, step):
        window = first.function.load(type_, first + start * type_.size)
        result = result.shuffle([lanes + places[lane] if lane in places else lane for lane in range(lanes)], window)
    return result


def _store_close(first: LlvmValue, value: LlvmValue, step: int) -> None:
    f, lanes = first.function, value.type.lanes
    for start, places in _windows(lanes, step):
        sources = {place: lane for lane, place in places.items()}
        mask = None if len(sources) == lanes else f.lanes_of(BOOL, [place in sources for place in range(lanes)])
        f.store(first + start * value.type.size, value.shuffle([sources.get(place, 0) for place in range(lanes)]), mask)
