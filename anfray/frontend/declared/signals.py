"""Fourier transforms, and SciPy's filters for signals and images."""

# mypy: disallow-untyped-defs=False, disallow-untyped-calls=False

import functools

from anfray.frontend.declared.arguments import (
    Unknown,
    chosen,
    covered,
    dtype_of,
    either,
    has_size,
    is_array,
    is_complex,
    is_python,
    known,
    ndim,
    numeric,
    parts_of,
    rank,
    writes,
)
from anfray.frontend.declared.results import (
    B1,
    C16,
    F2,
    F4,
    F8,
    I4,
    I8,
    as_complex,
    common,
    double,
    inexact,
    like,
    new,
    real,
    some_float,
    vector,
)
from anfray.frontend.declared.table import declare, into, with_parameters
from anfray.ir.types import INT

in_signal, in_ndimage = functools.partial(declare, "scipy.signal"), functools.partial(declare, "scipy.ndimage")


# Transforms


def _transformed(x, to):
    """Half precision is widened, and integers go to double."""
    return like(x, to(common(inexact(x), F4)))


def _check_axes(x, s, axes):
    covered(ndim(x) and all(each is None or rank(each) for each in (s, axes)), "it transforms no axis")


def _transforms(names, to):
    """Declares NumPy's and SciPy's transforms of these names. `to` makes their dtype real or complex."""

    def in_numpy(a, s=None, axes=None, norm=None):
        _check_axes(a, s, axes)
        dtype = either(F2, F4) if dtype_of(a) == F2 and to is real else _transformed(a, to)
        return like(a, dtype, None if axes is None and s is None else "?")

    def in_scipy(x, s=None, axes=None, norm=None, overwrite_x=False, workers=None):
        _check_axes(x, s, axes)
        return like(x, _transformed(x, to), "C")

    for name in names.split():
        declare("scipy.fft", name, lambda x, n=None, axis=-1, norm=None, overwrite_x=False, workers=None: in_scipy(x))
        declare("scipy.fft", f"{name}2 {name}n", in_scipy)
        if "h" in name:  # These ignore `out`, and so do some of those over several axes.
            declare("numpy.fft", name, lambda a, n=None, axis=-1, norm=None: in_numpy(a))
        else:
            declare("numpy.fft", name, lambda a, n=None, axis=-1, norm=None, out=None: in_numpy(a))
            declare("numpy.fft", f"{name}2 {name}n", in_numpy)


_transforms("fft ifft rfft ihfft", as_complex)
_transforms("irfft hfft", real)


@declare("scipy.fft", "dct dst idct idst")
def _dct(x, type=2, n=None, axis=-1, norm=None, overwrite_x=False, workers=None, orthogonalize=None):
    return _transformed(x, dtype_of)


@declare("scipy.fft", "dctn dstn idctn idstn")
def _dctn(x, type=2, s=None, axes=None, norm=None, overwrite_x=False, workers=None, orthogonalize=None):
    _check_axes(x, s, axes)
    return _dct(x)


@declare("numpy.fft scipy.fft", "fftfreq rfftfreq")
def _fftfreq(n, d=1.0):
    return new(double(d), max(1, ndim(d)))


declare("scipy.fft", "next_fast_len", lambda target, real=False: INT)


# Signals


def _filtered(x, *coefficients):
    return like(x, some_float(x, *coefficients), "?")


@in_signal("convolve correlate")
def _convolve(in1, in2, mode="full", method="auto"):
    covered(ndim(in1) and ndim(in2), "it is given a scalar")
    return new(common(in1, in2), ndim(in1), "?")


@in_signal("fftconvolve oaconvolve")
def _fftconvolve(in1, in2, mode="full", axes=None):
    covered(ndim(in1) and ndim(in2), "it is given a scalar")
    if has_size(in1, 0) or has_size(in2, 0):
        return vector(F8)
    # Axes of length 1 are not transformed, and if that is all of them the arrays are only multiplied.
    may_multiply = dtype_of(in1).kind in "biu" and dtype_of(in2).kind in "biu"
    return new(common(in1, in2) if may_multiply and either(False, True) else some_float(in1, in2), ndim(in1), "?")


@in_signal("lfilter")
def _lfilter(b, a, x, axis=-1, zi=None):
    result = _filtered(x, b, a, zi)
    return result if zi is None else (result, result)


@in_signal("sosfilt")
def _sosfilt(sos, x, axis=-1, zi=None):
    writes(sos)  # It changes nothing, but refuses an array that is read-only.
    result = _filtered(x, sos, zi)
    return result if zi is None else (result, new(result, result.ndim + 1, "?"))


@in_signal("filtfilt")
def _filtfilt(b, a, x, axis=-1, padtype="odd", padlen=None, method="pad", irlen=None):
    return _filtered(x, b, a)


