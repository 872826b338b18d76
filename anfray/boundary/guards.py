"""What compiled code assumes of a call, and whether that still holds."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from anfray.boundary.overlaps import Claim, are_apart
from anfray.boundary.scan import Leaf, Scan, Scanned
from anfray.boundary.structure import UNBOUND, Compound, Global, fingerprint
from anfray.ir.types import ArrayType, array_type, covers, with_run_time_dims


def _fits(compiled: Leaf, given: Leaf) -> bool:
    """Whether code for the first, with run-time dimensions, can take the second."""
    if not isinstance(compiled.type, ArrayType) or not isinstance(given.type, ArrayType):
        return compiled.type == given.type
    wide, narrow = with_run_time_dims(compiled.type), given.type
    if wide.writable != narrow.writable or not covers(wide, narrow):
        return False
    fitted = array_type(narrow.dtype, narrow.shape, wide.order, repeated=wide.repeated)
    return narrow.size == 0 or (fitted.order, fitted.repeated) == (narrow.order, narrow.repeated)


def matches(compiled: Sequence[Scanned], given: Sequence[Scanned], any_size: bool) -> bool:
    def one(old: Scanned, new: Scanned) -> bool:
        if type(old) is Leaf and type(new) is Leaf:
            is_alike = (old.device, old.split) == (new.device, new.split) and old.is_big >= new.is_big
            return is_alike and (_fits(old, new) if any_size else old.type == new.type)
        if type(old) is Compound and type(new) is Compound:
            return old[:2] == new[:2] and matches(old.items, new.items, any_size)
        return old == new

    return compiled == given or (len(compiled) == len(given) and all(map(one, compiled, given)))


def is_nan(number: Any) -> bool:
    return bool(number != number)


@dataclass
class Guards:
    arguments: list[Scanned] = field(default_factory=list)
    scanned: list[Global] = field(default_factory=list)  # These are scanned after the arguments, in order,
    variables: list[Scanned] = field(default_factory=list)  # and were found to be like this.
    fixed: list[tuple[Global, Any]] = field(default_factory=list)  # Each must still be this very object.
    functions: list[tuple[FunctionType, Any]] = field(default_factory=list)  # Each must still have this code.
    constants: dict[int, Hashable] = field(default_factory=dict)  # The fingerprints of leaves that are compiled in.
    wanted: frozenset[str] | None = None  # As the scan had it.
    apart: list[list[Claim]] = field(default_factory=list)  # For each family of leaves that might overlap.
    not_all_nan: set[tuple[int, ...]] = field(default_factory=set)  # Of leaves whose identity would then matter.

    def admit(self, arguments: Scan, any_size: bool) -> Scan | None:
        """Given arguments that match: the scan of all the call's inputs, if all else holds too."""
        scan = arguments
        if self.scanned:
            scan = arguments.continued()
            for variable in self.scanned:
                scan.add_variable(variable)
            if not matches(self.variables, scan.described, any_size):
                return None
        return scan if self.hold(scan.leaves) else None

    def hold(self, leaves: Sequence[Any]) -> bool:
        """Given inputs of the right types: whether the variables, constants and overlaps are as assumed."""
        for variable, value in self.fixed:
            if variable.namespace.get(variable.name, UNBOUND) is not value:
                return False
        for function, code in self.functions:
            if function.__code__ is not code or function.__defaults__ or function.__kwdefaults__:
                return False
        for position in self.constants:
            if fingerprint(leaves[position]) != self.constants[position]:
                return False
        for group in self.not_all_nan:
            if all(is_nan(leaves[position]) for position in group):
                return False
        for claims in self.apart:  # noqa: SIM110 - a generator would slow every call.
            if not are_apart(claims, leaves):
                return False
        return True

    def changed_variables(self) -> list[Hashable]:
        return [variable.key for variable, value in self.fixed if variable.get() is not value]
