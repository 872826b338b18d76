"""The options that CUDA source is compiled with, and its way to machine code through NVRTC and the disk cache."""

from __future__ import annotations

from anfray.api.errors import DeviceError
from anfray.backends import cache

# Arithmetic is exact as written. CuPy's own compiler would flush subnormal numbers to zero, so it is not used.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--disable-warnings")
OLDEST = (12, 1)  # The first to allow a kernel more than 4 KB of parameters.


def machine_code(source: str, architecture: str) -> bytes:
    from cupy.cuda import nvrtc

    try:
        version = tuple(nvrtc.getVersion())
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"the GPU needs NVRTC, CUDA's compiler library, which could not be loaded ({error})"
        ) from None
    if version < OLDEST:
        raise DeviceError("the GPU needs CUDA {}.{} or later, and found {}.{}".format(*OLDEST, *version))
    if int(architecture) not in (supported := nvrtc.getSupportedArchs()):
        advice = "anfray[cuda12]" if int(architecture) < min(supported) else "a later nvidia-cuda-nvrtc"
        raise DeviceError(
            f"CUDA {version[0]}.{version[1]} cannot compile for this GPU, of compute capability "
            f"{int(architecture) / 10}: install {advice} in its place"
        )
    options = [*OPTIONS, f"--gpu-architecture=sm_{architecture}"]
    key = cache.key_of(source, str(version), *options)
    code: bytes | None = cache.read(key)
    if code is None:
        program = nvrtc.createProgram(source, "anfray.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            code = bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError:
            raise DeviceError(f"NVRTC could not compile for this GPU:\n{nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)
        cache.write(key, code)
    return code
