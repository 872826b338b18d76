"""What the front end leaves in a graph for `gradients.expand`. None of these reaches a device."""

from __future__ import annotations

from typing import Any, NoReturn

from anfray.ir.operation import Operation, Role, Signature, Takes, always
from anfray.ir.types import ArrayType, Numeric, ScalarType, TupleType, array_type
from anfray.ops.shapes import same_axes


def _cannot_run(*values: Any, **attrs: Any) -> NoReturn:
    raise RuntimeError("a gradient's marker was left in a program")


def fresh_like(type_: Numeric) -> Numeric:
    return array_type(type_.dtype, type_.shape, type_.order) if isinstance(type_, ArrayType) else type_


def adjoint_type(type_: Numeric) -> Numeric:
    """Adjoints never raise as Python's numbers do, and that of an array of no axes is a scalar."""
    return fresh_like(type_) if type_.ndim else ScalarType(type_.dtype)


def _derivative_type(result: Numeric, variable: Numeric) -> Numeric:
    return array_type(variable.dtype, (*result.shape, *variable.shape)) if result.ndim else fresh_like(variable)


# The argument itself, as something to differentiate with respect to.
variable = Operation(
    "variable", Signature(Takes.ANYTHING), lambda x: x, _cannot_run, role=Role.VIEW, axes=same_axes, saved_as=None
)

# gradient(result, *variables), for the code since the first variable, in the same graph. `level` counts the
# gradients that enclose that code, itself included. For a result that is a vector, it gives a row for each element.
gradient = Operation(
    "gradient",
    Signature(rest=Takes.ANYTHING, attributes="level"),
    lambda result, *variables, level: TupleType(tuple(_derivative_type(result, each) for each in variables)),
    _cannot_run,
    saved_as=None,
)

# A copy that passes no gradient at any level.
stop = Operation("stop_gradient", Signature(Takes.ANYTHING), fresh_like, _cannot_run, axes=same_axes, saved_as=None)

# custom(*outputs, *inputs, *adjoints of the inputs) gives copies of the outputs. The adjoints are the results of a call
# to the graph `rule`, which belongs in the backward pass of the gradient at `level`. Each of its parameters is named
# by the position of the output whose adjoint it takes. `began` is the first node id of the code that made the outputs.
# Further parameters, named by the positions after those, are not zero where each output has a say. `reach` tells which
# inputs an output depends on: "all", its "own" element, or None if that is not known.
custom = Operation(
    "custom_vjp",
    Signature(rest=Takes.ANYTHING, attributes="outputs inputs rule began level reach"),
    lambda *args, outputs, **attrs: TupleType(tuple(map(fresh_like, args[:outputs]))),
    _cannot_run,
    always,  # Or else it could be removed, and the call to the rule stay.
    saved_as=None,
)

ALL = (variable, gradient, stop, custom)
