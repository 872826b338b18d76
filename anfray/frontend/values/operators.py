"""Python's operators, on any values."""

from __future__ import annotations

import ast
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from numbers import Number
from types import BuiltinFunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np

from anfray.api.errors import Refusal
from anfray.boundary.classes import defines, is_users
from anfray.boundary.containers import CONTAINERS
from anfray.boundary.opaque import Opaque
from anfray.boundary.structure import MISSING, UNBOUND, DictView, Method, fingerprint
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import branch, each
from anfray.frontend.library.numeric import BOOL_DTYPE, convert
from anfray.frontend.syntax.source import Code
from anfray.frontend.values import either, nans, queries
from anfray.frontend.values.base import Ref, Structure, Union, Value, kind_of, refuse_unsupported
from anfray.frontend.values.protocols import get_attribute, special_method, truth, usable
from anfray.frontend.values.queries import is_array, is_instance, is_known, is_nan, is_numeric, is_plain_data, is_scalar
from anfray.frontend.values.types import class_name, class_of, dtype_of, flavor, type_of
from anfray.ir.nodes import Apply, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.terms import Int, Term
from anfray.ir.types import BOOL, INT, Flavor, python_type_of
from anfray.ops import python


@dataclass(frozen=True)
class Operator:
    symbol: str
    function: Callable[..., Any]
    on_python: Operation | None
    ufunc: np.ufunc

    @property
    def is_comparison(self) -> bool:
        return self.symbol in _COMPARISONS

    @property
    def is_equality(self) -> bool:
        return self.symbol in ("==", "!=")

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_")

    @property
    def method_names(self) -> tuple[str, ...]:
        """Those that may answer for it, on either operand."""
        names = self.name, _COMPARISONS.get(self.symbol, f"r{self.name}"), *["eq"] * (self.symbol == "!=")
        return tuple(f"__{name}__" for name in names)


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
BY_SYMBOL = {op.symbol: op for op in (*OPERATORS.values(), ABS)}

_COMPARISONS = {"==": "eq", "!=": "ne", "<": "gt", "<=": "ge", ">": "lt", ">=": "le"}  # With their reflections.


def operate(b: Builder, op: Operator | str, *operands: Value) -> Any:
    chosen = BY_SYMBOL[op] if isinstance(op, str) else op
    return each(b, operands, lambda *values: _operate(b, chosen, values))


