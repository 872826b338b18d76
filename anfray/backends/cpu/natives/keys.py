"""Making an object of a number, to be a key."""

from __future__ import annotations

from anfray.backends.cpu.interop.making import Maker, can_make
from anfray.backends.cpu.natives.registry import native
from anfray.backends.cpu.natives.step import NativeStep, Parts
from anfray.backends.cpu.support import counting
from anfray.boundary.callbacks import PythonCall
from anfray.boundary.containers import same
from anfray.boundary.survey import ANYTHING
from anfray.kernels import OperationUse
from anfray.ops import host


def _makes_a_key(use: OperationUse) -> bool:
    call = use.attrs["call"]
    if getattr(call, "function", None) is not same or call.forms != (ANYTHING,):
        return False
    positional, named = call.split_arguments()
    return len(positional) == 1 and not named and can_make(call.arguments)


@native(host.library, when=_makes_a_key)
def _key(s: NativeStep, *values: Parts, call: PythonCall) -> list[Parts]:
    s.take_gil()
    maker = Maker(s.state, s.around.constant)
    owner = counting.hold(s.state, made := maker.make(call.split_arguments()[0][0], values))
    maker.drop(made)
    s.fail_for_memory_if(owner.eq(0))
    return [Parts(ANYTHING, (owner,))]
