"""The adjoints of tangled memory.

Each tangled class has one flat array of adjoints, its *arena*, with a stretch for every allocation that the forward
pass makes. The forward pass hands each array's place in the arena on with the array, as an offset and strides. So two
arrays' adjoints overlap exactly where the arrays did.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from anfray.api.errors import CompileError
from anfray.gradients.activity import Activity
from anfray.gradients.primals import Primals
from anfray.gradients.region import Join
from anfray.gradients.variables import Variable
from anfray.ir.indices import numpy_index
from anfray.ir.nodes import Apply, Constant, Node
from anfray.ir.terms import Int, Term, select, size_of
from anfray.ir.types import INT, ArrayType, DType, Packing
from anfray.ops import views

NOWHERE = 0  # The first element of each arena takes the adjoints of constants.


class ArenaPlace(NamedTuple):
    offset: Int
    strides: Sequence[Int]  # In elements.


def _array_type(node: Node) -> ArrayType:
    assert isinstance(node.type, ArrayType)
    return node.type


def _dense_strides(dims: Sequence[Int], order: tuple[int, ...]) -> Sequence[Int]:
    return [size_of([dims[faster] for faster in order[order.index(axis) + 1 :]]) for axis in range(len(dims))]


class Arenas:
    def __init__(self, primals: Primals, activity: Activity) -> None:
        self.primals, self.w, self.region, self.memories = primals, primals.w, primals.region, primals.memories
        self._lengths: dict[Hashable, Variable] = {}
        self._arenas: dict[Hashable, Term] = {}
        self._places: dict[Node, ArenaPlace] = {}  # Of roots. Dense ones have no strides.
        self._joins: dict[Join, list[Variable]] = {}
        for node in self.region.applies():
            with self.w.for_(node), self.w.placed(None):
                for root in (*node.args, *self.region.results.get(node, [node])):
                    if self.memories.tangle(root) and self.memories.storage(root) is root and activity.has(root):
                        self._place_root(root)
                for value, join in self.region.handovers(node):
                    if self.memories.tangle(value) and activity.has(value):
                        self._hand_over(value, join, node)

    def _variables(self, join: Join, type_: ArrayType) -> list[Variable]:
        if join not in self._joins:
            count = 1 if type_.packing is Packing.DENSE else 1 + type_.ndim
            self._joins[join] = [Variable(self.w, INT, self.region.caller(join)) for _ in range(count)]
        return self._joins[join]

    def _place_root(self, root: Node) -> None:
        if root in self._places:
            return
        w, region = self.w, self.region
        if (join := region.join_of(root) or (root if self.memories.is_received(root) else None)) is not None:
            with w.at(region.after(root)):
                offset, *strides = (variable.get() for variable in self._variables(join, _array_type(root)))
            self._places[root] = ArenaPlace(offset, strides)
            return
        with w.at(region.after(root)):
            self._places[root] = ArenaPlace(self.allocate(self.memories.tangle(root), w.term(root).shape).offset, [])

    def _length(self, key: Hashable) -> Variable:
        """Without `NOWHERE`. It starts at zero, as all scalar variables do."""
        return self._lengths.setdefault(key, Variable(self.w, INT, self.region.top))

    def allocate(self, key: Hashable, dims: Sequence[Int]) -> ArenaPlace:
        """In the forward pass: a new stretch of an arena, in C's order."""
        used = self._length(key).get()
        self._length(key).set(used + size_of(dims))
        return ArenaPlace(used + 1, _dense_strides(dims, tuple(range(len(dims)))))

    def received(self, root: Node, place: ArenaPlace) -> None:
        """Say where an array lies that is about to be taken from a container."""
        self._set(root, _array_type(root), place)

    def _set(self, join: Join, type_: ArrayType, place: ArenaPlace) -> None:
        for variable, part in zip(self._variables(join, type_), (place.offset, *place.strides), strict=False):
            variable.set(part)

    def _hand_over(self, value: Node, join: Join, user: Apply) -> None:
        with self.w.at(self.region.before(user)):
            type_ = join.type if isinstance(join, Node) else self.region.result_types[join[0]][join[1]]
            assert isinstance(type_, ArrayType)
            self._set(join, type_, self.locate(value))

    def locate(self, array: Node) -> ArenaPlace:
        w, type_ = self.w, _array_type(array)
        if self.memories.storage(array) is array:
            self._place_root(array)
            offset, strides = self._places[array]
            return ArenaPlace(offset, strides or _dense_strides(w.term(array).shape, type_.order))
        assert isinstance(array, Apply)
        source, *values = array.args
        offset, strides = self.locate(source)
        if array.primitive is views.transpose:
            return ArenaPlace(offset, [strides[axis] for axis in array.attrs["axes"]])
        if array.primitive is views.diagonal:
            return ArenaPlace(offset, [*strides[:-2], strides[-2] + strides[-1]])
        if array.primitive is views.reshape:
            unit = 1 if _array_type(source).c_contiguous else strides[0]
            strides = _dense_strides(w.term(array).shape, tuple(range(type_.ndim)))
            return ArenaPlace(offset, [unit * each for each in strides])
        if array.primitive is views.view:
            given: Sequence[Int] = [value.value if isinstance(value, Constant) else w.term(value) for value in values]
            return _indexed(ArenaPlace(offset, strides), w.term(source), numpy_index(array.attrs["index"], given))
        problem = "a gradient cannot follow this view of an array that is written into a loop, a branch or a recursion"
        raise CompileError(problem, "take a .copy() of it", array.location)

    def arena(self, key: Hashable, dtype: DType) -> Term:
        if key not in self._arenas:
            with self.w.at(self.primals.backward[self.region.top]):
                self._arenas[key] = self.w.full(dtype.type(0), [self._length(key).get() + 1])
        if self._arenas[key].dtype != dtype:
            problem = "a gradient cannot follow writes to the arrays of a container that holds several dtypes"
            raise CompileError(problem, "store new arrays in it, and leave the old ones as they are", self.w.location)
        return self._arenas[key]

    def at(self, arena: Term, place: ArenaPlace, like: Node) -> Term:
        """The adjoint of an array or a number, in the graph where the writer is. No strides mean that it is dense."""
        w, dims = self.w, self.primals.dims(like)
        offset, *strides = (self.primals.unchanged(w.node(part)) for part in (place.offset, *place.strides))
        if strides:
            return w.shaped(views.strided, arena, offset, *strides, dims=dims)
        if not dims:
            return arena.view([offset])
        return arena.view([slice(offset, offset + size_of(dims))]).laid_out(dims, _array_type(like).order)

    def window(self, root: Node) -> Term:
        return self.at(self.arena(self.memories.tangle(root), _array_type(root).dtype), self._places[root], root)


def _indexed(place: ArenaPlace, array: Term, index: tuple[Any, ...]) -> ArenaPlace:
    offset, strides, axes = place.offset, list[Int](), iter(range(array.ndim))
    for entry in index:
        if entry is None:
            strides.append(0)
            continue
        axis = next(axes)
        dim = array.dim(axis)
        if isinstance(entry, slice):
            strides.append(place.strides[axis] * entry.step)
            first = _first(entry, dim)
        else:
            first = _wrapped(entry, dim)
        offset = offset + first * place.strides[axis]
    return ArenaPlace(offset, strides)


def _wrapped(index: Int, dim: Int) -> Int:
    return index + select(index < 0, dim, 0)


def _first(entry: slice, dim: Int) -> Int:
    """Where a slice begins. If it is empty, any place in the array will do."""
    last = select(dim > 0, dim - 1, 0)
    if entry.start is None:
        return select(entry.step < 0, last, 0)
    start = _wrapped(entry.start, dim)
    return select(start < 0, 0, select(start > last, last, start))
