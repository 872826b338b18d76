// The float32 functions whose CUDA forms are 3 or 4 ULP off. These are within about 1, and all but never use float64,
// which most cards compute 64 times more slowly. They are made of exact operations, so every card gives the same bits.

// A number to about 46 bits, as a sum. `high` is that sum, rounded.
struct Wide { f32 high, low; };

INLINE Wide tidy(f32 larger, f32 smaller) {
    const f32 sum = larger + smaller;
    return {sum, smaller - (sum - larger)};
}

INLINE Wide operator+(Wide x, Wide y) {
    const f32 sum = x.high + y.high, of_y = sum - x.high;
    return tidy(sum, (x.high - (sum - of_y)) + (y.high - of_y) + (x.low + y.low));
}

INLINE Wide operator*(Wide x, Wide y) {
    const f32 product = x.high * y.high;
    return tidy(product, fmaf(x.high, y.low, fmaf(x.low, y.high, fmaf(x.high, y.high, -product))));
}

INLINE Wide operator/(Wide x, Wide y) {
    const f32 quotient = x.high / y.high;
    return tidy(quotient, fmaf(-quotient, y.low, fmaf(-quotient, y.high, x.high) + x.low) / y.high);
}

INLINE constexpr Wide widen(f64 constant) { return {(f32)constant, (f32)(constant - (f32)constant)}; }
INLINE bool is_finite(f32 x) { return fabsf(x) <= 0x1.fffffep127f; }
INLINE bool has_sign(f32 x) { return bits_as<i32>(x) < 0; }
INLINE f32 infinity_f32() { return bits_as<f32>(0x7f800000); }

// The lowest power comes first. All coefficients here are those of Taylor series.
INLINE f32 polynomial(f32 x, f32 last) { return last; }
template <class... Rest> INLINE f32 polynomial(f32 x, f32 first, Rest... rest) {
    return fmaf(polynomial(x, rest...), x, first);
}

INLINE f32 hypot_f32(f32 x, f32 y) {
    const f32 large = fmaxf(fabsf(x), fabsf(y)), small = minimum(fabsf(x), fabsf(y));  // Only `small` keeps a NaN.
    const f32 scale = large > 0x1p50f ? 0x1p-70f : large < 0x1p-50f ? 0x1p90f : 1;
    const f32 back = large > 0x1p50f ? 0x1p70f : large < 0x1p-50f ? 0x1p-90f : 1;
    const f32 a = large * scale, b = small * scale;
    return large == infinity_f32() ? large : sqrtf(fmaf(a, a, b * b)) * back;
}

INLINE f32 atan2_f32(f32 y, f32 x) {
    if (x != x || y != y) return x + y;
    const f32 large = fmaxf(fabsf(x), fabsf(y)), small = fminf(fabsf(x), fabsf(y));
    Wide t = large && is_finite(large) ? Wide{small} / Wide{large} : Wide{is_finite(small) ? 0.f : 1.f};
    // The angle is a number of eighths of a turn, and that of a slope `t` below tan(pi / 8) to either side.
    f32 eighths = t.high > 0.4142f, side = 1;
    if (eighths) t = (t + Wide{-1}) / (t + Wide{1});
    if (fabsf(y) > fabsf(x)) eighths = 2 - eighths, side = -side;
    if (has_sign(x)) eighths = 4 - eighths, side = -side;
    const f32 z = t.high * t.high;
    const f32 series = polynomial(z, -1 / 3., 1 / 5., -1 / 7., 1 / 9., -1 / 11., 1 / 13., -1 / 15., 1 / 17., -1 / 19.);
    const Wide rest = tidy(side * t.high, side * fmaf(t.high * z, series, t.low));
    return copysignf((Wide{eighths} * widen(0.7853981633974483) + rest).high, y);
}

OUTLINE f32 tan_of_large(f32 x) { return tan((f64)x); }

INLINE f32 tan_f32(f32 x) {
    if (!(fabsf(x) < 0x1p17f)) return tan_of_large(x);
    const f32 quarters = rintf(x * 0.63661977f);  // Of a turn. The next three constants add up to one.
    const Wide r = Wide{fmaf(quarters, -0x1.921fb6p0f, x)} + Wide{quarters} * Wide{0x1.777a5cp-25f, 0x1.ee59dap-50f};
    const Wide square = r * r;
    const f32 z = square.high;
    const f32 odd = polynomial(z, -1 / 6., 1 / 120., -1 / 5040., 1 / 362880.);
    const f32 even = polynomial(z, 1 / 24., -1 / 720., 1 / 40320., -1 / 3628800.);
    const Wide sine = tidy(r.high, fmaf(r.high * z, odd, r.low));
    const Wide cosine = Wide{1} + Wide{z * -0.5f, fmaf(z * z, even, square.low * -0.5f)};
    const bool turned = (int)quarters & 1;
    const f32 ratio = ((turned ? cosine : sine) / (turned ? sine : cosine)).high;
    return x == 0 ? x : turned ? -ratio : ratio;
}

// Near enough to the rounded power that one which float32 can hold, such as 3 ** 5, is exact.
INLINE f32 pow_f32(f32 x, f32 y) {
    if (x == 1 || y == 0) return 1;
    const bool whole = y == truncf(y), odd = whole && y * 0.5f != truncf(y * 0.5f);
    if (x != x || y != y || (x < 0 && is_finite(x) && !whole)) return bits_as<f32>(0x7fc00000);

    // The logarithm of m, between sqrt(1/2) and sqrt(2), is 2 atanh(s).
    constexpr Wide LN2 = widen(0.6931471805599453);
    int exponent = 0;
    f32 m = frexpf(fabsf(x), &exponent);
    if (m < 0.70710678f) m *= 2, exponent--;
    const Wide s = Wide{m - 1} / tidy(1, m), z = s * s;
    const Wide series = widen(1 / 3.) + Wide{z.high * polynomial(z.high, 1 / 5., 1 / 7., 1 / 9., 1 / 11., 1 / 13.)};
    const Wide half = s + s * z * series;
    const Wide t = Wide{y} * (Wide{(f32)exponent} * LN2 + Wide{2 * half.high, 2 * half.low});

    f32 size = x == -1 ? 1 : (fabsf(x) > 1) == (y > 0) ? infinity_f32() : 0;
    if (x != 0 && is_finite(x) && fabsf(t.high) < 110) {
        const f32 doublings = rintf(t.high * 1.44269504f);
        const Wide r = t + Wide{-doublings} * LN2, square = r * r;
        const f32 rest = polynomial(r.high, 1 / 6., 1 / 24., 1 / 120., 1 / 720., 1 / 5040., 1 / 40320.);
        const Wide bend = {square.high * 0.5f, fmaf(square.high * r.high, rest, square.low * 0.5f)};
        size = ldexpf((tidy(1, r.high) + Wide{bend.high, bend.low + r.low}).high, (int)doublings);
    }
    return has_sign(x) && odd ? -size : size;
}
