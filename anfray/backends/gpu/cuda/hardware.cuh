// Number types, and all that is written in PTX.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 { u16 bits; };

#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
// For what the scalar code uses around each piece of array work. In a long program, calls compile far sooner.
#if LONG_PROGRAM
#define REPEATED OUTLINE
#else
#define REPEATED INLINE
#endif

template <class T> INLINE T* in_global_memory(char* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return (T*)pointer;
}

INLINE u32 add_release(u32* counter, u32 amount) {
    u32 old;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(old) : "l"(counter), "r"(amount) : "memory");
    return old;
}

INLINE u32 load_acquire(u32* counter) {
    u32 value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    return value;
}

INLINE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

INLINE f32 from_half(f16 x) {
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
    return result;
}

INLINE f16 to_half(f32 x) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    return result;
}

INLINE f16 to_half(f64 x) {
    f16 result;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(x));
    return result;
}

#if __CUDA_ARCH__ >= 800
INLINE f32 minimum(f32 x, f32 y) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

INLINE f32 maximum(f32 x, f32 y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}
#endif
