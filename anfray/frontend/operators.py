"""Python's operators and truth tests, on any values."""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from anfray.api.errors import Refusal
from anfray.frontend import numeric
from anfray.frontend.attributes import (
    class_attribute,
    get_attribute,
    is_generated,
    is_instance,
    is_plain_data,
    special_method,
)
from anfray.frontend.builder import Builder
from anfray.frontend.control import branch, each, without_unions
from anfray.frontend.hints import NoRule
from anfray.frontend.library import call_python
from anfray.frontend.numeric import BOOL_DTYPE, apply_ufunc, convert, dtype_of, flavor, items_of
from anfray.frontend.probe import call_on_object, is_of_a_library
from anfray.frontend.text import text
from anfray.frontend.values import (
    MISSING,
    DictView,
    Ref,
    Struct,
    Union,
    Value,
    class_name,
    class_of,
    fingerprint,
    is_array,
    is_known,
    is_library_object,
    is_numeric,
    is_runtime_list,
    is_scalar,
    is_tuple,
    scalar_type,
    type_of,
)
from anfray.ir.nodes import Apply, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.types import BOOL, COMPLEX, FLOAT, INT, Flavor, ScalarType
from anfray.ops import linalg, python, views


@dataclass(frozen=True)
class Operator:
    symbol: str
    function: Callable[..., Any]
    on_python: Operation | None
    ufunc: np.ufunc

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator("+", operator.add, python.add, np.add),
    ast.Sub: Operator("-", operator.sub, python.sub, np.subtract),
    ast.Mult: Operator("*", operator.mul, python.mul, np.multiply),
    ast.Div: Operator("/", operator.truediv, python.truediv, np.divide),
    ast.FloorDiv: Operator("//", operator.floordiv, python.floordiv, np.floor_divide),
    ast.Mod: Operator("%", operator.mod, python.mod, np.remainder),
    ast.Pow: Operator("**", operator.pow, python.power, np.power),
    ast.LShift: Operator("<<", operator.lshift, python.lshift, np.left_shift),
    ast.RShift: Operator(">>", operator.rshift, python.rshift, np.right_shift),
    ast.BitAnd: Operator("&", operator.and_, python.and_, np.bitwise_and),
    ast.BitOr: Operator("|", operator.or_, python.or_, np.bitwise_or),
    ast.BitXor: Operator("^", operator.xor, python.xor, np.bitwise_xor),
    ast.MatMult: Operator("@", operator.matmul, None, np.matmul),
    ast.Eq: Operator("==", operator.eq, python.eq, np.equal),
    ast.NotEq: Operator("!=", operator.ne, python.ne, np.not_equal),
    ast.Lt: Operator("<", operator.lt, python.lt, np.less),
    ast.LtE: Operator("<=", operator.le, python.le, np.less_equal),
    ast.Gt: Operator(">", operator.gt, python.gt, np.greater),
    ast.GtE: Operator(">=", operator.ge, python.ge, np.greater_equal),
    ast.USub: Operator("unary -", operator.neg, python.neg, np.negative),
    ast.UAdd: Operator("unary +", operator.pos, None, np.positive),
    ast.Invert: Operator("~", operator.invert, python.invert, np.invert),
}
ABS = Operator("abs()", operator.abs, python.absolute, np.absolute)
BY_SYMBOL = {op.symbol: op for op in OPERATORS.values()}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "gt", "<=": "ge", ">": "lt", ">=": "le"}  # With their reflections.
_BITWISE = ("&", "|", "^")
_PYTHON_TYPES = (BOOL, INT, FLOAT, COMPLEX)


def operate(b: Builder, op: Operator | str, *operands: Value) -> Value:
    chosen = BY_SYMBOL[op] if isinstance(op, str) else op
    return each(b, operands, lambda *values: _operate(b, chosen, values))


