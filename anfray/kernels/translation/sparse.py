"""Products of a matrix that is stored in rows: a nest over the rows that later work can join, or else a routine."""

from __future__ import annotations

from typing import Any

import numpy as np

from anfray.ir.types import ArrayType, Shape
from anfray.kernels import arrays, loop_ir
from anfray.kernels.arrays import Array, Element, Formula, Point
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import BOOL, INT64
from anfray.kernels.folding import break_if, fold
from anfray.kernels.loop_ir import Value
from anfray.kernels.translation.indexing import filled, refuse_negative
from anfray.kernels.translation.lowerings import OperationUse, lowers
from anfray.kernels.translation.maps import apply_form, new_array
from anfray.kernels.translation.reductions import primitive, reduce_whole, routine
from anfray.ops import sparse
from anfray.ops.elementwise import UFUNCS
from anfray.ops.scalar import UINT64, Message
from anfray.vm.sunk import Step


def _is_rows_by_vector(use: OperationUse) -> bool:
    return use.attrs["axis"] == 0 and isinstance(use.result, ArrayType) and use.result.ndim == 1


@lowers(sparse.product, when=_is_rows_by_vector, needs=loop_ir.FOLD)
def lower_product(b: LoopBuilder, step: Step, *operands: Any, shape: Shape, axis: int) -> Array:
    """Each index is tested as it is read. A bad one raises after the nest, and any work that has joined it."""
    data, indices, indptr, x = (arrays.stored(b, operand) for operand in operands[:4])
    (rows,), (count,), (columns,) = filled(b, shape, operands[4:]), indices.shape, x.shape
    _check_lengths(b, data, indices, indptr, rows)
    checks = []

    def require(holds: Value, message: str, *details: Value) -> None:
        failed, *found = break_if(b, b.not_(holds), *details)
        checks.append(loop_ir.Check(failed, Message(ValueError, message), (columns, *found), b.location, may_wait=True))

    def check_row(start: Value, stop: Value) -> None:
        require(b.all(_unsigned(b, "le", start, stop), _unsigned(b, "le", stop, count)), sparse.WRONG_INDPTR)

    def term(entry: Value) -> Element:
        column = _index_at(b, indices, entry)
        require(_unsigned(b, "lt", column, columns), sparse.WRONG_INDEX.format("{}", "columns", "{}"), column)
        return apply_form(b, UFUNCS[np.multiply].scalar, _element_at(b, data, entry), _element_at(b, x, column))

    result = new_array(b, step, (b.facts.resolve(rows),))
    with arrays.nest_over(b, result.shape, (0,)) as point:
        total = fold(b, primitive("add", x.dtype), lambda row: _index_at(b, indptr, row), check_row, term, trips=count)
        arrays.write(b, result, point, total)
    b.statements += checks
    return result


@lowers(sparse.product, when=lambda use: use.attrs["axis"] == 0, needs="rows_product")
def lower_product_by_routine(b: LoopBuilder, step: Step, *operands: Any, shape: Shape, axis: int) -> Array:
    data, indices, indptr, x = (arrays.stored(b, operand) for operand in operands[:4])
    (rows,) = filled(b, shape, operands[4:])
    _check_lengths(b, data, indices, indptr, rows)
    _check_pattern(b, indices, indptr, rows, x.shape[0])
    result = new_array(b, step, (b.facts.resolve(rows), *x.shape[1:]))
    routine(b, "rows_product", result, data, indices, indptr, x)
    return result


def _check_pattern(b: LoopBuilder, indices: Array, indptr: Array, rows: Value, columns: Value) -> None:
    (count,), used = indices.shape, _index_at(b, indptr, rows)

    def falls(at: Point) -> Element:
        row = arrays.position(b, rows, at[0])
        return (b.lt(_index_at(b, indptr, b.add(row, 1)), _index_at(b, indptr, row)),)

    def column(at: Point) -> Element:
        is_used = b.lt(arrays.position(b, count, at[0]), used)
        index = b.compute("cast", *arrays.read(b, indices, at), kind=INT64)
        return (b.compute("cast", b.select(is_used, index, b.zero), kind=UINT64),)

    (has_fallen,) = reduce_whole(b, Formula(BOOL, (rows,), falls, 1), "logical_or")
    b.refuse(b.any(has_fallen, b.lt(count, used)), ValueError, sparse.WRONG_INDPTR)
    furthest = b.compute("cast", *reduce_whole(b, Formula(UINT64, (count,), column, 1), "maximum"), kind=INT64)
    is_outside = b.all(b.ne(used, 0), _unsigned(b, "le", columns, furthest))
    b.refuse(is_outside, ValueError, sparse.WRONG_INDEX.format("{}", "columns", "{}"), columns, furthest)


def _check_lengths(b: LoopBuilder, data: Array, indices: Array, indptr: Array, rows: Value) -> None:
    (values,), (count,), (bounds,) = data.shape, indices.shape, indptr.shape
    refuse_negative(b, (rows,), sparse.NEGATIVE_DIMENSION)
    b.refuse(b.ne(values, count), ValueError, sparse.WRONG_DATA_LENGTH, values, count)
    b.refuse(b.ne(b.sub(bounds, 1), rows), ValueError, sparse.WRONG_INDPTR_LENGTH, bounds, b.add(rows, 1))
    b.refuse(b.ne(_index_at(b, indptr, b.zero), 0), ValueError, sparse.WRONG_INDPTR)


def _element_at(b: LoopBuilder, vector: Array, index: Value) -> Element:
    return arrays.read_at_offset(b, vector, b.mul(index, vector.strides[0]))


def _index_at(b: LoopBuilder, vector: Array, index: Value) -> Value:
    return b.compute("cast", *_element_at(b, vector, index), kind=INT64)


def _unsigned(b: LoopBuilder, comparison: str, x: Value, y: Value) -> Value:
    """A negative number counts as huge, so one comparison tests both ends of a range."""
    return b.compute(comparison, *(b.compute("cast", each, kind=UINT64) for each in (x, y)))