@in_signal("butter")
def _butter(N, Wn, btype="low", analog=False, output="ba", fs=None):
    """The denominator is made real if its roots are in conjugate pairs, which a NaN spoils."""
    covered(known(output) in ("ba", "sos"), "it gives zeros and poles")
    may_be_nan = any(type(each) is Unknown or each != each for each in parts_of((Wn, fs)))
    return new(F8, 2) if output == "sos" else (vector(F8), vector(either(F8, C16) if may_be_nan else F8))


@in_signal("detrend")
def _detrend(data, axis=-1, type="linear", bp=0, overwrite_data=False):
    return _filtered(data)


@in_signal("resample")
def _resample(x, num, t=None, axis=0, window=None, domain="time"):
    covered(known(domain) == "time", "it is given a spectrum")
    covered(ndim(t) < 2, "its times are no vector")
    resampled = _filtered(x, None if is_python(num) and window is None else F8)
    return resampled if t is None else (resampled, vector(some_float(t, F8)))


@in_signal("savgol_filter")
def _savgol_filter(x, window_length, polyorder, deriv=0, delta=1.0, axis=-1, mode="interp", cval=0.0):
    return like(x, F4 if dtype_of(x) == F4 else F8, "C")


@in_signal("welch")
def _welch(
    x,
    fs=1.0,
    window=None,
    nperseg=None,
    noverlap=None,
    nfft=None,
    detrend="constant",
    return_onesided=True,
    scaling="density",
    axis=-1,
    average="mean",
):
    covered(not is_complex(fs), "its frequency is complex")
    if has_size(x, 0):
        return like(x, F8, "C"), like(x, F8, "C")
    return vector(F8), like(x, real(some_float(x)), "?")


in_signal("sosfiltfilt", lambda sos, x, axis=-1, padtype="odd", padlen=None: _sosfilt(sos, x))
in_signal(
    "convolve2d correlate2d", lambda in1, in2, mode="full", boundary="fill", fillvalue=0: new(common(in1, in2), 2, "?")
)
in_signal("hilbert", lambda x, N=None, axis=-1: like(x, as_complex(some_float(x)), "?"))
in_signal("medfilt", lambda volume, kernel_size=None: new(volume, max(1, ndim(volume))))


# Images


def _image(input, output, weights=None, axes=None):
    """`output` is an array, a dtype or None. Complex weights make the result complex."""
    if is_array(output):
        return into(output)
    covered(ndim(input), "it is given a scalar")
    dtype = chosen(output, as_complex(input) if is_complex(input, weights) else input)
    covered(is_complex(dtype) or not is_complex(input, weights), "its output has no room for complex numbers")
    return new(dtype, ndim(input) if axes is None else axes)


def _filter(given):
    covered(not is_complex(given.get("sigma")), "its sigma is complex")
    return _image(given["input"], given["output"], given.get("weights"))


_FILTERS = {
    "convolve correlate": "weights | output mode cval origin * axes",
    "convolve1d correlate1d": "weights | axis output mode cval origin",
    "gaussian_filter": "sigma | order output mode cval truncate * radius axes",
    "gaussian_filter1d": "sigma | axis order output mode cval truncate * radius",
    "gaussian_laplace gaussian_gradient_magnitude": "sigma | output mode cval",
    "laplace": "| output mode cval * axes",
    "maximum_filter median_filter minimum_filter": "| size footprint output mode cval origin * axes",
    "uniform_filter": "| size output mode cval origin * axes",
    "maximum_filter1d minimum_filter1d uniform_filter1d": "size | axis output mode cval origin",
    "prewitt sobel": "| axis output mode cval",
    "rotate": "angle | axes reshape output order mode cval prefilter",
    "shift": "shift | output order mode cval prefilter",
    "zoom": "zoom | output order mode cval prefilter * grid_mode",
}
for _names, _parameters in _FILTERS.items():
    in_ndimage(_names, with_parameters(f"input {_parameters}", _filter))


@in_ndimage("binary_dilation binary_erosion binary_opening binary_closing")
def _binary(input, structure=None, iterations=1):
    return new(B1, ndim(input))


in_ndimage("binary_fill_holes", lambda input, structure=None: new(B1, ndim(input)))
in_ndimage("distance_transform_edt", lambda input, sampling=None: new(F8, max(1, ndim(input))))


@in_ndimage("map_coordinates")
def _map_coordinates(input, coordinates, output=None, order=3, mode="constant", cval=0.0, prefilter=True):
    return _image(input, output, axes=ndim(coordinates) - 1)


@in_ndimage("label")
def _label(input, structure=None, output=None):
    """An image of 2**31 pixels or more gets labels of 64 bits."""
    if is_array(output):
        into(output)
        return INT
    size = numeric(input).size if ndim(input) else 1  # type: ignore[union-attr]
    is_huge = either(False, True) if size is None else size >= 2**31 - 2
    return new(chosen(output, I8 if is_huge else I4), ndim(input)), INT
