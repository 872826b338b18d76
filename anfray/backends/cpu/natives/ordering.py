"""Steps that put the elements along an axis in order, or in part of it."""

from __future__ import annotations

import functools
import operator

from anfray.backends.cpu import numpy_api
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.routines import argsort, middles
from anfray.backends.cpu.routines.views import LlvmView
from anfray.ir.types import ArrayType
from anfray.kernels import OperationUse
from anfray.ops import searching

_CYCLES_PER_ELEMENT = 8


def _axis_last(view: LlvmView, axis: int) -> LlvmView:
    shape, strides = ((*each[:axis], *each[axis + 1 :], each[axis]) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _spend_on(s: NativeStep, view: LlvmView) -> None:
    s.spend(functools.reduce(operator.mul, view.shape) * _CYCLES_PER_ELEMENT)


def _numpy_can_argsort(use: OperationUse) -> bool:
    (array,) = use.args
    return isinstance(array, ArrayType) and numpy_api.has_sorter("argsort", array.dtype)


@native(searching.quick_argsort, when=_numpy_can_argsort)
def _quick_argsort(s: NativeStep, array: Parts, *, axis: int) -> list[Parts]:
    order = s.new_array(s.result_types[0], array.view.shape)
    _spend_on(s, array.view)
    out, values = (_axis_last(each.view, axis) for each in (order, array))
    s.fail_for_memory_if(argsort.emit(s.f, out, values, s.threads, stable=False))
    return [order]


@native(searching.middles)
def _middles(s: NativeStep, array: Parts) -> list[Parts]:
    pairs = s.new_array(s.result_types[0], [*array.view.shape[:-1], 2])
    _spend_on(s, array.view)
    s.fail_for_memory_if(middles.emit(s.f, pairs.view, array.view, s.threads))
    return [pairs]
