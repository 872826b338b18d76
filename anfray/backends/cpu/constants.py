"""The Python objects that a program's native code uses. No address is in the code: it finds them in a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from anfray.backends.cpu.signature import Signature
from anfray.boundary.callbacks import PythonCall
from anfray.boundary.reconstruct import everything_in
from anfray.boundary.structure import Fixed
from anfray.vm.sunk import Statement, Step


class Made(NamedTuple):
    """Stands for `function(*args)`, which each process calls as it loads the code. Both must be picklable."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()


class _Own(NamedTuple):
    """One of the unit's own objects, by its position. A copy from the cache would be another object."""

    position: int


def _own_objects(statements: Sequence[Statement]) -> Iterator[Any]:
    for step in statements:
        if isinstance(step, Step) and isinstance(call := step.attrs.get("call"), PythonCall):
            yield call
            yield call.function
            for part in everything_in((call.arguments, call.forms)):
                yield part.value if type(part) is Fixed else getattr(part, "cls", None)


def for_storing(constants: Sequence[Any], statements: Sequence[Statement]) -> list[Any]:
    positions = {id(each): position for position, each in enumerate(_own_objects(statements))}
    return [_Own(positions[id(each)]) if id(each) in positions else each for each in constants]


def loaded(stored: Sequence[Any], statements: Sequence[Statement]) -> list[Any]:
    own = list(_own_objects(statements)) if stored else []
    return [own[x.position] if type(x) is _Own else x.function(*x.args) if type(x) is Made else x for x in stored]


def address_of(constant: Any) -> int:
    """Native code is given a Signature's table, and any other object itself."""
    return constant.address if isinstance(constant, Signature) else id(constant)
