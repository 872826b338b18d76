// The scalar operations that take more than one C operator.

template <class T> INLINE T load(char* pointer) { return *in_global_memory<T>(pointer); }
template <> INLINE bool load<bool>(char* pointer) { return load<u8>(pointer) != 0; }
template <class T> INLINE void store(char* pointer, T value) { *in_global_memory<T>(pointer) = value; }

// The same bytes as another type, cut short or padded with zeros.
template <class To, class From> INLINE To bits_as(From value) {
    To result{};
    memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

template <class T> INLINE T minimum(T x, T y) { return x < y || x != x ? x : y; }
template <class T> INLINE T maximum(T x, T y) { return x > y || x != x ? x : y; }
INLINE i64 ceil_div(i64 x, i64 y) { return (u64)(x + y - 1) / (u64)y; }
INLINE int within_int(i64 x) { return minimum<i64>(x, 1 << 30); }
INLINE i64 magnitude(i64 x) { return x < 0 ? -x : x; }

INLINE bool add_overflows(i64 x, i64 y) {
    const i64 sum = (u64)x + (u64)y;
    return ((x ^ sum) & (y ^ sum)) < 0;
}

INLINE bool sub_overflows(i64 x, i64 y) {
    const i64 difference = (u64)x - (u64)y;
    return ((x ^ y) & (x ^ difference)) < 0;
}

INLINE bool mul_overflows(i64 x, i64 y) { return __mul64hi(x, y) != (i64)((u64)x * (u64)y) >> 63; }

INLINE u64 ipow(u64 base, u64 exponent) {
    u64 result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

// Out of range, these give what NumPy gives on x86-64, where the GPU's own conversions would saturate.
template <class F> INLINE i32 truncate_i32(F x) { return fabs(x) < (F)0x1p31 ? (i32)x : (i32)(1u << 31); }
template <class F> INLINE i64 truncate_i64(F x) { return fabs(x) < (F)0x1p63 ? (i64)x : (i64)(1ull << 63); }
template <class F> INLINE u64 truncate_u64(F x) {
    return x >= (F)0x1p63 ? truncate_i64(x - (F)0x1p63) ^ (1ull << 63) : truncate_i64(x);
}

// Integers wrap, which C promises only of unsigned ones.
template <class T> struct Wrapping { typedef u32 Type; };
template <> struct Wrapping<i64> { typedef u64 Type; };
template <> struct Wrapping<u64> { typedef u64 Type; };
template <> struct Wrapping<f32> { typedef f32 Type; };
template <> struct Wrapping<f64> { typedef f64 Type; };

#define COMBINER(Name, expression)                             \
    struct Name {                                              \
        template <class T> static INLINE T combine(T x, T y) { \
            typedef typename Wrapping<T>::Type W;              \
            return (T)(expression);                            \
        }                                                      \
    };
COMBINER(Add, (W)x + (W)y)
COMBINER(Sub, (W)x - (W)y)
COMBINER(Mul, (W)x * (W)y)
COMBINER(Min, minimum(x, y))
COMBINER(Max, maximum(x, y))
COMBINER(And, (W)x & (W)y)
COMBINER(Or, (W)x | (W)y)
COMBINER(Last, y)
template <class Op> constexpr bool overwrites = false;
template <> constexpr bool overwrites<Last> = true;