def _operate(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    kinds = list(map(usable, operands))
    if len(operands) == 1 and (method := kinds[0].special_method(b, f"__{op.name}__")) is not MISSING:
        return b.call(method)
    is_format = op.symbol == "%" and kinds[0].python_class is str  # It takes any operand.
    may_be_special = len(operands) == 2 and not is_format and any(kind.has_special_methods for kind in kinds)
    if may_be_special and (result := _by_special_method(b, op, operands)) is not NotImplemented:
        return result
    if is_plain_data(tuple(operands)) and not (op.symbol in ("**", "<<") and is_huge(operands)):
        return b.evaluate(op.function, *operands)
    for _, kind in sorted({kind.precedence: kind for kind in reversed(kinds)}.items()):
        if (result := kind.operate(b, op, operands)) is not NotImplemented:
            return result
    return _without_an_answer(b, op, operands)


def _without_an_answer(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    """Python would compare identities or raise, unless an operand has operators that the compiler does not know."""
    first, names = operands[0], " and ".join(map(class_name, operands))
    if any(isinstance(x, Number) and not is_numeric(x) for x in operands):
        raise Refusal(f"{op.symbol} on {names} is not supported", "use int() or float()")
    if op.is_equality:
        if class_of(first) is class_of(operands[1]) and not is_instance(first) and not is_known(tuple(operands)):
            raise Refusal(f"comparing two {class_name(first)} values is not supported", "compare their parts")
        if any(_has_unknown_operator(x, op) for x in operands):
            raise Refusal(f"comparing {names} is not supported", "compare them outside")
        return identical(b, *operands) is (op.symbol == "==")
    if class_of(first) in (str, dict) or any(_has_unknown_operator(x, op) for x in operands):
        raise Refusal(f"{op.symbol} on {names} is not supported", "use numbers or arrays")
    fail_unsupported(b, op, operands)


def _has_unknown_operator(value: Value, op: Operator) -> bool:
    """Whether its class may have an answer that the compiler has not tried."""
    cls = class_of(value)
    if cls in (bytes, frozenset, slice):
        return not op.is_equality
    if op.symbol == "*" and not is_numeric(value) and defines(cls, "__index__"):  # It may repeat a sequence.
        return True
    if is_numeric(value) or is_instance(value) or queries.is_tuple(value) or cls in (*CONTAINERS, str, range):
        return False
    if cls is BuiltinFunctionType:  # A bound one is equal to another of its owner's.
        return op.is_equality and not isinstance(getattr(value, "__self__", None), ModuleType | None)
    own = (base for base in cls.__mro__ if base not in (object, type(None)))
    is_inherited = op.is_equality and (isinstance(value, Enum) and not isinstance(value, str | bytes | tuple))
    return cls is DictView or (not is_inherited and any(name in vars(x) for x in own for name in op.method_names))


def fail_unsupported(b: Builder, op: Operator, operands: Sequence[Value]) -> NoReturn:
    names = " and ".join(f"'{class_name(x)}'" for x in operands)
    b.fail(TypeError(f"unsupported operand type(s) for {op.symbol}: {names}"))


def is_huge(operands: Sequence[Value]) -> bool:
    """Whether folding `**` or `<<` might take Python too long."""
    return all(type(x) is int for x in operands) and operands[1] > 4096  # type: ignore[operator]


def _by_special_method(b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
    x, y = operands
    reflected = _COMPARISONS.get(op.symbol, f"r{op.name}")
    left, right = class_of(x), class_of(y)
    if is_numeric(x) and flavor(x) is not Flavor.PYTHON and special_method(b, y, f"__{reflected}__") is not MISSING:
        if is_array(x):  # NumPy would apply the method to each element.
            raise Refusal(f"an array {op.symbol} a {class_name(y)} is not supported", "swap the operands")
        queries.refuse_foreign(y, "array", "getitem")
        if not defines(
            right, "__array_ufunc__", "__array_priority__"
        ):  # NumPy does not defer, but passes on `x.item()`.
            x = convert(b, x, python_type_of(dtype_of(x)))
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
        equal = (
            _special(b, "eq", owner, *others)
            if name == "ne" and class_of(owner).__ne__ is object.__ne__
            else NotImplemented
        )
        return equal if equal is NotImplemented else b.compute(python.not_, truth(b, equal))
    if is_generated(method):
        if class_of(others[0]) is not class_of(owner):
            return NotImplemented
        declaring = next(base for base in class_of(owner).__mro__ if f"__{name}__" in vars(base))
        names = [field.name for field in dataclasses.fields(declaring) if field.compare]
        fields = (tuple(get_attribute(b, x, field) for field in names) for x in (owner, *others))
        return b.call(getattr(operator, name), *fields)
    result = b.narrow(b.call(method, *others))
    if isinstance(result, Union) and any(option is NotImplemented for option in result.options):
        raise Refusal(f"__{name}__ returns NotImplemented for only some values", "decide by the operand's class")
    return result


def same_or_equal(b: Builder, x: Value, y: Value) -> Int:
    """The equality that containers use."""

    def compare(x: Value, y: Value) -> Int:
        if x is not y and class_of(x) is class_of(y) and is_scalar(x) and dtype_of(x).kind in "fc":
            nans.rule_out_one_nan(b, x, y)
        return x is y or truth(b, operate(b, "==", x, y))

    found: Int = x is y or each(b, (x, y), compare)
    return found


def is_generated(method: Value) -> bool:
    """Whether it is a bound method that `dataclass` wrote, which has no source."""
    if not queries.is_structure(method, Method):
        return False
    function, owner = method.items
    code = getattr(function, "detail", None)
    is_made = isinstance(code, Code) and code.compiled and code.compiled.co_qualname.startswith("__create_fn__.")
    return bool(is_made) and dataclasses.is_dataclass(class_of(owner))


def class_attribute(b: Builder, cls: type, name: str, after: type | None = None) -> Value:
    """The attribute as the user's classes define it, before any binding, or MISSING. `super` skips to `after`."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        if is_users(base):
            found = b.capture(base, name)
            if found is not UNBOUND:
                return found
        elif base.__module__ == "argparse" and name in vars(base):  # A Namespace is plain but for a few methods.
            raise Refusal(f"Namespace.{name} cannot be compiled", "use the options by their names")
    return MISSING


def operate_in_place(b: Builder, op: Operator, target: Value, operand: Value) -> Value:
    def apply(target: Value, operand: Value) -> Value:
        result = kind_of(target).operate_in_place(b, op, operand)
        if result is NotImplemented:
            result = _special(b, f"i{op.name}", target, operand)
        return operate(b, op, target, operand) if result is NotImplemented else result

    return each(b, (target, operand), apply)


def _identical_in_python(b: Builder, x: Value, y: Value) -> Value:
    if Opaque not in (class_of(x), class_of(y)):
        return identical(b, x, y)
    return call_python(b, "is", operator.is_, [x, y], forms=[BOOL])


def identical(b: Builder, x: Value, y: Value) -> Any:
    """`x is y`."""
    x, y = b.narrow(x), b.narrow(y)
    if isinstance(y, Union):
        x, y = y, x
    options = (*getattr(x, "options", [x]), y)
    if any(class_of(option) is Opaque for option in options):  # Only Python knows what that holds.
        return each(b, (x, y), functools.partial(_identical_in_python, b))
    if isinstance(x, Union) and y is None:
        # As a test of the tag, so that the arms of an `if` know which options are left.
        case = next((case for case, option in enumerate(x.options) if option is None), None)
        with b.placed(None):
            return case is not None and b.compute(python.eq, x.tag, case)
    if isinstance(x, Union):
        return each(b, (x, y), lambda x, y: identical(b, x, y))
    if any(map(either.is_either, (x, y))) and is_scalar(x) and is_scalar(y):
        return identical(b, either.apart(b, x), either.apart(b, y))
    if class_of(x) is class_of(y) and any(map(queries.is_runtime_container, (x, y))):
        b.heap.make_growing(ref.id for ref in (x, y) if isinstance(ref, Ref) and _may_be_copies(b, ref))
        are_real = all(map(queries.is_runtime_container, (x, y)))
        return x is y or (are_real and call_python(b, "is", operator.is_, [x, y], forms=[BOOL]))
    if class_of(x) is class_of(y) and isinstance(x, Ref) and isinstance(y, Ref) and x != y and _may_be_copies(b, x, y):
        b.guesses.hold_uncopied(x.cls)
        raise Refusal(f"`is` on a {class_name(x)} from a growing list or a recursive call", "compare an index or a key")
    if class_of(x) is not class_of(y) or (isinstance(x, Ref) and isinstance(y, Ref)):
        return isinstance(x, Ref) and x == y
    if is_scalar(x) and dtype_of(x) == BOOL_DTYPE:
        return b.compute(python.eq, convert(b, x, INT), convert(b, y, INT))
    if is_known((x, y)):
        if x is not y:
            refuse_unsupported(x, y)
        return x is y if is_nan(x) else fingerprint(x) == fingerprint(y)
    if isinstance(x, Structure) and isinstance(y, Structure) and x.detail is not y.detail:
        return False
    if x is y and not is_array(x):
        return True
    if is_array(x) and is_array(y) and x is not y and _later_is_fresh(x.node, y.node):
        return False
    raise Refusal(f"`is` between two {class_name(x)} values is not supported", "compare with ==, or use a flag")


def _may_be_copies(b: Builder, *refs: Ref) -> bool:
    """Whether they could stand for one object, though they are two in the heap."""
    return all(map(b.heap.is_copied, refs))


def _later_is_fresh(*arrays: Node) -> bool:
    later = max(arrays, key=lambda node: node.id)
    return isinstance(later, Apply) and getattr(later.primitive, "role", None) is Role.COMPUTE


def select(b: Builder, condition: Value, x: Value, y: Value) -> Any:
    """`x if condition else y`, for a Python bool and values that are already computed."""
    if isinstance(condition, Term) and is_scalar(x) and type_of(x) == type_of(y) and not either.is_either(x):
        b.memo.passed_on.update(map(b.node, (x, y)))
        return b.compute(python.select, condition, x, y)
    return branch(b, condition, lambda: x, lambda: y)