def _operate(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    numeric.refuse_unsupported(*operands)
    has_enum = any(isinstance(x, Enum) for x in operands)
    if has_enum and (result := _by_special_method(b, op, operands)) is not NotImplemented:
        return result
    if is_plain_data(tuple(operands)) and not _is_huge(op, operands):
        return b.evaluate(op.function, *operands)
    if all(is_scalar(x) and flavor(x) is Flavor.PYTHON for x in operands):
        return _on_python(b, op, operands)
    if any(isinstance(x, IntEnum) for x in operands) and all(isinstance(x, IntEnum) or is_numeric(x) for x in operands):
        # To NumPy, only Python's own int is weak.
        weak = op.symbol in _COMPARISONS or all(flavor(x) is Flavor.PYTHON for x in filter(is_numeric, operands))
        return operate(b, op, *((int if weak else np.int64)(x) if isinstance(x, IntEnum) else x for x in operands))
    if not has_enum and (result := _by_special_method(b, op, operands)) is not NotImplemented:
        return result
    if (result := _on_containers(b, op, operands)) is not NotImplemented:
        return result
    if any(map(is_of_a_library, operands)):
        return call_on_object(b, op.function, *operands)
    if any(isinstance(x, Number) and not is_numeric(x) for x in operands):
        raise Refusal(
            f"{op.symbol} on {' and '.join(map(class_name, operands))} is not supported", "use int() or float()"
        )
    if any(map(is_numeric, operands)) and not all(flavor(x) is Flavor.PYTHON for x in filter(is_numeric, operands)):
        try:
            return without_unions(b, operands, lambda: _on_numpy(b, op, operands))
        except NoRule:
            if any(map(is_array, operands)) and op.symbol in ("==", "!="):
                raise Refusal("an array is compared with something that is no number", "use `is None`") from None
            for operand in operands:
                numeric.refuse_foreign(operand, "array", "array_ufunc", "getitem" if is_instance(operand) else "array")
    if op.symbol in ("==", "!="):
        if class_of(operands[0]) is class_of(operands[1]) and not is_instance(operands[0]) and not is_known(operands):
            raise Refusal(f"comparing two {class_name(operands[0])} values is not supported", "compare their parts")
        if not all(is_plain_data(x) or not is_known(x) or callable(x) for x in operands):
            raise Refusal(f"comparing a {class_name(operands[0])} is not supported", "compare it outside")
        return identical(b, *operands) is (op.symbol == "==")
    if class_of(operands[0]) in (str, dict) or any(map(_has_unknown_operators, operands)):
        names = " and ".join(map(class_name, operands))
        raise Refusal(f"{op.symbol} on {names} is not supported", "use numbers or arrays")
    _fail_unsupported(b, op, operands)


def _has_unknown_operators(value: Value) -> bool:
    return (is_known(value) and not is_plain_data(value)) or class_of(value) is DictView


def _fail_unsupported(b: Builder, op: Operator, operands: Sequence[Value]) -> Any:
    names = " and ".join(f"'{class_name(x)}'" for x in operands)
    b.fail(TypeError(f"unsupported operand type(s) for {op.symbol}: {names}"))


def _is_huge(op: Operator, operands: Sequence[Value]) -> bool:
    """Whether folding would take Python too long."""
    return op.symbol in ("**", "<<") and all(type(x) is int for x in operands) and operands[1] > 4096


def _on_python(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    types = [scalar_type(x) for x in operands]
    b.evaluate(op.function, *(type_.cls(1) for type_ in types))
    common = max(types, key=_PYTHON_TYPES.index)
    if common == BOOL and op.symbol not in _BITWISE:
        common = INT
    if op.symbol in _COMPARISONS and common == INT and any(map(_is_beyond_64_bits, operands)):
        return op.function(*(x if _is_beyond_64_bits(x) else 0 for x in operands))
    if op.symbol in _COMPARISONS and set(types) == {INT, FLOAT}:
        # The comparison is exact, so an int is converted only if no rounding can come of it.
        exact = [convert(b, x, FLOAT) if type(x) is int and b.evaluate(float, x) == x else x for x in operands]
        assert op.on_python is not None
        return b.emit(op.on_python, *exact)
    x, *others = (convert(b, operand, common) for operand in operands)
    if op.on_python is None or _is_neutral(op, common, others):
        return x
    if op.symbol == "**" and common == INT:
        return branch(
            b,
            b.emit(python.lt, others[0], 0),
            lambda: b.emit(python.power, convert(b, x, FLOAT), convert(b, others[0], FLOAT)),
            lambda: b.emit(python.power, x, others[0]),
        )
    return b.emit(op.on_python, x, *others)


def _is_beyond_64_bits(value: Value) -> bool:
    return type(value) is int and not python.INT_MIN <= value <= python.INT_MAX


def _is_neutral(op: Operator, common: ScalarType, others: Sequence[Value]) -> bool:
    neutral = {"+": 0, "-": 0, "*": 1, "//": 1}
    return common == INT and op.symbol in neutral and type(others[0]) is int and others[0] == neutral[op.symbol]


def _on_numpy(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    if op.symbol == "@":
        return matmul(b, *operands)
    scalars = all(map(is_scalar, operands))
    either = scalars and all(flavor(x) is not Flavor.NUMPY for x in operands)
    if either and not _same_in_both_flavors(op, operands):
        b.keep_apart()
    if scalars and type_of(operands[0]) == COMPLEX and dtype_of(operands[-1]) == numeric.FLOAT64:
        return _on_python(b, op, [operands[0], convert(b, operands[1], FLOAT)])  # np.float64 is a float.
    if op.symbol == "**" and is_array(operands[0]) and type_of(operands[1]) in (INT, FLOAT):
        return _array_power(b, *operands)
    return apply_ufunc(b, op.ufunc, *operands, either=either)


def _same_in_both_flavors(op: Operator, operands: Sequence[Value]) -> bool:
    kinds = {dtype_of(x).kind for x in operands}
    if kinds == {"b"}:
        return op.symbol in _BITWISE or op.symbol in _COMPARISONS
    if op.symbol == "**" and kinds <= {"b", "i"}:
        return type(operands[1]) is int and operands[1] >= 0
    return "c" not in kinds


def _array_power(b: Builder, base: Value, exponent: Value) -> Value:
    """NumPy takes shortcuts for a few Python exponents, and they show in the result."""
    shortcuts: list[tuple[Any, np.ufunc]] = []
    inexact = dtype_of(base).kind in "fc"
    if type_of(exponent) == INT:
        shortcuts = [(2, np.square), *([(-1, np.reciprocal)] if inexact else [])]
    elif inexact and not (b.gradients and isinstance(exponent, Node)):  # They would hide it from a gradient.
        shortcuts = [(2.0, np.square), (0.5, np.sqrt)]

    def first_of(remaining: list[tuple[Any, np.ufunc]]) -> Value:
        if not remaining:
            return apply_ufunc(b, np.power, base, exponent)
        (number, ufunc), *rest = remaining
        return branch(
            b, b.emit(python.eq, exponent, number), lambda: apply_ufunc(b, ufunc, base), lambda: first_of(rest)
        )

    return first_of(shortcuts)


def matmul(b: Builder, x: Value, y: Value) -> Value:
    if is_scalar(x) and is_scalar(y):
        _fail_unsupported(b, BY_SYMBOL["@"], (x, y))
    x, y = numeric.as_operand(b, x), numeric.as_operand(b, y)
    if is_scalar(x) or is_scalar(y):
        b.fail(ValueError("matmul: Input operand does not have enough dimensions"))
    dtype = numeric.result_dtype(b, x, y)
    return b.emit(linalg.matmul, numeric.to_dtype(b, x, dtype), numeric.to_dtype(b, y, dtype))


def _by_special_method(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    if len(operands) == 1:
        return _special(b, op.name, *operands)
    x, y = operands
    reflected = _COMPARISONS.get(op.symbol, f"r{op.name}")
    left, right = class_of(x), class_of(y)
    if is_numeric(x) and flavor(x) is not Flavor.PYTHON and special_method(b, y, f"__{reflected}__") is not MISSING:
        if is_array(x):  # NumPy would apply the method to each element.
            raise Refusal(f"an array {op.symbol} a {class_name(y)} is not supported", "swap the operands")
        numeric.refuse_foreign(y, "array", "getitem")
    tries = [(op.name, x, y), (reflected, y, x)]
    if op.symbol not in _COMPARISONS and left is right:
        del tries[1]
    elif is_instance(y) and left is not right and issubclass(right, left):  # A subclass goes first.
        overrides = class_attribute(b, right, f"__{reflected}__") is not class_attribute(b, left, f"__{reflected}__")
        tries = tries[::-1] if overrides or op.symbol in _COMPARISONS else tries
    results = (_special(b, *each) for each in tries)
    return next((result for result in results if result is not NotImplemented), NotImplemented)


def _special(b: Builder, name: str, owner: Value, *others: Value) -> Value:
    """The result of one of the user's special methods, or NotImplemented."""
    method = special_method(b, owner, f"__{name}__")
    if method is MISSING:
        equal = _special(b, "eq", owner, *others) if name == "ne" else NotImplemented
        return equal if equal is NotImplemented else b.emit(python.not_, truth(b, equal))
    if is_generated(method):
        if class_of(others[0]) is not owner.cls:
            return NotImplemented
        names = [field.name for field in dataclasses.fields(owner.cls) if field.compare]
        return b.call(
            getattr(operator, name), *(tuple(get_attribute(b, x, n) for n in names) for x in (owner, *others))
        )
    result = b.narrow(b.call(method, *others))
    if isinstance(result, Union) and any(option is NotImplemented for option in result.options):
        raise Refusal(f"__{name}__ returns NotImplemented for only some values", "decide by the operand's class")
    return result


def is_list(value: Value) -> bool:
    return class_of(value) is list


def _on_containers(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    if len(operands) != 2:
        return NotImplemented
    x, y = operands
    if class_of(x) is str and (op.symbol == "%" or (op.symbol == "+" and class_of(y) is str)):
        return text(b, op.function, x, y)
    if op.symbol == "*" and any(class_of(s) is str and is_scalar(n) for s, n in ((x, y), (y, x))):
        return text(b, op.function, x, y)
    if op.symbol in _COMPARISONS and class_of(x) is class_of(y) is str:
        return call_python(b, f"str.__{op.name}__", op.function, operands, forms=[BOOL])
    if op.symbol in ("==", "!=") and class_of(x) is class_of(y) and class_of(x) in (dict, SimpleNamespace):
        return each(b, [b.contents(x), b.contents(y)], lambda xs, ys: _compare_entries(b, op, xs, ys))
    if op.symbol == "|" and class_of(x) is class_of(y) is dict:
        return operate_in_place(b, op, b.call(dict, x), y)
    if op.symbol == "*" and (is_tuple(y) or is_list(y)):
        x, y = y, x
    if op.symbol == "*" and (is_tuple(x) or is_list(x)) and is_scalar(y):
        return b.call(repeat_sequence, x, numeric.as_index(b, y))
    if not ((is_tuple(x) and is_tuple(y)) or (is_list(x) and is_list(y))):
        return NotImplemented
    if op.symbol == "+" and is_list(x):
        joined = b.call(list, x)
        b.call(list.extend, joined, y)
        return joined
    if is_runtime_list(x) or is_runtime_list(y):
        if op.symbol in ("==", "!="):
            return call_python(b, f"list.__{op.name}__", op.function, operands, forms=[BOOL])
        raise Refusal(f"{op.symbol} on a list that grows in a loop is not supported", "compare lengths, or arrays")
    if op.symbol == "+":
        return (*(items_of(b, x) or ()), *(items_of(b, y) or ()))
    if op.symbol in _COMPARISONS:
        return without_unions(b, operands, lambda: _compare_items(b, op, items_of(b, x) or (), items_of(b, y) or ()))
    return NotImplemented


def repeat_sequence(sequence: Any, count: int) -> Any:
    """Stands for `sequence * count` in the table of rules."""
    return sequence * count


def _compare_items(b: Builder, op: Operator, xs: tuple[Value, ...], ys: tuple[Value, ...]) -> Value:
    if not xs or not ys or (op.symbol in ("==", "!=") and len(xs) != len(ys)):
        return op.function(len(xs), len(ys))
    return branch(
        b,
        same_or_equal(b, xs[0], ys[0]),
        lambda: _compare_items(b, op, xs[1:], ys[1:]),
        lambda: op.symbol == "!=" if op.symbol in ("==", "!=") else operate(b, op, xs[0], ys[0]),
    )


def _compare_entries(b: Builder, op: Operator, xs: Struct, ys: Struct) -> Value:
    if set(xs.keys) != set(ys.keys):
        return op.symbol == "!="
    return _compare_items(b, op, xs.items, tuple(map(ys.as_dict().get, xs.keys)))


def same_or_equal(b: Builder, x: Value, y: Value) -> Value:
    """The equality that containers use."""
    return x is y or truth(b, operate(b, "==", x, y))


def operate_in_place(b: Builder, op: Operator, target: Value, operand: Value) -> Value:
    def apply(target: Value, operand: Value) -> Value:
        if is_array(target):
            numeric.check_writable(b, target)
            result = operate(b, op, target, operand)
            return each(b, [result], lambda x: numeric.write_result(b, op.ufunc.__name__, target, x))
        if is_list(target) and op.symbol == "+":
            b.call(list.extend, target, operand)
            return target
        if is_list(target) and op.symbol == "*":
            b.call(operator.setitem, target, Struct(slice, (None,) * 3), operate(b, op, target, operand))
            return target
        if class_of(target) is dict and op.symbol == "|":
            b.call(get_attribute(b, target, "update"), operand)
            return target
        if is_of_a_library(target):
            return call_on_object(b, getattr(operator, f"i{op.name}"), target, operand)
        result = _special(b, f"i{op.name}", target, operand)
        return operate(b, op, target, operand) if result is NotImplemented else result

    return each(b, (target, operand), apply)


def identical(b: Builder, x: Value, y: Value) -> Value:
    """`x is y`."""
    x, y = b.narrow(x), b.narrow(y)
    if isinstance(y, Union):
        x, y = y, x
    if isinstance(x, Union) and y is None:
        # As a test of the tag, so that the arms of an `if` know which options are left.
        case = next((case for case, option in enumerate(x.options) if option is None), None)
        with b.placed(None):
            return case is not None and b.emit(python.eq, x.tag, case)
    if isinstance(x, Union):
        return each(b, (x, y), lambda x, y: identical(b, x, y))
    if any(is_scalar(v) and flavor(v) is Flavor.EITHER for v in (x, y)) and is_scalar(x) and is_scalar(y):
        b.keep_apart()
    if class_of(x) is class_of(y) and isinstance(x, Ref) and x != y and _may_be_copies(b, x, y):
        raise Refusal(f"`is` on a {class_name(x)} from a growing list or a recursive call", "compare an index or a key")
    if class_of(x) is not class_of(y) or (isinstance(x, Ref) and isinstance(y, Ref)):
        return isinstance(x, Ref) and x == y
    if is_scalar(x) and dtype_of(x) == BOOL_DTYPE:
        return b.emit(python.eq, convert(b, x, INT), convert(b, y, INT))
    if is_known((x, y)):
        return fingerprint(x) == fingerprint(y)
    if isinstance(x, Struct) and isinstance(y, Struct) and x.detail is not y.detail:
        return False
    if x is y and not is_array(x):
        return True
    if is_array(x) and x is not y and _later_is_fresh(x, y):
        return False
    raise Refusal(f"`is` between two {class_name(x)} values is not supported", "compare with ==, or use a flag")


def _may_be_copies(b: Builder, *refs: Ref) -> bool:
    """Whether they could stand for one object, though they are two in the heap."""
    contents = map(b.contents, refs)
    return all(any(getattr(form, "frozen", False) for form in getattr(each, "options", [each])) for each in contents)


def _later_is_fresh(*arrays: Node) -> bool:
    later = max(arrays, key=lambda node: node.id)
    return isinstance(later, Apply) and getattr(later.primitive, "role", None) is Role.COMPUTE


def truth(b: Builder, value: Value) -> Value:
    """`bool(value)`."""
    return each(b, [value], lambda value: _truth(b, value))


def _truth(b: Builder, value: Value) -> Value:
    numeric.refuse_unsupported(value)
    if is_array(value):
        size = numeric.product(b, numeric.shape_of(b, value))
        message = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
        b.check(b.emit(python.eq, size, 1), ValueError, message, size)
        value = b.emit(views.item, value, index=(0,) * numeric.ndim(value))
    if is_scalar(value):
        return convert(b, value, BOOL)
    if (method := special_method(b, value, "__bool__")) is not MISSING:
        return truth(b, result_of(b, method, "__bool__", bool))
    if is_plain_data(value):
        return bool(value)
    if is_library_object(value):
        return call_on_object(b, bool, value)
    if class_of(value) is str or (is_known(value) and not callable(value) and type(value) is not tuple):
        raise Refusal(f"the truth of this {class_name(value)} is not supported", "test a number or a flag")
    if hasattr(class_of(value), "__len__"):
        return convert(b, b.call(len, value), BOOL)
    return True


def result_of(b: Builder, method: Value, name: str, cls: type) -> Value:
    """The result of a conversion method, which Python wants to be of one class."""
    result = b.call(method)
    b.check(b.call(isinstance, result, cls), TypeError, f"{name} should return {cls.__name__}")
    return result


def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """`x if condition else y`, for a Python bool and values that are already computed."""
    if isinstance(condition, Node) and is_scalar(x) and type_of(x) == type_of(y):
        return b.emit(python.select, condition, x, y)
    return branch(b, condition, lambda: x, lambda: y)
