"""Python's ints, of any size. `loop_ir.Exact` describes the two parts of one.

Each operation does what 64 bits can, and has the rest done exactly where that is needed. Facts prove most excesses 0,
and sweeping removes those that nothing reads, so a product that is masked to 64 bits is one wrapping multiplication.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anfray.ir.conventions import HANDLE_MARK
from anfray.ir.types import FLOAT, INT, ScalarType
from anfray.kernels.arrays import Element
from anfray.kernels.builder import LoopBuilder
from anfray.kernels.facts import INT64
from anfray.kernels.loop_ir import FLOAT_BITS, MOST_EXCESS, Const, Value
from anfray.kernels.translation.maps import apply_form
from anfray.kernels.translation.small_ints import RING
from anfray.ops import arithmetic, python
from anfray.ops.python import INT_MIN
from anfray.ops.scalar import FLOAT64, UINT64, Real
from anfray.vm.sunk import Step

_UINT32 = np.dtype("uint32")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Whole(NamedTuple):
    low: Value
    excess: Value


class Integers:
    def __init__(self, b: LoopBuilder) -> None:
        self.b = b
        self._words: dict[Whole, Value] = {}  # That each was unpacked from.
        self._naturals: dict[Whole, bool] = {}  # Those that may be big, but are not negative.
        self._lowerings: dict[Any, Callable[..., Element]] = {
            **{getattr(python, op): functools.partial(self._ring, op) for op in ("add", "sub", "mul")},
            **{getattr(python, op): functools.partial(self._compare, op) for op in ("eq", "ne", *_MIRRORED)},
            **{op: functools.partial(self._bitwise, op.name[3:]) for op in (python.and_, python.or_, python.xor)},
            python.neg: lambda x: self._ring("sub", self.constant(0), x),
            python.invert: lambda x: self._bitwise("xor", x, self.constant(-1)),
            python.absolute: self._absolute,
            python.floordiv: self._floordiv,
            python.mod: self._mod,
            python.truediv: self._truediv,
            python.lshift: self._lshift,
            python.rshift: self._rshift,
            python.power: self._power,
            python.bit_length: self._bit_length,
            python.range_length: self._range_length,
            python.select: self._select,
        }

    def lower(self, step: Step, args: Sequence[Any], *, is_small: bool) -> Element | None:
        """None for a step that is no arithmetic on ints. See `Survey.is_small`."""
        types = [each.type for each in (*step.args, *step.results)]
        if INT not in types:
            return None
        args = [
            Whole(*map(self.b.facts.resolve, x)) if type_ == INT else x for x, type_ in zip(args, types, strict=False)
        ]
        if step.op is python.convert:
            return self._converted(*args, *types, is_small)  # type: ignore[call-arg]
        if is_small and step.op in RING:
            return self._small(step.op.name[3:], *args)
        return self._lowerings[step.op](*args) if step.op in self._lowerings else None

    # Between the forms of an int

    def constant(self, number: int) -> Whole:
        low = (number - INT_MIN) % 2**64 + INT_MIN
        if number.bit_length() < 127:
            return Whole(self.b.int(low), self.b.int((number - low) >> 64))
        return Whole(self.b.int(low), *self.b.exact(self.b.true, "constant", [Const(INT64, number)], self.b.zero))

    def fits(self, x: Element) -> bool:
        """Whether it is certain to fit an int64."""
        return self.b.facts.resolve(x[1]) is self.b.zero

    def _exceeds(self, *ints: Element) -> Value:
        return self.b.ne(functools.reduce(functools.partial(self._bits, "or"), (x[1] for x in ints)), 0)

    def _known(self, x: Whole) -> int | None:
        low, excess = map(self.b.known, x)
        return None if low is None or excess is None else int(low + (excess << 64))

    def clamped(self, x: Element) -> Value:
        """As an index, a bound of a slice or a size, the nearest int64 does what the int itself would."""
        return self.b.exact(self._exceeds(x), "clamp", x, x[0])[0]

    def _as_position(self, x: Element, *or_failed: Value) -> Whole:
        self.b.refuse(self.b.any(self._exceeds(x), *or_failed), IndexError, python.INDEX_TOO_LARGE)
        return Whole(x[0], self.b.zero)

    def _has_the_mark(self, word: Value) -> Value:
        if all(abs(end) <= 2**62 for end in self.b.facts.range(word)):
            return self.b.false
        mark: Value = Real(self.b, word).cast(_UINT32).eq(HANDLE_MARK).value
        return mark

    def packed(self, x: Element) -> Value:
        if (word := self._words.get(Whole(*x))) is not None:
            return word
        return self.b.exact(self.b.any(self._exceeds(x), self._has_the_mark(x[0])), "pack", x, x[0])[0]

    def unpacked(self, word: Value, *, fits: bool = False) -> Whole:
        excess, low = self.b.exact(self._has_the_mark(word), "unpack", [word], self.b.zero, word)
        whole = Whole(low, self.b.zero if fits else excess)
        self._words[whole] = word
        return whole

    def _unsigned(self, low: Value) -> Whole:
        """The int from 0 to 2**64 - 1 that has these bits."""
        return Whole(low, self.b.compute("cast", self.b.lt(low, 0), kind=INT64))

    def _exactly(self, needed: Value, op: str, args: Sequence[Element], usual: Element) -> Whole:
        excess, low = self.b.exact(needed, op, [part for x in args for part in x], usual[1], usual[0])
        return Whole(low, excess)

    def _as_int64s(self, op: Any, *args: Element) -> Whole:
        return Whole(apply_form(self.b, op.scalar, *(x[:1] for x in args))[0], self.b.zero)

    # Arithmetic

    def _ring(self, op: str, x: Whole, y: Whole) -> Whole:
        """The low part of the result depends only on those of the operands."""
        b = self.b
        needed = b.any(b.compute(f"{op}_overflows", x.low, y.low), self._exceeds(x, y))
        result = Whole(b.compute(op, x.low, y.low), *b.exact(needed, op, (*x, *y), b.zero))
        if op != "sub" and self._is_natural(x) and self._is_natural(y):
            b.facts.learn(self._naturals, result, True)
        return result

    def _is_natural(self, x: Whole) -> bool:
        return x in self._naturals or (self.fits(x) and self.b.facts.range(x.low)[0] >= 0)

    def _divided(self, x: Whole, y: Whole) -> tuple[Value, Value]:
        """The quotient and the remainder, if both ints fit."""
        if x in self._naturals and (divisor := self._known(y) or 0) in range(1, 2**63) and divisor.bit_count() > 1:
            return self.b.compute("quot", x.low, y.low), self.b.compute("rem", x.low, y.low)  # They need no rounding.
        quotient, rest = arithmetic.floor_divmod(Real(self.b, x.low), Real(self.b, y.low))
        return quotient.value, rest.value

    def _small(self, op: str, x: Whole, y: Whole) -> Whole:
        self._as_position(x)
        self._as_position(y, self.b.compute(f"{op}_overflows", x.low, y.low))
        return Whole(self.b.compute(op, x.low, y.low), self.b.zero)

    def _select(self, condition: Element, x: Whole, y: Whole) -> Whole:
        return Whole(*(self.b.select(condition[0], *pair) for pair in zip(x, y, strict=True)))

    def _absolute(self, x: Whole) -> Whole:
        return self._select(self._compare("lt", x, self.constant(0)), self._ring("sub", self.constant(0), x), x)

    def _bits(self, op: str, x: Value, y: Value | int) -> Value:
        return self.b.compute(op, x, self.b.int(y))

    def _high(self, x: Whole) -> Value:
        """Its bits from 64 on, in two's complement, unless it has a handle."""
        return self.b.add(x.excess, self._bits("shr", x.low, 63))

    def _with_high(self, low: Value, high: Value) -> Whole:
        return Whole(low, self.b.sub(high, self._bits("shr", low, 63)))

    def _has_handle(self, *ints: Whole) -> Value:
        return self.b.any(*(self.b.lt(MOST_EXCESS, x.excess) for x in ints))

    def _bitwise(self, op: str, x: Whole, y: Whole) -> Whole:
        """Hashes pass 63 bits on every other trip, so these take 128 without a branch."""
        b, low = self.b, self._bits(op, x.low, y.low)
        is_mask = [self.fits(z) and b.facts.range(z.low)[0] >= 0 for z in (x, y)]
        if (self.fits(x) and self.fits(y)) or (op == "and" and any(is_mask)):
            return Whole(low, b.zero)
        if op == "and" and any(z == self._unsigned(z.low) for z in (x, y)):
            return self._unsigned(low)
        usual = self._with_high(low, self._bits(op, self._high(x), self._high(y)))
        return Whole(low, *b.exact(self._has_handle(x, y), op, (*x, *y), usual.excess))

    def _count(self, count: Whole) -> Real:
        clamped = Real(self.b, self.clamped(count))
        (clamped < 0).raises(ValueError, "negative shift count")
        return clamped

    def _lshift(self, x: Whole, count: Whole) -> Whole:
        b, places = self.b, self._count(count)
        low = arithmetic.shift_left(Real(b, x.low), places)
        if places.known is not None and places.known < 63:
            loses_bits = b.compute("mul_overflows", x.low, b.int(1 << places.known))
        else:
            loses_bits = b.ne(arithmetic.shift_right(low, places).value, x.low)
        return Whole(low.value, *b.exact(b.any(loses_bits, self._exceeds(x)), "lshift", (*x, *count), b.zero))

    def _rshift(self, x: Whole, count: Whole) -> Whole:
        b, places = self.b, self._count(count)
        if self.fits(x) or places.known not in range(1, 64):
            usual = arithmetic.shift_right(Real(b, x.low), places).value, b.zero
            return self._exactly(self._exceeds(x), "rshift", (x, count), usual)
        kept = (Real(b, x.low).cast(UINT64) >> places.known).cast(INT64).value
        if x == self._unsigned(x.low):
            b.facts.narrow(kept, 0, (2**64 - 1) >> places.known)
            return Whole(kept, b.zero)
        low = self._bits("or", kept, self._bits("shl", self._high(x), 64 - places.known))
        usual = self._with_high(low, self._bits("shr", self._high(x), places.known))
        return self._exactly(self._has_handle(x), "rshift", (x, count), usual)

    def _divisor(self, y: Whole, op: Callable[[int, int], Any]) -> None:
        python.raise_like(Real(self.b, *self._compare("eq", y, self.constant(0))), op, 0, 0)

    def _floordiv(self, x: Whole, y: Whole) -> Whole:
        b = self.b
        self._divisor(y, operator.floordiv)
        needed = b.any(self._exceeds(x, y), b.all(b.eq(x.low, INT_MIN), b.eq(y.low, -1)))
        return self._exactly(needed, "floordiv", (x, y), (self._divided(x, y)[0], b.zero))

    def _mod(self, x: Whole, y: Whole) -> Whole:
        b, modulus = self.b, self._known(y)
        if modulus is not None and 0 < modulus <= 2**64 and modulus.bit_count() == 1:
            return self._bitwise("and", x, self.constant(modulus - 1))
        self._divisor(y, operator.mod)
        rest = self._exactly(self._exceeds(x, y), "mod", (x, y), (self._divided(x, y)[1], b.zero))
        if not self.fits(y):
            return rest
        if (bounds := b.facts.range(y.low))[0] > 0:
            b.facts.narrow(rest.low, 0, bounds[1] - 1)
        return Whole(rest.low, b.zero)

    def _truediv(self, x: Whole, y: Whole) -> Element:
        b, needed = self.b, self._exceeds(x, y)
        self._divisor(y, operator.truediv)
        if (divisor := self._known(y) or 0).bit_count() == 1 and x == self._unsigned(x.low):
            return ((Real(b, *self._converted(x, INT, FLOAT, False)) / divisor).value,)
        usual = arithmetic.rounded_ratio(Real(b, x.low), Real(b, b.select(needed, 1, y.low)))
        ratio, overflows = b.exact(needed, "truediv", (*x, *y), usual.value, b.false)
        b.refuse(overflows, OverflowError, "integer division result too large for a float")
        return (ratio,)

    def _power(self, x: Whole, y: Whole) -> Whole:
        b, exponent = self.b, self._known(y)
        if exponent is not None and 1 <= exponent <= 4:
            return functools.reduce(functools.partial(self._ring, "mul"), [x] * exponent)
        if self._known(x) == 2:
            return self._lshift(self.constant(1), y)
        usual, has_wrapped = python.wrapping_power(Real(b, x.low), Real(b, y.low))
        return self._exactly(b.any(has_wrapped.value, self._exceeds(x, y)), "pow", (x, y), (usual.value, b.zero))

    def _bit_length(self, x: Whole) -> Whole:
        length = self._exactly(self._exceeds(x), "bit_length", [x], self._as_int64s(python.bit_length, x)).low
        self.b.facts.narrow(length, 0, 64 if self.fits(x) else 2**56)
        return Whole(length, self.b.zero)

    def _range_length(self, start: Whole, stop: Whole, step: Whole) -> Whole:
        b, zero = self.b, self.constant(0)
        python.raise_like(Real(b, *self._compare("eq", step, zero)), range, 0, 0, 0)
        if all(map(self.fits, (start, stop, step))):
            length = self._unsigned(python.unsigned_range_length(*(Real(b, x.low) for x in (start, stop, step))).value)
            if b.known(b.compute("sub_overflows", stop.low, start.low)) is False and b.facts.range(step.low)[0] > 0:
                return Whole(b.max(length.low, 0), b.zero)
            return length
        length = self._ring("sub", zero, self._floordiv(self._ring("sub", start, stop), step))
        return self._select(self._compare("lt", length, zero), zero, length)

    def _compare(self, op: str, x: Element, y: Element) -> Element:
        """Either may be a float."""
        b = self.b
        if len(x) == 1 or (len(y) == 2 and self.fits(y) and not self.fits(x)):
            op, x, y = _MIRRORED.get(op, op), y, x
        if len(y) == 1:
            usual = arithmetic.exact_comparison(op)(Real(b, x[0]), Real(b, y[0])).value
            bits = b.compute("bitcast", y[0], kind=INT64)
            return b.exact(self._exceeds(x), op, (*x, bits, b.int(FLOAT_BITS)), usual)
        if self.fits(x) and op in ("eq", "ne"):
            is_equal = b.all(b.eq(x[0], y[0]), b.not_(self._exceeds(y)))
            return (is_equal if op == "eq" else b.not_(is_equal),)
        return b.exact(self._exceeds(x, y), op, (*x, *y), b.compute(op, x[0], y[0]))

    def first_position(self, start: Element, stop: Element) -> Whole:
        """Of a loop whose trips use their counter as an index."""
        if not self.fits(start):
            fails = self.b.all(self._exceeds(start), *self._compare("lt", start, stop))
            self.b.refuse(fails, IndexError, python.INDEX_TOO_LARGE)
        return Whole(self.clamped(start), self.b.zero)

    def below(self, counter: Element, bound: Element) -> Element:
        """`counter < bound`, for one that is never the largest int64. So a loop's test is one comparison."""
        return (self.b.lt(counter[0], self.clamped(bound)),)

    # Conversions

    def _converted(self, x: Element, source: ScalarType, to: ScalarType, is_small: bool) -> Element:
        if source == to:
            return x
        if to == INT:
            return self._from_number(Real(self.b, x[0]), is_small)
        b = self.b
        if to.dtype.kind == "b":
            return self._compare("ne", x, self.constant(0))
        if to.dtype.kind in "fc":
            is_unsigned = not self.fits(x) and x == self._unsigned(x[0])
            usual = Real(b, x[0]).cast(UINT64 if is_unsigned else INT64).cast(FLOAT64).value
            number, overflows = b.exact(b.false if is_unsigned else self._exceeds(x), "float", x, usual, b.false)
            b.refuse(overflows, OverflowError, "int too large to convert to float")
            return apply_form(b, python.convert.scalar, (number,), source=FLOAT, to=to)
        if to.dtype == UINT64 and not self.fits(x):
            is_negative = b.all(b.not_(self._exceeds(x)), b.lt(x[0], 0))
            b.refuse(is_negative, OverflowError, "Python integer {} out of bounds for uint64", x[0])
            b.refuse(b.ne(x[1], self._unsigned(x[0]).excess), OverflowError, python.INT_TOO_LARGE)
            return (b.compute("cast", x[0], kind=UINT64),)
        b.refuse(self._exceeds(x), OverflowError, python.INT_TOO_LARGE)
        return apply_form(b, python.convert.scalar, x[:1], source=INT, to=to)

    def _from_number(self, x: Real, is_small: bool) -> Whole:
        if x.dtype.kind != "f":
            low = x.cast(INT64).value
            whole = self._unsigned(low) if x.dtype == UINT64 else Whole(low, self.b.zero)
            return self._as_position(whole) if is_small else whole
        x = x.cast(FLOAT64)
        python.raise_like(x.isnan(), int, math.nan)
        python.raise_like(x.isinf(), int, math.inf)
        usual, is_large = Whole(x.cast(INT64).value, self.b.zero), (abs(x) >= 2.0**63).value
        if is_small:
            return self._as_position(usual, is_large)
        return self._exactly(is_large, "int", [(x.bitcast(INT64).value, self.b.int(FLOAT_BITS))], usual)
