"""Counting owners from a program's own code, which is optimised where the support library is not."""

from __future__ import annotations

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import PTR, VOID
from anfray.backends.cpu.support.records import Owner, State, call


def join_ring(state: LlvmValue, owner: LlvmValue) -> None:
    following = Owner.next.get(state)
    Owner.next.set(owner, following)
    Owner.previous.set(owner, state)
    Owner.previous.set(following, owner)
    Owner.next.set(state, owner)


def leave_ring(owner: LlvmValue) -> None:
    previous, following = Owner.previous.get(owner), Owner.next.get(owner)
    Owner.next.set(previous, following)
    Owner.previous.set(following, previous)


def retain(owner: LlvmValue) -> None:
    with owner.function.when(owner.ne(0), likely=True):
        Owner.count.add(owner, 1)


def release(state: LlvmValue, owner: LlvmValue) -> None:
    f = state.function
    f.call(f.module.shared("release", VOID, [PTR, PTR], _release), VOID, state, owner)


def _release(f: LlvmFunction, state: LlvmValue, owner: LlvmValue) -> None:
    with f.when(owner.eq(0)):
        f.ret()
    with f.when(Owner.count.get(owner) > 1):
        Owner.count.add(owner, -1)
        f.ret()
    # A loop over a real container holds and lets go of an object on each trip, so its owner is kept for the next.
    with f.when(Owner.size.get(owner).eq(Owner.FOREIGN) & State.thread_state.get(state).eq(0)):
        leave_ring(owner)
        Owner.next.set(owner, State.spare_owners.get(state))
        State.spare_owners.set(state, owner)
        call(f, "Py_DecRef", VOID, Owner.object.get(owner))
        f.ret()
    call(f, "anfray.release", VOID, state, owner)


def hold(state: LlvmValue, held: LlvmValue) -> LlvmValue:
    """With the GIL: an owner that has a new reference to a Python object, or null if memory has run out."""
    f = state.function
    return f.call(f.module.shared("hold", PTR, [PTR, PTR], _hold), PTR, state, held)


def _hold(f: LlvmFunction, state: LlvmValue, held: LlvmValue) -> LlvmValue:
    owner = f.variable(PTR, State.spare_owners.get(state))
    with f.when(owner.get().ne(0), likely=True) as otherwise:
        State.spare_owners.set(state, Owner.next.get(owner.get()))
        join_ring(state, owner.get())
        otherwise()
        owner.set(call(f, "anfray.allocate", PTR, state, 0))
        with f.when(owner.get().eq(0)):
            f.ret(0)
        Owner.size.set(owner.get(), Owner.FOREIGN)
    Owner.object.set(owner.get(), held)
    call(f, "Py_IncRef", VOID, held)
    return owner.get()
