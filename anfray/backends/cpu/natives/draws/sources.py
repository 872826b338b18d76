"""A Generator or a RandomState as native code sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue, Operand
from anfray.backends.cpu.codegen.types import BOOL, F64, I64, PTR, U32, U64, VOID, Type
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.natives.draws import layouts
from anfray.backends.cpu.natives.draws.site import Site
from anfray.backends.cpu.natives.draws.twister import Twister
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object, external
from anfray.backends.cpu.support.records import Field, call

_LONG_WORK = 1 << 18  # Cycles of drawing from which other threads are let run meanwhile.


class Bits:
    """NumPy's bitgen_t."""

    state = Field(0, PTR)
    next_uint64 = Field(8, PTR)
    next_uint32 = Field(16, PTR)
    next_double = Field(24, PTR)

    @staticmethod
    def next(bits: LlvmValue, function: Field, result: Type) -> LlvmValue:
        return bits.function.call(function.get(bits), result, Bits.state.get(bits))


class Source:
    def __init__(self, cls: type, generator: LlvmValue) -> None:
        layout = layouts.layout_of(cls)
        assert layout is not None
        self.cls, self.generator, self.f, self.layout = cls, generator, generator.function, layout
        self.is_legacy = cls is np.random.RandomState

    @property
    def bits(self) -> LlvmValue:
        return self.generator + self.layout.bits

    def _next(self, called: Callable[[], LlvmValue], inline: Callable[[Twister], LlvmValue]) -> LlvmValue:
        """A RandomState nearly always has an MT19937, which is quicker without a call."""
        if not self.is_legacy:
            return called()
        f = self.f
        f.module.imports["anfray.MT19937"] = layouts.twister_function
        is_twister = Bits.next_double.get(self.bits).eq(external(f, "anfray.MT19937"))
        with f.when(is_twister, likely=True) as otherwise:
            words = Bits.state.get(self.bits)
            value = inline(Twister(words, words + 4 * layouts.TWISTER_WORDS))
            found = f.variable(value.type, value)
            otherwise()
            found.set(called())
        return found.get()

    def uniform(self) -> LlvmValue:
        """In [0, 1)."""
        return self._next(lambda: Bits.next(self.bits, Bits.next_double, F64), Twister.uniform)

    def half_word(self) -> LlvmValue:
        """32 bits, in a uint64."""
        return self._next(lambda: Bits.next(self.bits, Bits.next_uint32, U32).to(U64), Twister.half_word)

    def word(self) -> LlvmValue:
        return Bits.next(self.bits, Bits.next_uint64, U64)

    def in_numpy(self, name: str, result: Type, *args: LlvmValue) -> LlvmValue:
        """Call one of NumPy's C functions, which all take the bits first."""
        self.f.module.imports[name] = layouts.function_address
        return self.f.call(name, result, self.bits, *args)


def compiled_once(result: Type) -> Callable[[Callable[..., object]], Callable[..., LlvmValue]]:
    """Makes `build(source, *values)` a function of its own, compiled once per machine, which its callers only call."""

    def decorate(build: Callable[..., object]) -> Callable[..., LlvmValue]:
        @functools.wraps(build)
        def call_it(source: Source, *values: LlvmValue) -> LlvmValue:
            def write(f: LlvmFunction, generator: LlvmValue, *args: LlvmValue) -> Any:
                return build(Source(source.cls, generator), *args)

            name = f"anfray.{source.cls.__name__}.{build.__name__}"
            source.f.module.separate(name, result, [PTR, *(value.type for value in values)], write)
            return source.f.call(name, result, source.generator, *values)

        return call_it

    return decorate


def open_source(site: Site, work: Operand | None = None) -> Source:
    """Comes last of all that may leave the draw to Python. `work` is in cycles, if it may be much."""
    s, source = site.s, Source(site.cls, site.generator)
    if work is not None:
        s.spend(work)
    s.take_gil()
    lock = site.f.load(PTR, site.generator + source.layout.lock)
    s.python_if(Object.cls.get(lock).ne(s.constant(Made(layouts.lock_class))))
    s.python_if(site.f.load(I64, lock + source.layout.is_taken).ne(0))
    return source


@contextmanager
def long_draw(site: Site, source: Source, work: LlvmValue) -> Iterator[None]:
    """Around code that cannot fail. If it is long, it holds the generator's lock instead of the GIL, as NumPy does."""
    f, s = site.f, site.s
    if work.constant is not None and work.constant < _LONG_WORK:
        yield
        return
    args, is_locked = f.stack(2 * WORD, WORD), f.variable(BOOL, False)

    def call_lock(method: str, count: int) -> LlvmValue:
        answer = call(f, "PyObject_VectorcallMethod", PTR, s.constant(method), args, count, f.const(PTR, 0))
        call(f, "Py_DecRef", VOID, answer)  # A bool or None, so only its address matters.
        return answer

    with f.when(work >= _LONG_WORK):
        f.store(args, f.load(PTR, site.generator + source.layout.lock))
        f.store(args + WORD, external(f, "_Py_FalseStruct"))
        # A thread that has just won the lock still needs the GIL before it draws, so keeping that is safe too.
        with f.when(call_lock("acquire", 2).eq(external(f, "_Py_TrueStruct"))):
            is_locked.set(True)
            call(f, "Py_IncRef", VOID, f.load(PTR, args))
            call(f, "anfray.drop_gil", VOID, s.state)
    yield
    with f.when(is_locked.get()):
        s.take_gil()
        call_lock("release", 1)
        call(f, "Py_DecRef", VOID, f.load(PTR, args))
