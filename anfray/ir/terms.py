"""Nodes with NumPy's operators and methods, so that the rules which build graphs read as plain NumPy.

Operations are named here rather than imported, because their own gradients are written in terms.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from anfray.ir.indices import WHOLE, inverse, split_index
from anfray.ir.nodes import Node
from anfray.ir.types import SCALAR_TYPES, ArrayType, DType, Numeric, ScalarType, Shape

if TYPE_CHECKING:
    from anfray.ir.builder import GraphBuilder


class Handle:
    """A node as a rule holds it. Unlike the node, it knows where to build what is made from it."""

    __slots__ = ("builder", "node")

    def __init__(self, builder: GraphBuilder, node: Node) -> None:
        self.builder, self.node = builder, node


def _operator(symbol: str, ufunc: np.ufunc, reflected: bool = False) -> Callable[[Term, Any], Term]:
    def apply(term: Term, other: Any) -> Term:
        if not isinstance(other, Term) and type(other) not in SCALAR_TYPES:
            return NotImplemented  # type: ignore[no-any-return]
        return term.builder.operator(symbol, ufunc, *((other, term) if reflected else (term, other)))

    return apply


class Term(Handle):
    """A number or an array. Comparing one builds a node too, so tell terms apart with `is`."""

    __slots__ = ()
    __hash__ = Handle.__hash__
    __iter__ = None

    __add__, __radd__ = _operator("+", np.add), _operator("+", np.add, True)
    __sub__, __rsub__ = _operator("-", np.subtract), _operator("-", np.subtract, True)
    __mul__, __rmul__ = _operator("*", np.multiply), _operator("*", np.multiply, True)
    __truediv__, __rtruediv__ = _operator("/", np.divide), _operator("/", np.divide, True)
    __floordiv__, __rfloordiv__ = _operator("//", np.floor_divide), _operator("//", np.floor_divide, True)
    __mod__, __rmod__ = _operator("%", np.remainder), _operator("%", np.remainder, True)
    __pow__, __rpow__ = _operator("**", np.power), _operator("**", np.power, True)
    __and__, __rand__ = _operator("&", np.bitwise_and), _operator("&", np.bitwise_and, True)
    __or__, __ror__ = _operator("|", np.bitwise_or), _operator("|", np.bitwise_or, True)
    __lt__, __le__ = _operator("<", np.less), _operator("<=", np.less_equal)
    __gt__, __ge__ = _operator(">", np.greater), _operator(">=", np.greater_equal)
    __eq__, __ne__ = _operator("==", np.equal), _operator("!=", np.not_equal)  # type: ignore[assignment]
    __matmul__ = _operator("@", np.matmul)

    def __neg__(self) -> Term:
        return self.builder.operator("unary -", np.negative, self)

    def __invert__(self) -> Term:
        return self.builder.operator("~", np.invert, self)

    def __abs__(self) -> Term:
        return self.builder.operator("abs()", np.absolute, self)

    def __bool__(self) -> bool:
        raise RuntimeError("the truth of a term is known only at run time")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> Term:
        # A NumPy scalar on the left of a comparison arrives as an array of no axes.
        return self.builder.ufunc(ufunc, *(x[()] if type(x) is np.ndarray else x for x in operands))

    def __getitem__(self, index: Any) -> Term:
        return self.builder.subscript(self, index)

    # What it is

    @property
    def type(self) -> Numeric:
        assert isinstance(self.node.type, ScalarType | ArrayType)
        return self.node.type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def order(self) -> tuple[int, ...]:
        return self.type.order if isinstance(self.type, ArrayType) else ()

    def dim(self, axis: int) -> Int:
        if (known := self.type.shape[axis]) is not None:
            return known
        with self.builder.placed(None):
            return self.builder.emit("dim", self, axis=axis % self.ndim)

    @property
    def shape(self) -> tuple[Int, ...]:
        return tuple(map(self.dim, range(self.ndim)))

    @property
    def size(self) -> Int:
        return size_of(self.shape)

    # Conversions

    def operand(self) -> Term:
        """As elementwise operations take it: a NumPy scalar, or an array of one or more axes."""
        if isinstance(self.type, ScalarType):
            return self.converted(ScalarType(self.dtype))
        return self if self.ndim else self.builder.emit("item", self, index=())

    def array(self) -> Term:
        return self if isinstance(self.type, ArrayType) else self.builder.full(self, ())

    def converted(self, to: ScalarType) -> Term:
        assert isinstance(self.type, ScalarType)
        return self if self.type.cls is to.cls else self.builder.emit("convert", self, to=to)

    def astype(self, dtype: DType) -> Term:
        x = self.operand()
        return x if x.dtype == dtype else self.builder.emit("cast", x, dtype=dtype)

    def conj(self) -> Term:
        return self.builder.ufunc(np.conjugate, self) if self.dtype.kind == "c" else self

    @property
    def real(self) -> Term:
        return self.astype(np.finfo(self.dtype).dtype)

    @property
    def imag(self) -> Term:
        return self.builder.emit("part", self, name="imag") if self.ndim else self.builder.emit("scalar_imag", self)

    def copy(self, order: Sequence[int] | None = None) -> Term:
        """Of an array, with its axes in C's order unless another is given."""
        return self.builder.emit("copy", self, order=tuple(order or range(self.ndim)))

    def snapshot(self, order: Sequence[int] | None = None) -> Term:
        """The present contents, laid out as they are. An array of no axes gives its scalar."""
        return self.copy(order or self.order) if self.ndim else self.operand()

    # Views

    def view(self, index: Sequence[Any]) -> Term:
        """Basic indexing, where missing axes are whole. The result is an array."""
        spec, bounds = split_index(index)
        spec += (WHOLE,) * (self.ndim - sum(entry is not None for entry in spec))
        is_whole = all(entry == WHOLE for entry in spec)
        return self.array() if is_whole else self.builder.emit("view", self.array(), *bounds, index=spec)

    def along(self, axis: int, entry: Any) -> Term:
        """Basic indexing of one axis."""
        return self.view([*[slice(None)] * axis, entry])

    def on_axis(self, axis: int, ndim: int) -> Term:
        """A vector as one axis of an array whose other axes have length 1."""
        return self.view([slice(None) if each == axis else None for each in range(ndim)])

    def at_least(self, ndim: int) -> Term:
        return self.view([None] * (ndim - self.ndim))

    def transpose(self, axes: Sequence[int]) -> Term:
        return self if list(axes) == sorted(axes) else self.builder.emit("transpose", self, axes=tuple(axes))

    def reshape(self, dims: Sequence[Int]) -> Term:
        return self.builder.shaped("reshape", self.array(), dims=dims)

    def flat(self) -> Term:
        """In C order, as a view if possible."""
        return self if self.ndim == 1 else self.reshape([-1])

    def laid_out(self, dims: Sequence[Int], order: Sequence[int]) -> Term:
        """A stretch of a flat array, as a dense array whose axes lie in `order`."""
        return self.reshape([dims[axis] for axis in order]).transpose(inverse(order))

    def broadcast_to(self, dims: Sequence[Int]) -> Term:
        return self.builder.shaped("broadcast_to", self, dims=dims)

    def repeated_to(self, dims: Sequence[Int], order: Sequence[int] | None = None) -> Term:
        """Like `broadcast_to`, but a single number becomes a new array in this order, which fuses better."""
        if self.ndim:
            return self.broadcast_to(dims)
        return self.builder.full(self.operand(), dims, order) if dims else self.operand()

    def with_known_dims(self, shape: Shape) -> Term:
        """The same values, in a type that knows every dimension that `shape` does."""
        if all(wanted in (None, known) for wanted, known in zip(shape, self.type.shape, strict=True)):
            return self
        return self.broadcast_to([self.dim(axis) if dim is None else dim for axis, dim in enumerate(shape)])

    # Work

    def assign(self, source: Any) -> None:
        value = self.builder.alike([source], self.dtype)[0]
        if self.ndim:
            self.builder.emit("assign", self, value)
        else:
            self.builder.emit("set_item", self, value, index=())

    def reduce(self, combine: str = "add", axes: Iterable[int] | None = None, keepdims: bool = False) -> Term:
        """By the ufunc of this name, over all axes unless some are given."""
        chosen = tuple(sorted(range(self.ndim) if axes is None else axes))
        return self.builder.emit("reduce", self, combine=combine, axes=chosen, keepdims=keepdims) if chosen else self

    def scan(self, combine: str, axis: int) -> Term:
        return self.builder.emit("scan", self, combine=combine, axis=axis)


Int: TypeAlias = Term | int  # A Python int, known or not.


def size_of(dims: Iterable[Int]) -> Int:
    factors = [dim for dim in dims if isinstance(dim, Term) or dim != 1]
    return functools.reduce(operator.mul, factors) if factors else 1


def where(condition: Term, x: Any, y: Any) -> Term:
    builder = condition.builder
    return builder.emit("where", condition.operand(), *builder.alike((x, y)))


def select(condition: Term | bool, x: Int, y: Int) -> Int:
    """Between two Python ints."""
    if isinstance(condition, Term):
        return condition.builder.emit("select", condition, x, y)
    return x if condition else y
