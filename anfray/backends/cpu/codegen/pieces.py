"""Cuts a very long function into pieces, each an LLVM function, since LLVM's time grows faster than a function does."""

from __future__ import annotations

from collections.abc import Iterator

from anfray.backends.cpu.codegen import scalars
from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I32, I64, PTR
from anfray.backends.cpu.signature import WORD
from anfray.kernels import loop_ir
from anfray.kernels.nests import all_blocks, inner_blocks

_LONG = 1500  # Statements, nested ones included. A shorter block is left whole.
_PIECE = 400
_LEEWAY = 4  # In a loop a block may be so many times as long, as passing values to pieces slows each trip by half.


class Sizes:
    """Counts the statements of a function's blocks, and groups those of long ones."""

    def __init__(self, body: loop_ir.Block) -> None:
        self._counts: dict[loop_ir.Block, int] = {}
        self._repeating: set[loop_ir.Block] = set()  # Those that may jump back to a loop outside themselves.
        self._in_loops: set[loop_ir.Block] = set()
        blocks = all_blocks(body)
        for block in blocks:
            for statement in block.statements:
                if isinstance(statement, loop_ir.Loop) or block in self._in_loops:
                    self._in_loops.update(inner_blocks(statement))
        for block in reversed(blocks):
            self._counts[block] = sum(map(self._count, block.statements))
            if isinstance(block.exit, loop_ir.Repeat) or any(map(self._repeats, block.statements)):
                self._repeating.add(block)

    def __getitem__(self, block: loop_ir.Block) -> int:
        return self._counts[block]

    def is_long(self, block: loop_ir.Block) -> bool:
        return self._counts[block] > _LONG * (_LEEWAY if block in self._in_loops else 1)

    def _count(self, statement: loop_ir.Statement) -> int:
        return 1 + sum(self._counts[block] for block in inner_blocks(statement))

    def _repeats(self, statement: loop_ir.Statement) -> bool:
        return isinstance(statement, loop_ir.If) and not self._repeating.isdisjoint(inner_blocks(statement))

    def grouped(self, block: loop_ir.Block) -> Iterator[loop_ir.Statement | list[loop_ir.Statement]]:
        """The statements that stay in place, and as lists, the runs that become pieces."""
        run: list[loop_ir.Statement] = []
        size = 0
        for statement in block.statements:
            count = self._count(statement)
            stays = not self.is_long(block) or count > _LONG or self._repeats(statement)
            if run and (stays or size + count > _PIECE):
                yield run
                run, size = [], 0
            if stays:
                yield statement
            else:
                run.append(statement)
                size += count
        if run:
            yield run


class PieceFrame:
    """The stack memory in which values pass between a function and its pieces. A value gets a slot when one asks."""

    def __init__(self, whole: LlvmFunction) -> None:
        self._whole = whole
        self._pointers = {whole: LlvmValue(whole, PTR, "%frame")}
        self._offsets: dict[object, int] = {}
        self._zeroed: list[int] = []
        self._made_by_pieces: dict[loop_ir.Value, LlvmValue] = {}
        self._wanted: dict[loop_ir.Value, None] = {}  # What the piece that is being written needs of the whole.

    def open_piece(self) -> LlvmFunction:
        """`status = piece(state, frame, depth)`. It stays open until `close`, for stores to be added to its end."""
        piece = self._whole.module.function(self._whole.module.fresh("piece"), I32, [PTR, PTR, I64])
        self._pointers[piece] = piece.args[1]
        return piece

    def call_piece(
        self,
        piece: LlvmFunction,
        made: dict[loop_ir.Value, LlvmValue],
        own: dict[loop_ir.Value, LlvmValue],
        state: LlvmValue,
        depth: LlvmValue,
    ) -> LlvmValue:
        """`made` are the piece's values, and `own` those of the whole."""
        f, frame = self._whole, self._pointers[self._whole]
        for value in self._wanted:
            f.store(frame + self._offsets[value], own[value])
        self._wanted.clear()
        self._made_by_pieces |= made
        return f.call(piece, I32, state, frame, depth)

    def fetch(self, f: LlvmFunction, value: loop_ir.Value) -> LlvmValue:
        """A value that another function defines."""
        is_new = value not in self._offsets
        offset = self._offsets.setdefault(value, WORD * len(self._offsets))
        if (made := self._made_by_pieces.get(value)) is None:
            assert f is not self._whole, "the loop IR uses a value that it has not defined"
            self._wanted[value] = None
        elif is_new:
            made.function.store(self._pointers[made.function] + offset, made)
        return f.load(scalars.type_of_kind(value.kind), self._pointers[f] + offset)

    def zeroed(self, f: LlvmFunction, size: int) -> LlvmValue:
        """Memory that is zero when the whole function is entered, and that its pieces do not lose."""
        self._zeroed += range(WORD * len(self._offsets), WORD * len(self._offsets) + size, WORD)
        self._offsets |= {object(): offset for offset in self._zeroed[-size // WORD :]}
        return self._pointers[f] + self._zeroed[-size // WORD]

    def close(self) -> None:
        _, *pieces = self._pointers
        for piece in pieces:
            piece.ret(0)
        if pieces or self._zeroed:
            self._whole.stack(WORD * len(self._offsets), WORD, name="%frame")
        for offset in self._zeroed:
            place = self._whole.emit_at_entry(PTR, f"getelementptr i8, ptr %frame, i64 {offset}")
            self._whole.do_at_entry(f"store i64 0, {place}")
