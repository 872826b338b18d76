"""Numbers and arrays."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.reconstruct import Reconstruction
from anfray.boundary.schema import Form, of_any_size
from anfray.boundary.structure import UNBOUND, fingerprint, is_sparse_class
from anfray.frontend.builder import Builder
from anfray.frontend.flow.control import branch, each, without_unions
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import indexing, numeric
from anfray.frontend.library.numeric import apply_ufunc, convert
from anfray.frontend.library.probes import require_as_tested
from anfray.frontend.library.python import complex_arithmetic
from anfray.frontend.library.registry import ATTRIBUTES, Rule
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.values import either
from anfray.frontend.values.base import Kind, Operand, Plain, Precedence, RunTime, Value, kind_of_class
from anfray.frontend.values.operators import BY_SYMBOL, Operator, fail_unsupported, is_huge, operate
from anfray.frontend.values.protocols import get_attribute, get_item, set_item, truth
from anfray.frontend.values.queries import (
    is_array,
    is_instance,
    is_known,
    is_numeric,
    is_plain_data,
    is_scalar,
    refuse_foreign,
)
from anfray.frontend.values.types import array_type_of, class_of, dtype_of, flavor, ndim, scalar_type, type_of
from anfray.ir.operation import Operation
from anfray.ir.terms import Int, Term
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, SCALAR_TYPES, Flavor, ScalarType
from anfray.ops import installed, linalg, python

_BITWISE = ("&", "|", "^")
_DIVISIONS = ("/", "//", "%")
_PYTHON_TYPES = (BOOL, INT, FLOAT, COMPLEX)


class _Numeric(Kind):
    precedence = Precedence.NUMBER

    @property
    def rules_class(self) -> Any:
        return np.ndarray

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        return super().method_rule(name)[0], "ndarray"

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        numbers = list(filter(is_numeric, operands))
        if all(flavor(x) is Flavor.PYTHON for x in numbers):
            return _on_python(b, op, numbers) if len(numbers) == len(operands) else NotImplemented
        try:
            return without_unions(b, operands, lambda: _on_numpy(b, op, operands))
        except NoRule:
            if any(map(is_array, operands)) and op.is_equality:
                raise Refusal("an array is compared with something that is no number", "use `is None`") from None
            for operand in operands:
                is_opaque = is_instance(operand) or (is_known(operand) and not is_plain_data(operand))
                refuse_foreign(operand, "array", "array_ufunc", "getitem" if is_opaque else "array")
        return NotImplemented


class _Scalar(_Numeric):
    def attribute(self, b: Builder, name: str) -> Value:
        if either.is_either(self.value):
            return get_attribute(b, either.apart(b, self.value), name)
        return super().attribute(b, name)

    def method_rule(self, name: str) -> tuple[Rule | None, str]:
        if name == "bit_length" and type_of(self.value) == INT:
            return (lambda b, x, /: b.compute(python.bit_length, x)), "int"
        return super().method_rule(name)

    def get_item(self, b: Builder, index: Value) -> Value:
        if either.is_either(self.value):
            return get_item(b, either.apart(b, self.value), index)
        if issubclass(self.python_class, np.generic):
            return indexing.read(b, b.full(self.value, ()), index)
        return super().get_item(b, index)

    def truth(self, b: Builder) -> Int:
        return cast(Int, convert(b, self.value, BOOL))

    def merge_key(self, is_apart: bool) -> Hashable:
        if numeric.is_wide_int(self.value):  # It stays a constant, as a GPU could not hold it.
            return fingerprint(self.value)
        return scalar_type(self.value) if is_apart else dtype_of(self.value).name

    def item_form(self, b: Builder) -> Form:
        return scalar_type(self.value)


@kind_of_class(*SCALAR_TYPES)
class KnownNumber(_Scalar, Plain):
    pass


@kind_of_class(*SCALAR_TYPES)
class ScalarValue(_Scalar, Term, RunTime):
    def describe(self, to: Reconstructor) -> Reconstruction:
        is_shown = to.is_for_python and either.is_either(self)
        return to.describe(either.apart(to.builder, self)) if is_shown else super().describe(to)

    def in_draft(self, b: Builder) -> Value:
        given = b.memo.scalar_inputs.get(self.node)
        return given.value if given and given.place in b.guesses.constant_inputs else self


@kind_of_class(np.ndarray)
class ArrayValue(_Numeric, Term, RunTime):
    def attribute(self, b: Builder, name: str) -> Value:
        if name in ("flush", "filename", "offset", "mode", "_mmap"):
            b.maps.note_shown([self.node], b.location)
        if (np.ndarray, name) in ATTRIBUTES:
            require_as_tested(f"ndarray.{name}")
        return super().attribute(b, name)

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        if name in ("real", "imag") and self.dtype.kind == "c" and value is not UNBOUND:
            set_item(b, self.attribute(b, name), ..., value)
        else:
            super().set_attribute(b, name, value)

    def get_item(self, b: Builder, index: Value) -> Value:
        require_as_tested("operator.getitem")
        return indexing.read(b, self, index)

    def set_item(self, b: Builder, index: Value, value: Value) -> None:
        require_as_tested("operator.setitem")
        indexing.write(b, self, index, value)

    def contains(self, b: Builder, item: Value) -> Value:
        return truth(b, b.call(np.any, operate(b, "==", self, item)))

    def open(self, b: Builder) -> Value:
        if self.ndim == 0:
            b.fail(TypeError("iteration over a 0-d array"))
        return self

    def length(self, b: Builder) -> Int:
        return self.dim(0)

    def element(self, b: Builder, position: Int) -> Value:
        with b.placed(None):
            return self[position]

    def truth(self, b: Builder) -> Int:
        message = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"

        def of_its_element() -> Value:
            b.check(self.size == 1, ValueError, message, self.size)
            return numeric.convert(b, numeric.only_element(b, self), BOOL)

        is_false = installed.empty_arrays_are_false() and self.size == 0
        return cast(Int, branch(b, is_false, lambda: False, of_its_element))

    def operate_in_place(self, b: Builder, op: Operator, operand: Value) -> Value:
        if is_sparse_class(class_of(operand)):  # NumPy then writes the array for some operators, and defers for others.
            raise Refusal(f"{op.symbol}= with a sparse matrix is not supported", f"write x = x {op.symbol} matrix")
        numeric.check_writable(b, self)
        return each(b, [operate(b, op, self, operand)], lambda x: numeric.write_result(b, op.ufunc.__name__, self, x))

    def merge_key(self, is_apart: bool) -> Hashable:
        type_ = array_type_of(self)
        return type_.dtype.name, type_.order, type_.repeated, is_apart and type_.writable

    def item_form(self, b: Builder) -> Form:
        b.guesses.need_writability(array_type_of(self))
        return of_any_size(array_type_of(self))


def _on_python(b: Builder, op: Operator, operands: Sequence[Operand]) -> Value:
    types = [scalar_type(x) for x in operands]
    b.evaluate(op.function, *(type_.cls(1) for type_ in types))
    common = max(types, key=_PYTHON_TYPES.index)
    if common == BOOL and op.symbol not in _BITWISE:
        common = INT
    if op.is_comparison and set(types) == {INT, FLOAT}:
        # The comparison is exact, so an int is converted only if no rounding can come of it.
        exact = [convert(b, x, FLOAT) if _is_exactly_a_float(x) else x for x in operands]
        assert op.on_python is not None
        return b.compute(op.on_python, *exact)
    if common == COMPLEX and len(operands) == 2 and not op.is_comparison and installed.complex_arithmetic_is_c99():
        return _as_in_c99(b, op, *operands)
    x, *others = (convert(b, operand, common) for operand in operands)
    if op.on_python is None or _is_neutral(op, common, others):
        return x
    if op.symbol == "**" and common == INT:

        def as_floats() -> Value:
            return b.compute(python.power, convert(b, x, FLOAT), convert(b, others[0], FLOAT))

        return branch(
            b, b.compute(python.lt, others[0], 0), as_floats, lambda: _unless_huge(b, python.power, x, *others)
        )
    return _unless_huge(b, op.on_python, x, *others)


def _is_exactly_a_float(value: Value) -> bool:
    return type(value) is int and value.bit_length() < 1024 and float(value) == value


def _unless_huge(b: Builder, op: Operation, *operands: Value) -> Value:
    """`b.compute`, but it leaves to the run time what would take long to fold, on a path that may never run."""
    if op in (python.power, python.lshift) and is_huge(operands):
        return b.term(b.apply(op, list(map(b.node, operands)), INT, {}))
    return b.compute(op, *operands)


def _as_in_c99(b: Builder, op: Operator, x: Operand, y: Operand) -> Value:
    if op.symbol != "**" and scalar_type(x) != scalar_type(y):
        operands = (each if scalar_type(each) == COMPLEX else convert(b, each, FLOAT) for each in (x, y))
        return b.call(complex_arithmetic.with_a_real, op.symbol, *operands)
    assert op.on_python is not None
    x, y = convert(b, x, COMPLEX), convert(b, y, COMPLEX)
    result, recovery = b.compute(op.on_python, x, y), complex_arithmetic.RECOVERIES.get(op.symbol)
    return result if recovery is None else b.call(recovery, result, x, y)


def _is_neutral(op: Operator, common: ScalarType, others: Sequence[Value]) -> bool:
    neutral = {"+": 0, "-": 0, "*": 1, "//": 1}
    return common == INT and op.symbol in neutral and type(others[0]) is int and others[0] == neutral[op.symbol]


def _on_numpy(b: Builder, op: Operator, operands: Sequence[Any]) -> Value:
    require_as_tested(f"operator.{op.function.__name__}")
    if op.symbol == "@":
        return matmul(b, *operands)
    scalars = all(map(is_scalar, operands))
    if scalars and any(either.is_either(x) and dtype_of(x).kind == "c" for x in operands):
        return operate(b, op, *(either.apart(b, x) for x in operands))
    if scalars and all(flavor(x) is not Flavor.NUMPY for x in operands):
        return _on_either(b, op, operands)
    is_order = op.is_comparison and not op.is_equality  # Python's complex numbers have none, and leave it to NumPy.
    if scalars and type_of(operands[0]) == COMPLEX and dtype_of(operands[-1]) == numeric.FLOAT64 and not is_order:
        return _on_python(b, op, [operands[0], convert(b, operands[1], FLOAT)])  # np.float64 is a float.
    if op.symbol == "**" and is_array(operands[0]) and is_numeric(operands[1]) and ndim(operands[1]) == 0:
        return _array_power(b, operands[0], numeric.unwrap(b, operands[1]))
    return apply_ufunc(b, op.ufunc, *operands)


def _on_either(b: Builder, op: Operator, operands: Sequence[Any]) -> Value:
    """Python's operator applies if each operand turns out to be Python's, and NumPy's otherwise."""
    flags = [flag for flag, _ in map(either.sides, operands) if flag is not True]
    with b.placed(None):
        are_pythons = functools.reduce(functools.partial(b.compute, python.and_), flags)

    def on(wanted: Flavor) -> list[Any]:
        return [either.with_flavor(b, x, wanted) for x in operands]

    def on_python() -> Value:
        return _on_python(b, op, on(Flavor.PYTHON))

    if not isinstance(are_pythons, Term) or not _is_alike_in_both(op, operands):
        return branch(b, are_pythons, on_python, lambda: _on_numpy(b, op, on(Flavor.NUMPY)))
    if op.symbol in _DIVISIONS:
        with b.placed(None):
            is_zero = b.compute(python.not_, truth(b, operands[1]))
            fails = is_zero is not False and b.compute(python.and_, are_pythons, is_zero)
            b.check(b.compute(python.not_, fails), ZeroDivisionError, "division by zero")
        result = apply_ufunc(b, op.ufunc, *(numeric.to_dtype(b, x, numeric.FLOAT64) for x in operands))
    else:
        result = on_python()
    # A node of its own, since the same result may come of other operands, with another flag.
    type_ = ScalarType(dtype_of(result), Flavor.EITHER)
    return either.from_sides(b, are_pythons, b.term(b.add([python.convert, b.node(result)], type_, {"to": type_})))


