"""Streams and events have nothing to wait for. Cards after the first, if a test asks for any, share its pool."""

import ctypes
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import emulated_cublas
import emulated_driver
from emulated_card import ARRAYS, BLOCKS_PER_PROCESSOR, PROCESSORS, build_kernel, card, load, require_on_card

from . import memory
from .memory import CUDARuntimeError, Memory, MemoryPointer, UnownedMemory, alloc, alloc_pinned_memory  # noqa: F401


def _nothing(*args):
    pass


class _Thread(threading.local):
    def __init__(self):
        self.stream, self.entered = Stream.null, [Stream.null]


def _set_device(number):
    """It makes a context there, which takes memory."""
    cards_with_contexts.add(number)
    memory.current.context = number + 1


class CUDADriverError(RuntimeError):
    pass


class Device(nullcontext):
    compute_capability = "90"

    def __init__(self, number):
        super().__init__()
        self.id, self.attributes = number, {"MultiProcessorCount": PROCESSORS}


class Stream:
    synchronize = _nothing

    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def use(self):
        _thread.stream = self

    def __enter__(self):
        _thread.entered.append(self)
        self.use()

    def __exit__(self, *error):
        """It goes back to the last stream that was entered, whichever was in use."""
        _thread.entered.pop()
        _thread.entered[-1].use()


class Event:
    record = synchronize = _nothing

    def __init__(self, disable_timing):
        pass


class Module:
    def load(self, code):
        card()
        self._library = load(code)
        for name in ARRAYS:
            if hasattr(self._library, name):
                card().admit(self.get_global_var(name), ctypes.c_size_t.in_dll(self._library, f"{name}_bytes").value)

    def get_function(self, name):
        return SimpleNamespace(ptr=self.get_global_var("kernel"))

    def get_global_var(self, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, name))


def get_current_stream():
    return _thread.stream


def _copy(target, source, size, direction, stream):
    require_on_card(target if direction == runtime.memcpyHostToDevice else source, size)
    ctypes.memmove(target, source, size)


def _copy_between_cards(target, target_card, source, source_card, size):
    memory.require_on(target_card, target, size)
    memory.require_on(source_card, source, size)
    ctypes.memmove(target, source, size)


def _launch_together(kernel, blocks, _y, _z, threads, _ty, _tz, _shared, stream, parameters):
    if blocks > PROCESSORS * BLOCKS_PER_PROCESSOR:
        raise CUDADriverError("too many blocks in a cooperative launch")
    size, address = ctypes.c_size_t.from_address(kernel).value, ctypes.c_void_p.from_address(parameters).value
    copy = ctypes.create_string_buffer(ctypes.string_at(address, size))

    def work():
        if problem := card().launch(kernel, blocks, threads, ctypes.byref(ctypes.pointer(copy))):
            raise CUDADriverError(problem.decode())

    emulated_driver.queue(stream, work)


def _launch(kernel, blocks, *others):
    assert blocks == 1, "only a cooperative launch has its blocks on the card at once"
    _launch_together(kernel, blocks, *others[:-1])


def _compile(program, options):
    program.code = build_kernel(program.source, options[-1].rpartition("_")[2])


emulated_driver.install()
emulated_cublas.install()
Stream.null = Stream(null=True)
_thread, cards_with_contexts = _Thread(), set()
function = SimpleNamespace(Module=Module)
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: 1,
    getDevice=lambda: memory.current.card,
    setDevice=_set_device,
    getDeviceProperties=lambda number: {"name": b"An emulated card"},
    memcpyHostToDevice=1,
    memcpyDeviceToHost=2,
    memcpyAsync=_copy,
    memcpyPeer=_copy_between_cards,
)
driver = SimpleNamespace(
    CUDADriverError=CUDADriverError,
    ctxGetCurrent=lambda: memory.current.context,
    ctxSetCurrent=lambda context: setattr(memory.current, "context", context),
    occupancyMaxActiveBlocksPerMultiprocessor=lambda *kernel: BLOCKS_PER_PROCESSOR,
    launchKernel=_launch,
    launchCooperativeKernel=_launch_together,
)
nvrtc = SimpleNamespace(
    NVRTCError=(),  # g++'s complaints are the emulator's own, and nothing should catch them.
    getVersion=lambda: (999, 0),  # No real version, so that no cache confuses their code.
    getSupportedArchs=lambda: (75, 80, 86, 89, 90, 100, 120),  # As in CUDA 13.
    createProgram=lambda source, *names: SimpleNamespace(source=source),
    compileProgram=_compile,
    getCUBIN=lambda program: program.code,
    destroyProgram=_nothing,
)
