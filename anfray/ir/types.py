"""The types of run-time values.

At run time a scalar is exactly the Python or NumPy scalar that its type names, an array is the device's own array
object, and a dead value (the inactive side of a union) is None.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | None  # None: known only at run time.
Shape: TypeAlias = tuple[Dim, ...]

# fmt: off
DTYPES: tuple[DType, ...] = tuple(np.dtype(name) for name in (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "complex64", "complex128",
))
# fmt: on


class Flavor(Enum):
    PYTHON = "python"  # Takes its partner's dtype. Ints have any size.
    NUMPY = "numpy"
    EITHER = "either"  # Python's on one path and NumPy's on another. Only the front end tells it from NUMPY.


@dataclass(frozen=True, slots=True)
class ScalarType:
    dtype: DType
    flavor: Flavor = Flavor.NUMPY

    @property
    def python(self) -> bool:
        return self.flavor is Flavor.PYTHON

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def ndim(self) -> int:
        return 0

    @property
    def cls(self) -> type:
        """The class of the run-time value."""
        return _PYTHON_CLASSES[self.dtype.kind] if self.python else self.dtype.type

    def __str__(self) -> str:
        return self.cls.__name__ if self.python else f"np.{self.dtype}"


_PYTHON_CLASSES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
BOOL, INT, FLOAT, COMPLEX = (ScalarType(np.dtype(name), Flavor.PYTHON) for name in ("?", "i8", "f8", "c16"))
SCALAR_TYPES: dict[type, ScalarType] = {
    scalar.cls: scalar for scalar in (BOOL, INT, FLOAT, COMPLEX, *map(ScalarType, DTYPES))
} | {np.longlong: ScalarType(np.dtype("i8")), np.ulonglong: ScalarType(np.dtype("u8"))}


class Packing(IntEnum):
    """What is certain about an array's strides. The stride of an axis of length 1 is never certain."""

    STRIDED = 0  # Nothing: they may be negative or zero.
    UNIT = 1  # Neighbours along the `inner` axis are adjacent.
    DENSE = 2  # No gaps: the strides follow from the shape and `order`.


@dataclass(frozen=True, slots=True)
class ArrayType:
    """Build it with `array_type`, so that equal layouts compare equal."""

    dtype: DType
    shape: Shape
    order: tuple[int, ...]  # Axes from the slowest in memory to the fastest. Results inherit it, as in NumPy.
    packing: Packing
    # None: only NumPy may write it, as it may be read-only or have several elements in one place.
    writable: bool | None = True
    repeated: tuple[int, ...] = ()  # Axes that were broadcast. They decide only how results are laid out.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def inner(self) -> int | None:
        """The fastest axis that may be longer than 1."""
        return next((axis for axis in reversed(self.order) if self.shape[axis] != 1), None)

    @property
    def copy_order(self) -> tuple[int, ...]:
        """What `order="K"` gives. It sorts the strides, so a repeated axis is the fastest."""
        return (*(axis for axis in self.order if axis not in self.repeated), *self.repeated)

    @property
    def c_contiguous(self) -> bool:
        return self.packing is Packing.DENSE and self.order == tuple(range(self.ndim))

    def __str__(self) -> str:
        dims = ", ".join("?" if dim is None else str(dim) for dim in self.shape)
        order = "" if self.order == tuple(range(self.ndim)) else " order " + "".join(map(str, self.order))
        packing = "" if self.packing is Packing.DENSE else f" {self.packing.name.lower()}"
        return f"{self.dtype}[{dims}]{order}{packing}"


@dataclass(frozen=True, slots=True)
class ObjectType:
    """A Python object that only library calls look into, such as a random generator. It lives on a CPU."""

    cls: type
    detail: Any = None  # What the front end knows of the contents. It is picklable and hashable.

    def __str__(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True, slots=True)
class TupleType:
    """The results of a graph, or of an operation that has none or several. Tuples never nest."""

    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    name: str

    def __str__(self) -> str:
        return self.name


Type: TypeAlias = ScalarType | ArrayType | ObjectType | TupleType | OpaqueType
Numeric: TypeAlias = ScalarType | ArrayType

NOTHING = TupleType(())
FUNCTION = OpaqueType("function")
TOKEN = OpaqueType("token")


def product(dims: Iterable[Dim]) -> Dim:
    dims = tuple(dims)
    known = math.prod(dim for dim in dims if dim is not None)
    return None if known and None in dims else known


def array_type(
    dtype: DType,
    shape: Sequence[Dim],
    order: Sequence[int] | None = None,
    packing: Packing = Packing.DENSE,
    writable: bool | None = True,
    repeated: Iterable[int] = (),
) -> ArrayType:
    axes = range(len(shape))
    long_axes = [axis for axis in (axes if order is None else order) if shape[axis] != 1]
    repeated = tuple(sorted(axis for axis in repeated if shape[axis] != 1)) if len(shape) > 1 else ()
    if repeated and packing is not Packing.DENSE:  # A repeated axis has no say in the order.
        ranks = _ranks(len(shape), [axis for axis in long_axes if axis not in repeated])
        settled = [axis for axis in memory_order(len(shape), [ranks]) if axis in long_axes]
        long_axes, packing = settled, packing if settled == long_axes else Packing.STRIDED
    if long_axes == sorted(long_axes):
        normal = tuple(axes)
    else:
        normal = (*(axis for axis in axes if shape[axis] == 1), *long_axes)
    if not long_axes or (len(long_axes) == 1 and packing is Packing.UNIT):
        packing = Packing.DENSE
    return ArrayType(dtype, tuple(shape), normal, packing, writable, repeated)


