"""Adding nodes to graphs. The front end and gradients each extend this, and write their rules in its `Term`s."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

import numpy as np

from anfray.api.targets import Target
from anfray.ir.indices import split_shape
from anfray.ir.nodes import Apply, Constant, Graph, Inputs, Node
from anfray.ir.operation import Operation, Role
from anfray.ir.primitive import PRIMITIVES, TUPLE_GETITEM
from anfray.ir.terms import Handle, Int, Term
from anfray.ir.types import BOOL, INT, SCALAR_TYPES, DType, ScalarType, TupleType, Type

T = TypeVar("T")

# What the operators are on Python's ints, which serve as sizes and positions.
_ON_INTS = {"+": "add", "-": "sub", "*": "mul", "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class GraphBuilder:
    """Where new nodes go, and the line and the device that they belong to."""

    is_differentiated = True  # Whether a gradient may yet be taken of what it builds.

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.location = graph.location
        self.target: Target | None = None

    @contextmanager
    def having(self, name: str, value: object) -> Iterator[None]:
        """Set one of its attributes for a while."""
        outer = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, outer)

    def placed(self, target: Target | None) -> AbstractContextManager[None]:
        """None is for the compiler's own bookkeeping, which may run wherever it is needed."""
        return self.having("target", target)

    def add(self, inputs: Inputs, type_: Type, attrs: Mapping[str, Any] | None = None) -> Apply:
        return self.graph.add(inputs, type_, self.location, attrs)

    def node(self, value: object) -> Node:
        if isinstance(value, Handle):
            return value.node
        return value if isinstance(value, Node) else Constant(value, SCALAR_TYPES[type(value)])

    def term(self, value: object) -> Term:
        return Term(self, self.node(value))

    def evaluate(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Compute something while compiling."""
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    def emit(self, op: Operation | str, *args: object, type_: Type | None = None, **attrs: Any) -> Term:
        """The result of an operation, folded if it is a scalar made of constants. `type_` may refine the rule's."""
        op = op if isinstance(op, Operation) else cast(Operation, PRIMITIVES[op])
        nodes = list(map(self.node, args))
        type_ = type_ or self.evaluate(op.infer, *(node.type for node in nodes), **attrs)
        constants = [node.value for node in nodes if isinstance(node, Constant)]
        if op.role is Role.COMPUTE and isinstance(type_, ScalarType) and len(constants) == len(nodes):
            return self.term(Constant(self.evaluate(op.run, *constants, **attrs), type_))
        return self.term(self.apply(op, nodes, type_, attrs))

    def apply(self, op: Operation, args: Sequence[Node], type_: Type, attrs: Mapping[str, Any]) -> Apply:
        node = self.add([op, *args], type_, attrs)
        node.target = self.target
        return node

    def several(self, op: Operation, *args: object, **attrs: Any) -> list[Term]:
        """The results of an operation that gives a tuple."""
        nodes = list(map(self.node, args))
        type_ = op.infer(*(node.type for node in nodes), **attrs)
        assert isinstance(type_, TupleType)
        made = self.apply(op, nodes, type_, attrs)
        return [self.term(self.add([TUPLE_GETITEM, made, Constant(i, INT)], t)) for i, t in enumerate(type_.items)]

    def check(self, holds: object, error: type[Exception], message: str, *details: object) -> None:
        """The program raises unless a Python bool holds. Python ints fill the message's `{}`s."""
        if holds is not True:
            self.emit("check", holds, *details, error=error, message=message)

    # What the operators of terms do

    def operator(self, symbol: str, ufunc: np.ufunc, *operands: Any) -> Term:
        if all(operand.type in (INT, BOOL) for operand in operands if isinstance(operand, Term)):
            return self.emit(f"py_{_ON_INTS[symbol]}", *operands)
        return self.ufunc(ufunc, *operands)

    def ufunc(self, ufunc: np.ufunc, *operands: Any) -> Term:
        return self.emit(ufunc.__name__, *(operands if ufunc is np.matmul else self.alike(operands)))

    def subscript(self, array: Term, index: Any) -> Term:
        return array.view(index if isinstance(index, tuple) else [index]).operand()

    def alike(self, operands: Sequence[Any], dtype: DType | None = None) -> list[Term]:
        """In one dtype. Python's numbers take that of the terms."""
        if dtype is None:
            dtype = np.result_type(*(x.dtype if isinstance(x, Term) else x for x in operands))
        return [x.astype(dtype) if isinstance(x, Term) else self.term(dtype.type(x)) for x in operands]

    # New arrays

    def shaped(self, op: Operation | str, *args: object, dims: Sequence[Int], **attrs: Any) -> Term:
        """For the operations that take a shape, then its run-time dimensions."""
        shape, run_time_dims = split_shape(dims)
        return self.emit(op, *args, *run_time_dims, shape=shape, **attrs)

    def full(self, value: object, dims: Sequence[Int], order: Sequence[int] | None = None) -> Term:
        return self.shaped("full", value, dims=dims, order=tuple(order or range(len(dims))))

    def empty(self, dtype: DType, dims: Sequence[Int], order: Sequence[int] | None = None) -> Term:
        return self.shaped("empty", dims=dims, dtype=dtype, order=tuple(order or range(len(dims))))

    def iota(self, count: Int) -> Term:
        return self.shaped("iota", dims=[count])
