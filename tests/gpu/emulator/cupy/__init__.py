"""As much of CuPy as anfray and its tests use, on the emulated card. All work is done by the time it is queued."""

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
        self.device = cuda.Device(0)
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
        self._elements[index] = value._elements

    def view(self, dtype):
        return self._view(self._elements.view(dtype))

    def get(self, order="C"):
        return self._elements.copy(order)

    def copy(self, order="C"):
        return asarray(self._elements.copy(order))

    def transpose(self, axes):
        return self._view(self._elements.transpose(axes))

    def ravel(self):
        dense = self if self.flags.c_contiguous else self.copy()
        return dense._view(dense._elements.ravel())


empty = ndarray


def asarray(array):
    dense = np.array(array, order="K")
    result = ndarray(dense.shape, dense.dtype, strides=dense.strides)
    result._elements[...] = dense
    return result


def zeros(shape, dtype=float):
    return asarray(np.zeros(shape, dtype))


def copyto(destination, source, where=None):
    np.copyto(destination._elements, source._elements, where=True if where is None else where._elements)


def from_dlpack(array):
    return array.__dlpack__()


def asnumpy(array):
    return array.get()


def _through_numpy(function):
    def call(*args, **options):
        args = [arg._elements if isinstance(arg, ndarray) else arg for arg in args]
        return asarray(function(*args, **options))

    return call


def _arithmetic(function):
    """CuPy compiles its kernels to take float32's subnormal numbers for 0."""

    def flushed(x):
        return x * ~(abs(x) < np.finfo("f").tiny) if getattr(x, "dtype", None) == np.float32 else x

    return _through_numpy(lambda *args: function(*map(flushed, args)))


def _argsort(values, axis=-1):
    """Stable. One axis of floats goes by their bits, so a NaN whose sign is set comes first."""
    try:
        cuda.alloc(values.nbytes * 2)
    except MemoryError:
        raise MemoryError("std::bad_alloc") from None
    if values.ndim == 1 and values.dtype.char in "fd":
        return np.lexsort((values, ~(np.isnan(values) & np.signbit(values))))
    return np.argsort(values, axis, kind="stable")


for _name in ("add", "and", "lt", "gt", "neg"):
    setattr(ndarray, f"__{_name}__", _arithmetic(getattr(np.ndarray, f"__{_name}__")))
argsort, take_along_axis, where = map(_through_numpy, (_argsort, np.take_along_axis, np.where))
sort = _through_numpy(lambda values, axis: np.take_along_axis(values, _argsort(values, axis), axis))


def get_default_memory_pool():
    return cuda.memory.pool