def _ranks(ndim: int, order: Sequence[int]) -> list[int]:
    """Stand-ins for the strides. An axis that is not in `order` has none."""
    return [ndim - order.index(axis) if axis in order else 0 for axis in range(ndim)]


def type_of_layout(dtype: DType, shape: Sequence[int], strides: Sequence[int], writable: bool = True) -> ArrayType:
    """The exact type of an array with these byte strides."""
    if 0 in shape:
        return array_type(dtype, shape, writable=writable)
    order = memory_order(len(shape), [[0 if dim == 1 else step for dim, step in zip(shape, strides, strict=True)]])
    expected, matched = dtype.itemsize, []
    for axis in reversed(order):
        if shape[axis] != 1:
            matched.append(strides[axis] == expected)
            expected *= shape[axis]
    packing = Packing.DENSE if all(matched) else Packing.UNIT if matched[0] else Packing.STRIDED
    is_doubtful = writable and may_overlap_itself(dtype.itemsize, shape, strides)
    repeated = (axis for axis in order if not strides[axis])
    return array_type(dtype, shape, order, packing, None if is_doubtful else writable, repeated)


def may_overlap_itself(itemsize: int, shape: Sequence[int], strides: Sequence[int]) -> bool:
    """False if each axis steps over all that the faster ones cover, as in any slice of an ordinary array."""
    covered = itemsize
    for distance, dim in sorted((abs(stride), dim) for stride, dim in zip(strides, shape, strict=True) if dim > 1):
        if distance < covered:
            return True
        covered += distance * (dim - 1)
    return False


def type_of_array(array: Any) -> ArrayType:
    return type_of_layout(array.dtype, array.shape, array.strides, getattr(array.flags, "writeable", True))


def memory_order(ndim: int, operands: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The axis order that NumPy gives the result of operands with these strides.

    A zero stride has no say, and C order wins a disagreement.
    """
    fastest_first = list(reversed(range(ndim)))
    for position in range(1, ndim):
        axis, place = fastest_first[position], position
        for earlier in reversed(range(position)):
            other = fastest_first[earlier]
            votes = [abs(steps[other]) > abs(steps[axis]) for steps in operands if steps[axis] and steps[other]]
            if not all(votes):
                break
            if votes:
                place = earlier
        fastest_first.insert(place, fastest_first.pop(position))
    return tuple(reversed(fastest_first))


def result_order(ndim: int, operands: Iterable[Numeric]) -> tuple[int, ...]:
    """`memory_order` for operands that broadcast to `ndim` axes."""
    arrays = [operand for operand in operands if isinstance(operand, ArrayType)]
    telling = [(x.ndim, [axis for axis in x.order if x.shape[axis] != 1 and axis not in x.repeated]) for x in arrays]
    ranks = [[0] * (ndim - count) + _ranks(count, axes) for count, axes in telling]
    return memory_order(ndim, ranks)


def with_run_time_dims(array: ArrayType) -> ArrayType:
    """The type that covers every size of `array`."""
    # With a trailing axis of length 1 made variable, UNIT would speak of another axis.
    keeps_inner = array.packing is not Packing.UNIT or array.inner == array.order[-1]
    return replace(array, shape=(None,) * array.ndim, packing=array.packing if keeps_inner else Packing.STRIDED)


def covers(wide: ArrayType, narrow: ArrayType) -> bool:
    """Whether code compiled for `wide` may be given an array of the exact type `narrow`."""
    if wide.dtype != narrow.dtype or wide.ndim != narrow.ndim:
        return False
    if any(dim not in (None, actual) for dim, actual in zip(wide.shape, narrow.shape, strict=True)):
        return False
    if wide.packing is Packing.STRIDED or narrow.size == 0:
        return True
    if wide.packing is Packing.UNIT:
        inner = wide.inner
        return inner is None or narrow.shape[inner] == 1 or (narrow.inner == inner and narrow.packing >= Packing.UNIT)
    return narrow.packing is Packing.DENSE and array_type(wide.dtype, narrow.shape, wide.order).order == narrow.order


def conform(array: Any, declared: ArrayType) -> Any:
    """`array` itself if it is laid out as `declared` says, else a copy that is. For NumPy's and CuPy's arrays."""
    plain = array.flags.c_contiguous and declared.order == tuple(range(array.ndim))
    if plain or declared.packing is Packing.STRIDED or covers(declared, type_of_array(array)):
        return array
    back = [declared.order.index(axis) for axis in range(declared.ndim)]
    return array.transpose(declared.order).copy(order="C").transpose(back)


def python_type_of(dtype: DType) -> ScalarType:
    """That of an element's `item()`."""
    return SCALAR_TYPES[type(dtype.type(0).item())]
