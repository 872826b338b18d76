"""The GPU backend. A unit becomes one CUDA kernel, control flow included, which pauses when it needs the host.

Planning and rendering need neither CuPy nor a card. Only `open_device` does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anfray.api.errors import DeviceError
from anfray.backends.device import Device
from anfray.backends.gpu import cupy_calls
from anfray.ir.operation import Operation, Role
from anfray.ir.types import ObjectType, Type
from anfray.ops import host
from anfray.ops.exchange import exchange
from anfray.partition.abilities import Abilities

_OLDEST_CUPY = (14, 1)  # Before it, a sort that runs out of memory returns corrupt data.


def _lacks(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> str | None:
    """Whatever is cut to the CPU. Any other step that has no lowering stays, and the card pauses for NumPy."""
    from anfray.backends.cpu.natives import writer_for
    from anfray.kernels import OperationUse

    name = op.title_with(attrs)
    use = OperationUse(op, args, result, attrs)
    if cupy_calls.is_covered(op, args, attrs):
        return None
    if op.role is Role.LIBRARY and attrs["call"].listed:
        return f"{name} is native only on a CPU" if writer_for(use) else f"{name} is a library call"
    if op.role is Role.LIBRARY:
        return f"{name} works on an object that only a CPU can hold"
    if op.role is Role.HOST or op in (host.fail, exchange):
        return None
    if any(isinstance(type_, ObjectType) for type_ in (*args, *getattr(result, "items", [result]))):
        return f"{name} works on an object that only a CPU can hold"
    if writer_for(use) and _calls_numpy(op, args, result, attrs):
        return f"{name} is native only on a CPU"
    return None


def has_routine(name: str) -> bool:
    """Whether cuda/routines.cuh defines a function of this name."""
    from importlib.resources import files

    return f" void {name}(Crew crew" in (files(__name__) / "cuda" / "routines.cuh").read_text()


def _calls_numpy(op: Operation, args: Sequence[Type], result: Type, attrs: Mapping[str, Any]) -> bool:
    from anfray.kernels import OperationUse, lowering_for

    use = OperationUse(op, args, result, attrs)
    if op in (host.on_host, host.fail, exchange) or cupy_calls.is_covered(op, args, attrs):
        return False
    return not lowering_for(use, has_routine)


ABILITIES = Abilities(lacks=_lacks, calls_numpy=_calls_numpy, holds=lambda type_: not isinstance(type_, ObjectType))


def open_device(index: int, *, card: int | None = None, **options: Any) -> Device:
    """`card` is CUDA's number for the card, where that is not `index`, as in an actor that sees only its own."""
    try:
        import cupy
    except ImportError as error:
        raise DeviceError(
            f"GPU:{index} needs CuPy, which could not be imported ({error}). "
            f"Install anfray[cuda13] or anfray[cuda12], whichever matches the driver"
        ) from None
    try:
        cards = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"GPU:{index} needs an NVIDIA GPU and its driver ({error})") from None
    if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST_CUPY:
        raise DeviceError(
            "GPU:{} needs CuPy {}.{} or later, and found {}".format(index, *_OLDEST_CUPY, cupy.__version__)
        )
    card = index if card is None else card
    if card >= cards:
        raise DeviceError(f"GPU:{index} is missing: this process sees {cards} NVIDIA GPU{'s' * (cards != 1)}")
    try:
        from anfray.backends.gpu.device import GpuDevice
    except ImportError as error:  # cuBLAS is loaded only now.
        raise DeviceError(
            f"GPU:{index} needs CUDA's libraries, which anfray[cuda13] and anfray[cuda12] install ({error})"
        ) from None
    return GpuDevice(index, card)
