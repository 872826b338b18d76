"""The `random` module's generator.

Its other methods are compiled from these: see `frontend/library/python/random.py`.
"""

from __future__ import annotations

import math
import sys

import numpy as np

from anfray.backends.cpu.codegen.emitter import LlvmValue
from anfray.backends.cpu.codegen.types import BOOL, F64, I32, I64, PTR, U64, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.math import libm
from anfray.backends.cpu.natives.draws.layouts import TWISTER_POSITION
from anfray.backends.cpu.natives.draws.site import WIDE, Site
from anfray.backends.cpu.natives.draws.twister import Twister
from anfray.backends.cpu.support.objects import Object, external, none
from anfray.backends.cpu.support.records import call
from anfray.boundary.draws import numeric_type
from anfray.ir.types import INT


def _twister(generator: LlvmValue) -> Twister:
    return Twister(generator + (TWISTER_POSITION + 4), generator + TWISTER_POSITION)


def _bits(generator: LlvmValue, count: LlvmValue) -> LlvmValue:
    """From 1 to 64 of them. Whole words come first, and a last one gives its highest bits."""
    f = generator.function
    found = f.variable(U64, _twister(generator).half_word())
    with f.when(count <= 32, likely=True) as otherwise:
        found.set(found.get() >> (32 - count))
        otherwise()
        found.set(found.get() | (_twister(generator).half_word() >> (64 - count) << 32))
    return found.get()


def _below(site: Site, limit: LlvmValue) -> LlvmValue:
    """For a WIDE limit."""
    f = site.f
    site.s.python_if((limit <= 0) | (limit >= 2**64))
    site.s.take_gil()
    count = 64 - f.call("llvm.ctlz.i64", U64, limit.to(U64), f.const(BOOL, False))
    with f.loop() as loop:
        found = _bits(site.generator, count)
        f.jump_if(found < limit.to(U64), loop.done)
    return found.to(I64)


def _random(site: Site) -> LlvmValue:
    site.s.take_gil()
    return _twister(site.generator).uniform()


def _getrandbits(site: Site) -> LlvmValue:
    count = site.number(site.draw.operands[0])
    site.s.python_if((count < 1) | (count > 63))
    site.s.take_gil()
    return _bits(site.generator, count.to(U64))


def _randint(site: Site) -> LlvmValue:
    first, last = (site.number(bound, WIDE) for bound in site.draw.operands)
    of_last = numeric_type(site.draw.operands[1])
    if of_last != INT:  # Python adds 1 to it, which may wrap round.
        site.s.python_if(last.eq(int(np.iinfo(of_last.dtype).max)))
    return first.to(I64) + _below(site, last - first + 1)


def _randrange(site: Site) -> LlvmValue:
    f = site.f
    start, stop, step = map(site.number, site.draw.operands)
    if step.constant == 1:
        return start + _below(site, stop.to(WIDE) - start.to(WIDE))
    is_rising = step > 0
    site.s.python_if(~is_rising.select(start < stop, (step < 0) & (start > stop)))
    distance = is_rising.select(stop - start, start - stop).to(U64)
    count = (distance - 1) // is_rising.select(step, f.const(I64, 0) - step).to(U64) + 1
    return start + step * _below(site, count.to(WIDE))


def _gauss(site: Site) -> LlvmValue:
    """Box and Muller's method. It makes two, and the generator keeps one in its attribute `gauss_next`."""
    f, s = site.f, site.s
    s.take_gil()
    name = s.constant(Made(sys.intern, ("gauss_next",)))
    attributes = call(f, "PyObject_GenericGetDict", PTR, site.generator, f.const(PTR, 0))
    s.fail_for_memory_if(attributes.eq(0))
    call(f, "Py_DecRef", VOID, attributes)  # The generator still holds it.
    kept = call(f, "PyDict_GetItem", PTR, attributes, name)
    s.python_if(kept.eq(0))
    is_empty = kept.eq(none(f))
    s.python_if(~is_empty & Object.cls.get(kept).ne(external(f, "PyFloat_Type")))
    z = f.variable(F64)
    with f.when(is_empty) as otherwise:
        angle = _twister(site.generator).uniform() * math.tau
        radius = f.intrinsic("sqrt", -2.0 * libm.scalar(f, "log", [1.0 - _twister(site.generator).uniform()]))
        z.set(libm.scalar(f, "cos", [angle]) * radius)
        spare = call(f, "PyFloat_FromDouble", PTR, libm.scalar(f, "sin", [angle]) * radius)
        s.fail_for_memory_if(spare.eq(0))
        call(f, "PyDict_SetItem", I32, attributes, name, spare)
        call(f, "Py_DecRef", VOID, spare)
        otherwise()
        z.set(f.load(F64, kept + Object.BYTES))
        call(f, "PyDict_SetItem", I32, attributes, name, none(f))
    mu, sigma = (site.number(each, F64) for each in site.draw.operands)
    return mu + z.get() * sigma


WRITERS = {
    "random": _random,
    "getrandbits": _getrandbits,
    "randint": _randint,
    "randrange": _randrange,
    "gauss": _gauss,
}
