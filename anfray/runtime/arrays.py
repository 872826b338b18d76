"""Arrays that stay on a device between calls, and how they behave in uncompiled code."""

from __future__ import annotations

import os
import posix
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from anfray.api.errors import DeviceError
from anfray.api.resident import Resident, Split
from anfray.api.targets import Target, parse_target
from anfray.ir.types import DTYPES
from anfray.runtime.fetched_copies import FetchedCopies
from anfray.runtime.layout import Array, Window, checksum, dense, dense_copy, order_of
from anfray.runtime.ordering import BORROWS, uses_in
from anfray.runtime.row_swaps import RowSwaps

_WRITING_METHODS = frozenset(("fill", "partition", "put", "sort"))
_WRITING_ATTRIBUTES = frozenset(("flat", "imag", "real"))
_RESHAPING_METHODS = frozenset(("resize", "setflags"))  # They would change only the view or the copy that they got.
_INSTALLED = os.path.dirname(np.__path__[0]) + os.sep
_WRITING_FUNCTIONS = frozenset((np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask))


def _references_when_unshared() -> int:
    own = np.empty(1).view()
    view = own.view()
    return sys.getrefcount(view.base)


_UNSHARED = _references_when_unshared()


class Holding(ABC):
    """The memory of a resident array. Dropping it frees that memory."""

    keeper: object = None  # The transport that holds it, if any.
    target: Target | None = None
    split: Split | None = None  # In place of a target, for an array that lies on several devices.

    @abstractmethod
    def fetch(self) -> Array:
        """A copy."""

    @abstractmethod
    def store(self, array: Array) -> None: ...

    def in_host_memory(self) -> Array | None:
        """A new view each time, of an array that is itself a view. So each that is about counts toward their base."""
        return None

    def shared_memory(self) -> Array | None:
        """That view, if there are others than it and the holding's own."""
        view = self.in_host_memory()
        return view if view is not None and sys.getrefcount(view.base) > _UNSHARED else None

    def checksum(self) -> bytes:
        array = self.in_host_memory()
        return checksum(self.fetch() if array is None else array)


class AtHome(Holding):
    """In this process, and on no device."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def fetch(self) -> Array:
        return dense_copy(self._array)

    def store(self, array: Array) -> None:
        self._array[...] = array

    def in_host_memory(self) -> Array:
        return self._array.view()


DISABLE_JIT = b"ANFRAY_DISABLE_JIT"


def jit_disabled() -> bool:
    """Every call asks, so it reads the dict behind `os.environ`, which takes a microsecond to miss a name."""
    return posix.environ.get(DISABLE_JIT, b"") not in (b"", b"0")


def plain_array(value: Any) -> Array:
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        raise TypeError(f"a device cannot hold a {type(value).__name__}: convert it with np.asarray")
    array = np.asarray(value.get() if hasattr(value, "__cuda_array_interface__") else value)
    if array.dtype not in DTYPES:
        kinds = "bool, integer, float and complex arrays in native byte order"
        raise TypeError(f"a device holds {kinds}, not {array.dtype}")
    return array


def owned(fresh: Any) -> Array:
    """An array that was just read, as a resident array must be: dense, writable, and not a file's mapping."""
    array = plain_array(fresh)
    is_plain = type(fresh) is np.ndarray and array.flags.writeable and array.flags.aligned
    return dense(array, order_of(array)) if is_plain else dense_copy(array)


