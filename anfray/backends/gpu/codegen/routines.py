"""Routines as calls into cuda/routines.cuh, and when each is better left to a library."""

from __future__ import annotations

from collections.abc import Callable

from anfray.backends.gpu.codegen.scalars import COMBINERS, c_type, identity, literal
from anfray.backends.gpu.codegen.sizing import constant_product
from anfray.kernels.loop_ir import Const, Routine, Value, View

_SHORT = 512  # The longest run of elements for which quadratic work on the GPU beats a pause.


def extents_of(routine: Routine) -> tuple[Value, ...]:
    """Their product is about the routine's work."""
    if routine.name == "rows_product":
        return (*routine.views[1].shape, *routine.views[0].shape[1:])
    if routine.name != "matmul":
        return routine.views[1].shape
    out, a, _ = routine.views
    return (*out.shape, a.shape[-1])


def _is_thin(routine: Routine) -> bool:
    """A product with a vector. Memory sets its speed, so cuBLAS has nothing to add."""
    return routine.name == "matmul" and any(constant_product([dim]) == 1 for dim in routine.views[0].shape[-2:])


def _adds_integers(routine: Routine) -> bool:
    """Then the order does not matter."""
    dtype = routine.views[0].dtype
    return routine.combine == "add" and dtype.kind in "iu" and dtype.itemsize >= 4


def _neutral(routine: Routine) -> str | None:
    """The value that changes no other, if the terms may be regrouped. A product of floats could then overflow anew."""
    dtype, combine = routine.views[0].dtype, routine.combine
    if combine is None or combine == "sub" or (combine == "mul" and dtype.kind == "f"):
        return None
    return literal(dtype, -0.0) if combine == "add" and dtype.kind == "f" else identity(combine, dtype)


def needs_order(routine: Routine) -> bool:
    """For a scatter, the library only sorts the offsets, and the kernel does the rest."""
    return routine.name == "scatter" and not _adds_integers(routine)


def needs_library(routine: Routine, name: Callable[[Value], str]) -> str | None:
    """A CUDA condition, or None if it is certain not to."""
    first, second = routine.views[:2]
    if routine.name == "matmul" and first.dtype.kind in "fc" and not _is_thin(routine):
        *batch, m, n = first.shape
        batches = " * ".join(map(name, batch)) or "1"
        return f"product_is_large({batches}, {name(m)}, {name(n)}, {name(second.shape[-1])})"
    if routine.name not in ("sort", "argsort") and not needs_order(routine):
        return None
    run = second.shape if routine.name == "scatter" else second.shape[-1:]
    return f"{' * '.join(map(name, run)) or '1'} > {_SHORT}"


def render(routine: Routine) -> tuple[str, str, list[Value]]:
    """The parameters and body of a function that does the routine's work, and the arguments to call it with."""
    args: list[Value] = []
    # Where constants would save little, calls share one function.
    specialised = _is_thin(routine) or constant_product(extents_of(routine)) is not None

    def name(value: Value) -> str:
        if specialised and isinstance(value, Const) and value.value is not None:
            return str(value.value)
        args.append(value)
        return f"v{len(args) - 1}"

    def view(view: View) -> str:
        shape, strides = ", ".join(map(name, view.shape)), ", ".join(map(name, view.strides))
        return f"View<{len(view.shape)}>{{{name(view.pointer)}, {{{shape}}}, {{{strides}}}}}"

    views = ", ".join(map(view, routine.views))
    kind, axes = c_type(routine.views[-1].dtype), len(routine.views[-1].shape)
    combiner = COMBINERS[routine.combine] if routine.combine else "Last"
    neutral = _neutral(routine)
    in_order = f"{kind}, {combiner}, {'true' if neutral else 'false'}, {axes}"
    index_kinds = ", ".join(c_type(view.dtype) for view in routine.views[2:4])
    function = {
        "rows_product": f"rows_product<{kind}, {index_kinds}, {axes}>",
        "matmul": f"matmul<{kind}, {axes}>",
        "sort": f"sort_by_rank<{kind}, false, {axes}>",
        "argsort": f"sort_by_rank<{kind}, true, {axes}>",
        "argmax": f"arg_extreme<{kind}, Extreme<true>, {axes}>",
        "argmin": f"arg_extreme<{kind}, Extreme<false>, {axes}>",
        "scan": f"scan<{in_order}>",
        "nonzero": "nonzero",
        "scatter": f"scatter<{in_order}>" if needs_order(routine) else f"add_at<u{kind[1:]}, {axes}>",
    }.get(routine.name, routine.name)
    order = ["order"] * needs_order(routine)
    parameters = ["Crew crew", *(f"{c_type(arg.kind)} v{i}" for i, arg in enumerate(args))]
    parameters += ["char* order"] * len(order)
    given = ["crew", views, *order, *[neutral or f"{kind}{{}}"] * (routine.name == "scan" or needs_order(routine))]
    return ", ".join(parameters), f"    {function}({', '.join(given)});\n    return {{}};", args