def _is_alike_in_both(op: Operator, operands: Sequence[Value]) -> bool:
    """But for a division by zero."""
    kinds = {dtype_of(x).kind for x in operands}
    if op.is_comparison:  # Only Python compares an int with a float exactly.
        is_exact = any(map(_is_exactly_a_float, operands))
        return "c" not in kinds and (kinds != {"i", "f"} or is_exact)
    if kinds == {"b"}:
        return op.symbol in _BITWISE
    return "f" in kinds and "c" not in kinds and op.symbol != "**"


def _array_power(b: Builder, base: Term, exponent: Operand) -> Value:
    """NumPy takes shortcuts for a few exponents, and they show in the result."""
    shortcuts = installed.power_shortcuts(base.dtype, scalar_type(exponent).cls)
    if b.gradients and isinstance(exponent, Term) and exponent.dtype.kind == "f":  # They would hide it from a gradient.
        promoted = numeric.result_dtype(b, base, exponent)
        shortcuts = tuple(each._replace(ufunc=np.power) for each in shortcuts if each.dtype != promoted)

    def first_of(remaining: Sequence[installed.Shortcut]) -> Value:
        if not remaining:
            return apply_ufunc(b, np.power, base, exponent)
        (number, ufunc, dtype), *rest = remaining
        operands = (base, exponent)[: ufunc.nin]
        is_this = truth(b, operate(b, "==", exponent, scalar_type(exponent).cls(number)))
        return branch(b, is_this, lambda: apply_ufunc(b, ufunc, *operands, dtype=dtype), lambda: first_of(rest))

    return first_of(shortcuts)


def matmul(b: Builder, x: Value, y: Value) -> Term:
    if is_scalar(x) and is_scalar(y):
        fail_unsupported(b, BY_SYMBOL["@"], (x, y))
    x, y = numeric.as_operand(b, x), numeric.as_operand(b, y)
    if is_scalar(x) or is_scalar(y):
        b.fail(ValueError("matmul: Input operand does not have enough dimensions"))
    dtype = numeric.result_dtype(b, x, y)
    return b.emit(linalg.matmul, numeric.to_dtype(b, x, dtype), numeric.to_dtype(b, y, dtype))
