"""LLVM's scalar and vector types."""

from __future__ import annotations

from typing import NamedTuple

from anfray.ir.types import DType


class Type(NamedTuple):
    kind: str  # NumPy's letters b, i, u and f; p for a pointer; v for nothing.
    bits: int
    lanes: int = 1  # 1 is a scalar.

    def __str__(self) -> str:
        if self.kind == "f":
            name = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            name = "ptr" if self.kind == "p" else "void" if self.kind == "v" else f"i{self.bits}"
        return name if self.lanes == 1 else f"<{self.lanes} x {name}>"

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> Type:
        return self.vector(1)

    @property
    def integer(self) -> Type:
        """The signed integers of the same size."""
        return Type("i", self.bits, self.lanes)

    @property
    def unsigned(self) -> Type:
        return Type("u", self.bits, self.lanes)

    @property
    def size(self) -> int:
        """Bytes in memory, of one lane."""
        return max(1, self.bits // 8)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell it."""
        name = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return name if self.lanes == 1 else f"v{self.lanes}{name}"


VOID, BOOL, PTR = Type("v", 0), Type("b", 1), Type("p", 64)
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("f", 32), Type("f", 64)


def type_of(dtype: DType) -> Type:
    """float16 is only ever moved, so it travels as its bits."""
    if dtype.kind == "b":
        return BOOL
    return U16 if dtype.char == "e" else Type(dtype.kind, dtype.itemsize * 8)
