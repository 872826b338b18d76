"""Writing nodes as if they were NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from anfray.api.errors import Location
from anfray.api.targets import Target
from anfray.ir.nodes import Apply, Constant, Graph, Node
from anfray.ir.primitive import Primitive
from anfray.ir.types import BOOL, INT, SCALAR_TYPES, ArrayType, DType, Numeric, ScalarType, Shape, Type
from anfray.ops import RUN_TIME, Operation, arrays, elementwise, python, reductions, views

Int: TypeAlias = Any  # A Python int, or a Term that is one.

_ON_INTS: dict[np.ufunc, Operation] = {
    np.add: python.add,
    np.subtract: python.sub,
    np.multiply: python.mul,
    np.equal: python.eq,
    np.not_equal: python.ne,
    np.less: python.lt,
    np.less_equal: python.le,
    np.greater: python.gt,
    np.greater_equal: python.ge,
}


@dataclass(eq=False)
class Block:
    """Nodes of a graph that will be spliced into its body, or be all of it."""

    graph: Graph
    nodes: list[Apply] = field(default_factory=list)


class Writer:
    """Where new nodes go, and the forward operation that they stand for."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.location: Location = block.graph.location
        self.target: Target | None = None
        self.origin: Apply | None = None

    @contextmanager
    def at(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    @contextmanager
    def on(self, target: Target | None) -> Iterator[None]:
        outer, self.target = self.target, target
        try:
            yield
        finally:
            self.target = outer

    @contextmanager
    def for_(self, primal: Apply, location: Location | None = None) -> Iterator[None]:
        outer = self.origin, self.location
        self.origin, self.location = primal, location or primal.location
        try:
            with self.on(primal.target):
                yield
        finally:
            self.origin, self.location = outer

    def add(
        self, inputs: Sequence[Node | Primitive | Graph], type_: Type, attrs: Mapping[str, Any] | None = None
    ) -> Apply:
        node = Apply(inputs, type_, self.block.graph, self.location, attrs)
        node.origin = self.origin
        self.block.nodes.append(node)
        return node

    def emit(self, op: Operation, *args: Any, **attrs: Any) -> Term:
        nodes = list(map(node_of, args))
        type_ = op.infer(*(node.type for node in nodes), **attrs)
        if isinstance(type_, ScalarType) and all(isinstance(node, Constant) for node in nodes):
            with np.errstate(all="ignore"):
                return self.term(Constant(op.run(*(node.value for node in nodes), **attrs), type_))  # type: ignore[attr-defined]
        node = self.add([op, *nodes], type_, attrs)
        node.target = None if type_ in (INT, BOOL) else self.target  # Bookkeeping may run wherever it is needed.
        return self.term(node)

    def term(self, value: Any) -> Term:
        return Term(self, node_of(value))

    def shaped(self, op: Operation, *args: Any, dims: Sequence[Int], **attrs: Any) -> Term:
        """For the operations that take a shape, then its run-time dimensions."""
        shape = tuple(None if isinstance(dim, Term) else dim for dim in dims)
        return self.emit(op, *args, *(dim for dim in dims if isinstance(dim, Term)), shape=shape, **attrs)

    def full(self, value: Any, dims: Sequence[Int], order: Sequence[int] | None = None) -> Term:
        return self.shaped(arrays.full, value, dims=dims, order=tuple(order or range(len(dims))))

    def empty(self, dtype: DType, dims: Sequence[Int]) -> Term:
        return self.shaped(arrays.empty, dims=dims, dtype=dtype, order=tuple(range(len(dims))))

    def iota(self, dims: Sequence[Int]) -> Term:
        """The position of each element in C order."""
        return self.shaped(arrays.iota, dims=[size(dims)]).reshape(dims)


def node_of(value: Any) -> Node:
    if isinstance(value, Term):
        return value.node
    return value if isinstance(value, Node) else Constant(value, SCALAR_TYPES[type(value)])


def size(dims: Sequence[Int]) -> Int:
    return functools.reduce(lambda x, y: x * y, dims) if dims else 1


class Term(NDArrayOperatorsMixin):
    """A node with NumPy's operators. Python numbers take its dtype, and Python ints and bools keep Python's meaning."""

    def __init__(self, writer: Writer, node: Node) -> None:
        self.writer, self.node = writer, node

    def __bool__(self) -> bool:
        raise TypeError("the truth of a term is known only at run time")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        terms = [operand for operand in operands if isinstance(operand, Term)]
        if ufunc is np.matmul:
            return self.writer.emit(reductions.matmul, *operands)
        if all(term.type in (INT, BOOL) for term in terms):
            return self.writer.emit(_ON_INTS[ufunc], *operands)
        return self.writer.emit(elementwise.UFUNCS[ufunc], *_alike(self.writer, operands))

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
        known = self.type.shape[axis]
        return self.writer.emit(views.dim, self, axis=axis % self.ndim) if known is None else known

    @property
    def dims(self) -> list[Int]:
        return [self.dim(axis) for axis in range(self.ndim)]

    def operand(self) -> Term:
        """As elementwise operations take it: a NumPy scalar, or an array of one or more axes."""
        if isinstance(self.type, ScalarType):
            return self.converted(ScalarType(self.dtype))
        return self if self.ndim else self.writer.emit(views.item, self, index=())

    def array(self) -> Term:
        return self if isinstance(self.type, ArrayType) else self.writer.full(self, ())

    def converted(self, to: ScalarType) -> Term:
        assert isinstance(self.type, ScalarType)
        return self if self.type.cls is to.cls else self.writer.emit(python.convert, self, to=to)

    def astype(self, dtype: DType) -> Term:
        x = self.operand()
        return x if x.dtype == dtype else self.writer.emit(elementwise.cast, x, dtype=dtype)

    def conj(self) -> Term:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    @property
    def real(self) -> Term:
        return self.astype(np.finfo(self.dtype).dtype)

    @property
    def imag(self) -> Term:
        return self.writer.emit(views.part, self, name="imag") if self.ndim else self.writer.emit(python.imag, self)

    def copy(self, order: Sequence[int] | None = None) -> Term:
        """The present contents. An array of no axes gives its scalar."""
        return self.writer.emit(arrays.copy, self, order=tuple(order or self.order)) if self.ndim else self.operand()

    def view(self, index: Sequence[Any]) -> Term:
        """Basic indexing, where missing axes are whole. The result is an array."""
        values: list[Term] = []

        def entry(value: Any) -> Any:
            if isinstance(value, slice):
                return views.Slice(entry(value.start), entry(value.stop), value.step or 1)
            if isinstance(value, Term):
                values.append(value)
                return RUN_TIME
            return value

        spec = tuple(map(entry, index))
        spec += (views.WHOLE,) * (self.ndim - sum(item is not None for item in spec))
        is_whole = all(item == views.WHOLE for item in spec)
        return self.array() if is_whole else self.writer.emit(views.view, self.array(), *values, index=spec)

    def along(self, axis: int, entry: Any) -> Term:
        return self.view([*[slice(None)] * axis, entry])

    def __getitem__(self, index: Any) -> Term:
        return self.view(index if isinstance(index, tuple) else [index]).operand()

    def assign(self, source: Any) -> None:
        value = _alike(self.writer, [source], self.dtype)[0]
        if self.ndim:
            self.writer.emit(views.assign, self, value)
        else:
            self.writer.emit(views.set_item, self, value, index=())

    def transpose(self, axes: Sequence[int]) -> Term:
        return self if list(axes) == sorted(axes) else self.writer.emit(views.transpose, self, axes=tuple(axes))

    def reshape(self, dims: Sequence[Int]) -> Term:
        return self.writer.shaped(views.reshape, self.array(), dims=dims)

    def laid_out(self, dims: Sequence[Int], order: Sequence[int]) -> Term:
        """A stretch of a flat array, as a dense array whose axes lie in `order`."""
        return self.reshape([dims[axis] for axis in order]).transpose(inverse(order))

    def broadcast_to(self, dims: Sequence[Int], order: Sequence[int] | None = None) -> Term:
        if not self.ndim:
            return self.writer.full(self.operand(), dims, order) if dims else self.operand()
        return self.writer.shaped(views.broadcast_to, self, dims=dims)

    def reduce(self, axes: Sequence[int], *, keepdims: bool = False, combine: str = "add") -> Term:
        if not axes:
            return self
        return self.writer.emit(reductions.reduce, self, combine=combine, axes=tuple(sorted(axes)), keepdims=keepdims)

    def with_known_dims(self, shape: Shape) -> Term:
        """The same values, in a type that knows every dimension that `shape` does."""
        if all(wanted in (None, known) for wanted, known in zip(shape, self.type.shape, strict=True)):
            return self
        return self.broadcast_to([self.dim(axis) if dim is None else dim for axis, dim in enumerate(shape)])


def _alike(writer: Writer, operands: Sequence[Any], dtype: DType | None = None) -> list[Term]:
    if dtype is None:
        dtype = np.result_type(*(x.dtype if isinstance(x, Term) else x for x in operands))
    return [x.astype(dtype) if isinstance(x, Term) else writer.term(dtype.type(x)) for x in operands]


def where(condition: Term, x: Any, y: Any) -> Term:
    writer = condition.writer
    return writer.emit(elementwise.where, condition.operand(), *_alike(writer, (x, y)))


def select(condition: Term | bool, x: Int, y: Int) -> Int:
    """Between two Python ints."""
    if isinstance(condition, Term):
        return condition.writer.emit(python.select, condition, x, y)
    return x if condition else y


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


Action: TypeAlias = Callable[[], object]