class HeldArray(Resident, NDArrayOperatorsMixin):
    """Uncompiled code sees the array itself where it lies in this process's memory, and otherwise a fetched copy.

    The copy is read-only, so that a write through a view of it raises rather than gets lost.
    """

    def __init__(self, like: Array | Window, holding: Holding, target: Target | None) -> None:
        vars(self).update(shape=like.shape, dtype=np.dtype(like.dtype))
        self._order, self._holding, self._target = order_of(like), holding, target
        self._swaps, self._copies = RowSwaps(), FetchedCopies()

    def _check_for_lost_writes(self) -> None:
        self._copies.check()

    def _shared_memory(self) -> Array | None:
        with suppress(DeviceError):  # Its runtime is closed, which whatever uses it will say.
            return self._holding.shared_memory()
        return None

    @property
    def device(self) -> str | None:
        target = self._holding.target or self._target
        return None if target is None else str(target)

    @property
    def _split(self) -> Split | None:
        return self._holding.split

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @contextmanager
    def _opened(self, write: bool) -> Iterator[Array]:
        with BORROWS.turn(BORROWS.claim(uses_in(self, write))):
            holding = self._holding
            array = holding.in_host_memory()
            if array is not None:
                yield array
                return
            array = holding.fetch()
            array.flags.writeable = write
            yield array if write else self._copies.watched(array)
            if write:
                holding.store(array)

    def _read(self) -> Array:
        with self._opened(write=False) as array:
            return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"a {type(self).__name__} cannot be had as a NumPy array without a copy")
        with BORROWS.turn(BORROWS.claim(uses_in(self, False))):
            fetched = self._holding.fetch()
        # Of a NumPy array, whoever asks for no copy gets the array itself, and may mean to write it.
        fetched.flags.writeable = bool(copy) or self._expects_a_copy(sys._getframe(1).f_code.co_filename)
        return np.asarray(fetched, dtype)

    def _expects_a_copy(self, filename: str) -> bool:
        """Whether code in this file knows that `np.asarray` fetches one."""
        return False

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _apply(getattr(ufunc, method), inputs, kwargs, writes_first=method == "at")

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _apply(function, args, kwargs, writes_first=function in _WRITING_FUNCTIONS)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name in _RESHAPING_METHODS:
            raise AttributeError(f"a {type(self).__name__} cannot be changed by {name}(): make a new one")
        member = getattr(np.ndarray, name)
        if not callable(member):
            return getattr(self._read(), name)
        return lambda *args, **kwargs: _apply(member, (self, *args), kwargs, writes_first=name in _WRITING_METHODS)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            super().__setattr__(name, value)
        elif name in _WRITING_ATTRIBUTES:
            _apply(setattr, (self, name, value), {}, writes_first=True)
        else:
            raise AttributeError(
                f"the {name!r} of a {type(self).__name__} cannot be set: write its elements, w[...] = x"
            )

    def __getitem__(self, index: Any) -> Any:
        item = self._read()[index]
        self._swaps.taken(index, item)
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        self._swaps.check_store(index, value)
        _apply(np.ndarray.__setitem__, (self, index, value), {}, writes_first=True)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())

    def __bool__(self) -> bool:
        return bool(self._read())

    def __int__(self) -> int:
        return int(self._read())

    def __float__(self) -> float:
        return float(self._read())

    def __complex__(self) -> complex:
        return complex(self._read())

    def __str__(self) -> str:
        return str(self._read())

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec)


def _apply(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], writes_first: bool) -> Any:
    """Call a NumPy function with resident arrays among its arguments."""
    out = kwargs.get("out")
    destinations = [*(out if isinstance(out, tuple) else (out,)), *(args[:1] if writes_first else ())]
    written = {id(item): item for item in destinations if isinstance(item, HeldArray)}
    arrays: dict[int, Array] = {}

    def unwrap(value: Any, later: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(unwrap(item, later) for item in value)
        if not isinstance(value, HeldArray) or (later and id(value) in written):
            return value
        return arrays[id(value)] if id(value) in arrays else value._read()

    # Read first: once a write has its turn, this thread no longer waits for calls in flight.
    args, values = unwrap((args, tuple(kwargs.values())), later=True)
    with ExitStack() as stack:
        arrays.update({key: stack.enter_context(item._opened(write=True)) for key, item in written.items()})
        args, values = unwrap((args, values), later=False)
        result = function(*args, **dict(zip(kwargs, values, strict=True)))
    owners = {id(arrays[key]): item for key, item in written.items()}
    if type(result) is tuple:
        return tuple(owners.get(id(item), item) for item in result)
    return owners.get(id(result), result)


class DeviceArray(HeldArray):
    """An array on a device or spread over several. A call uses it in place, and `np.asarray` fetches a copy."""

    @property
    def devices(self) -> list[str]:
        return list(map(str, self._split.devices if self._split else filter(None, [self.device])))

    @property
    def axis(self) -> int | None:
        """The one along which it is spread."""
        return None if self._split is None else self._split.axis

    def _expects_a_copy(self, filename: str) -> bool:
        """The user's code does, since that is how one is fetched. A library does not."""
        return not filename.startswith(_INSTALLED)

    def __repr__(self) -> str:
        place = f"devices={self.devices}, axis={self.axis}" if self._split else f"device={self.device!r}"
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, {place})"

    def __reduce__(self) -> Any:
        raise TypeError(
            "a DeviceArray belongs to its runtime and cannot be copied or pickled: fetch it with np.asarray"
        )


class Parameter(HeldArray):
    """A weight: a copy of `array` that stays between calls on `device`, or where it is first used.

    It comes home when the runtime closes. Code reads and writes it like an array.
    """

    def __init__(self, array: Any, name: str | None = None, device: str | None = None) -> None:
        copy = dense_copy(plain_array(array))
        self.name = name
        self._asked = None if device is None else parse_target(device)
        super().__init__(copy, AtHome(copy), self._asked)

    def _come_home(self) -> None:
        """If its device is lost, it keeps the holding, so that each later use says so."""
        try:
            array = self._holding.in_host_memory()
            self._holding = AtHome(dense_copy(self._holding.fetch()) if array is None else array)
        except DeviceError:
            return
        self._target = self._asked

    def __repr__(self) -> str:
        return f"Parameter(shape={self.shape}, dtype={self.dtype}, name={self.name!r}, device={self.device!r})"

    def __reduce__(self) -> Any:
        return Parameter, (np.asarray(self), self.name, None if self._asked is None else str(self._asked))
