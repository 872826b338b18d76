"""One compiled version of a function: when it may be reused, and how its results reach the caller."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any, cast

from anfray.api.errors import MAY_START_OVER, Fault, UserRaise, name_line, traceback_at
from anfray.boundary.classes import is_generator_class
from anfray.boundary.containers import is_container
from anfray.boundary.guards import matches
from anfray.boundary.overlaps import Claim, worth_checking
from anfray.boundary.reconstruct import FromValues, Reconstruction, Sources, Written
from anfray.boundary.scan import Scan, described_leaves, inputs_in
from anfray.boundary.survey import Contents
from anfray.ir.types import Dim, ObjectType, ScalarType, Shape
from anfray.ops.python import BEYOND_COMPILED_CODE
from anfray.runtime.invocation import Invocation, Remap
from anfray.runtime.runtime import devices_of
from anfray.vm.program import Input
from anfray.vm.sunk import Related, UsualShape

if TYPE_CHECKING:
    from anfray.driver.compiler import Compilation


def _copy_of(error: BaseException) -> BaseException:
    """Not by `copy`: Dask registers a way to copy every exception, which loses an AxisError's axis."""
    make, args, *_ = cast(tuple[Any, ...], error.__reduce__())
    made: BaseException = make(*args)
    vars(made).update(vars(error))
    return made


class Call:
    """The caller's side of one call."""

    __slots__ = ("has_acted", "leaves", "objects", "version", "written")

    def __init__(self, version: Version, leaves: Sequence[Any], objects: Sequence[Any]) -> None:
        self.version, self.leaves, self.objects = version, leaves, objects
        self.written: dict[int, Written] = {}
        self.has_acted = False

    def host(self, action: int, values: tuple[Any, ...]) -> None:
        self.has_acted = True
        self._make(self.version.actions[action], values)

    def result(self, values: tuple[Any, ...]) -> Any:
        result = self.version.result
        return values[result.position] if type(result) is FromValues else self._make(result, values)

    def error(self, fault: Fault) -> BaseException:
        error, is_users = fault.error, False
        if isinstance(error, UserRaise):
            action = self.version.actions[error.action]
            is_users = not isinstance(action, BaseException)
            error = self._make(action, error.values) if is_users else _copy_of(action)
        is_beyond = not is_users and str(error) in BEYOND_COMPILED_CODE
        if is_beyond and not self.has_acted and not any(each.written for each in self.version.program.inputs):
            error.add_note(MAY_START_OVER)
        if self.version.names_lines and not is_users:
            name_line(error, fault.location)
        return error.with_traceback(traceback_at(fault.location))

    def _make(self, reconstruction: Reconstruction, values: tuple[Any, ...]) -> Any:
        return reconstruction.make(Sources(values, self.leaves, self.objects, self.written))


class Version:
    names_lines = True  # In the messages of its errors.

    def __init__(self, compilation: Compilation, remap: Remap, run_time_dims: bool) -> None:
        translation = compilation.translation
        self.program = compilation.program
        self.remap, self.run_time_dims = remap, run_time_dims
        self.guards, self._wildcards = translation.guards, compilation.wildcards
        self.long_loops = translation.long_loops
        self.actions, self.result = translation.actions, translation.result
        # What a list holds is part of the scan, so later calls must not be scanned while this one changes it.
        lists = (each for each in self.program.inputs if is_container(each.type))
        self.rebinds = translation.rebinds or any(each.written for each in lists)
        self.guards.apart = _claims(self.program.inputs, translation.scan)

    @property
    def depends_on_runtime(self) -> bool:
        return bool(self._wildcards)

    def takes_arguments(self, scan: Scan, remap: Remap, *, any_size: bool = False) -> bool:
        return remap == self.remap and matches(self.guards.arguments, scan.described, any_size or self.run_time_dims)

    def admit(self, arguments: Scan, *, any_size: bool = False) -> Scan | None:
        if any(devices_of(kind) != devices for kind, devices in self._wildcards.items()):
            return None
        return self.guards.admit(arguments, any_size or self.run_time_dims)

    def favour_shapes_like(self, earlier: Version) -> None:
        """Tell the backend what this call's shapes have in common with an earlier one's."""
        if self.program.direct:
            self.program.segments[0].unit.usual_shapes = usual_shapes(self._shapes(), earlier._shapes())

    def _shapes(self) -> list[Shape]:
        return [getattr(leaf.type, "shape", ()) for leaf in inputs_in((*self.guards.arguments, *self.guards.variables))]

    def invocation(self, leaves: Sequence[Any], objects: Sequence[Any]) -> Invocation:
        call = Call(self, leaves, objects)
        return Invocation(self.program, leaves, call.host, call.result, call.error, self.rebinds, self)


def _claims(inputs: Sequence[Input], scan: Scan) -> list[list[Claim]]:
    """Random generators are a family of their own: two may share their source of bits, but nothing else holds one.

    The scan has seen that containers share no objects, so they can overlap only in their arrays.
    """
    families: dict[bool, list[Claim]] = defaultdict(list)
    for position, (each, leaf) in enumerate(zip(inputs, described_leaves(scan.described), strict=True)):
        if leaf.has_arrays if isinstance(leaf, Contents) else not isinstance(each.type, ScalarType):
            is_generator = isinstance(each.type, ObjectType) and is_generator_class(each.type.cls)
            families[is_generator].append(Claim(position, -1 if each.group is None else each.group, each.written))
    return list(filter(worth_checking, families.values()))


_SHORT_AXIS = 64  # Beyond this, code gains little by knowing a length.


def usual_shapes(now: Sequence[Shape], before: Sequence[Shape]) -> tuple[UsualShape, ...]:
    """A short axis that kept its length holds coordinates or channels, and axes that changed together will again.

    Gives nothing where that says too little to be worth code of its own.
    """
    if list(map(len, now)) != list(map(len, before)):
        return ()
    changes = [list(zip(*pair, strict=True)) for pair in zip(now, before, strict=True)]
    seen = {change for shape in changes for change in shape}
    shapes = tuple(tuple(_usual(*change, seen) for change in shape) for shape in changes)
    arrays_with = Counter(dim for shape in shapes for dim in {getattr(x, "name", x) for x in shape} - {None})
    return shapes if any(isinstance(dim, int) or count > 1 for dim, count in arrays_with.items()) else ()


def _usual(now: Dim, before: Dim, seen: Container[tuple[Dim, Dim]]) -> int | Related | None:
    if not now or not before:
        return None
    if now == before <= _SHORT_AXIS:
        return now
    excess = int(now > 2 and (now - 1, before - 1) in seen)  # Such as `indptr`, or the edges of bins.
    return Related(f"{before - excess} then {now - excess}", excess) if now > 1 else None
