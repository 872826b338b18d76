"""As much of CuPy as anfray and its tests use, on the emulated card. All work is done by the time it is queued."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
from emulated_card import require_on_card
from numpy.lib.array_utils import byte_bounds

from . import cuda

__version__ = "14.2.0"


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.data = memptr or cuda.alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        interface = {"shape": tuple(np.atleast_1d(shape).tolist()), "typestr": np.dtype(dtype).str, "strides": strides}
        interface |= {"version": 3, "data": (self.data.ptr or 1, False)}
        self._elements = view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.data))
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim
        self.strides, self.size, self.nbytes = view.strides if strides is None else strides, view.size, view.nbytes
        self.flags = SimpleNamespace(c_contiguous=view.flags.c_contiguous, f_contiguous=view.flags.f_contiguous)
        self.device = cuda.Device(self.data.device_id)
        if view.size:
            low, high = byte_bounds(view)
            require_on_card(low, high - low)

    def _view(self, view):
        offset = view.ctypes.data - self.data.mem.ptr if view.size else 0
        return ndarray(view.shape, view.dtype, cuda.MemoryPointer(self.data.mem, offset), view.strides)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, **options):
        return self

    def __dlpack_device__(self):
        return 2, 0

    def __getitem__(self, index):
        return self._view(self._elements[index])

    def __setitem__(self, index, value):
        on_this_card(self)[index] = on_this_card(value)

    def __bool__(self):
        return bool(self._elements)

    @property
    def real(self):
        return self._view(self._elements.real)

    @property
    def imag(self):
        return self._view(self._elements.imag)

    def swapaxes(self, first, second):
        return self._view(self._elements.swapaxes(first, second))

    def view(self, dtype):
        return self._view(self._elements.view(dtype))

    def get(self, order="C"):
        return self._elements.copy(order)

    def copy(self, order="C"):
        return asarray(on_this_card(self).copy(order))

    def transpose(self, axes):
        return self._view(self._elements.transpose(axes))

    def ravel(self):
        dense = self if self.flags.c_contiguous else self.copy()
        return dense._view(dense._elements.ravel())


empty = ndarray


def on_this_card(value):
    """An array's elements. CuPy computes on the current card, which may not reach another's memory."""
    assert not isinstance(value, np.ndarray), "CuPy takes none of NumPy's arrays"
    if isinstance(value, list | tuple):
        return type(value)(map(on_this_card, value))
    if not isinstance(value, ndarray):
        return value
    assert value.device.id == cuda.runtime.getDevice(), "the array is on another card"
    return value._elements


def asarray(array):
    dense = np.array(array, order="K")
    result = ndarray(dense.shape, dense.dtype, strides=dense.strides)
    result._elements[...] = dense
    return result


def zeros(shape, dtype=float):
    return asarray(np.zeros(shape, dtype))


def broadcast_to(array, shape):
    return array._view(np.broadcast_to(array._elements, shape))


def copyto(destination, source, where=None):
    np.copyto(destination._elements, source._elements, where=True if where is None else where._elements)


def from_dlpack(array):
    return array.__dlpack__()


def asnumpy(array):
    return array.get()


def through_numpy(function):
    """A card raises no floating-point warnings."""

    def call(*args, **options):
        with np.errstate(all="ignore"):
            found = function(*on_this_card(args), **options)
        return tuple(map(asarray, found)) if isinstance(found, tuple) else asarray(found)

    return call


def flushed(x):
    """CuPy compiles its kernels to take float32's subnormal numbers for 0."""
    return x * ~(abs(x) < np.finfo("f").tiny) if getattr(x, "dtype", None) in (np.float32, np.complex64) else x


def _arithmetic(function):
    return through_numpy(lambda *args, **options: function(*map(flushed, args), **options))


def _argsort(values, axis=-1):
    """Stable. One axis of floats goes by their bits, so a NaN whose sign is set comes first."""
    try:
        cuda.alloc(values.nbytes * 2)
    except MemoryError:
        raise MemoryError("std::bad_alloc") from None
    if values.ndim == 1 and values.dtype.char in "fd":
        return np.lexsort((values, ~(np.isnan(values) & np.signbit(values))))
    return np.argsort(values, axis, kind="stable")


for _name in ("add", "mul", "and", "or", "lt", "gt", "eq", "neg", "abs"):
    setattr(ndarray, f"__{_name}__", _arithmetic(getattr(np.ndarray, f"__{_name}__")))
ndarray.max, ndarray.all, maximum, exp, isfinite = map(_arithmetic, (np.max, np.all, np.maximum, np.exp, np.isfinite))
concatenate, tri = map(through_numpy, (np.concatenate, np.tri))
argsort, take_along_axis, where = map(through_numpy, (_argsort, np.take_along_axis, np.where))
sort = through_numpy(lambda values, axis: np.take_along_axis(values, _argsort(values, axis), axis))


def get_default_memory_pool():
    return cuda.memory.pool


fft, linalg = import_module("cupy.fft"), import_module("cupy.linalg")  # They are made of the above.
