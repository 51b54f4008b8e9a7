// All kernels include this. A launch covers a batch: blockIdx.x picks a row of the job table, and
// the blocks along y share that job.
//
// SOURCE and TARGET are the element types. Compiled without fused multiply-add, sums and products
// equal the CPU's to the bit, except that CuPy has subnormal floats flushed to zero.
// NVRTC has no standard headers, so no kernel includes one.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
struct Half { u16 bits; };
struct Brain { u16 bits; };

#ifndef SOURCE
#define SOURCE u8
#endif
#ifndef TARGET
#define TARGET float
#endif

// ---- Conversion: rounded away from zero at ties, and saturated ----

__device__ inline float widen(Half value) {
    u32 size = value.bits & 0x7FFFu, sign = (value.bits & 0x8000u) << 16;
    if (size >= 0x7C00u) return __uint_as_float(sign | 0x7F800000u | size << 13);
    if (size >= 0x0400u) return __uint_as_float(sign | ((size << 13) + 0x38000000u));
    // A subnormal is reached through normal floats only, as CuPy compiles with flush-to-zero.
    return __uint_as_float(sign | __float_as_uint(float(size) / 16777216.0f));
}
__device__ inline float widen(Brain value) { return __uint_as_float(u32(value.bits) << 16); }
__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }
__device__ inline u64 widen(u64 value) { return value; }
template <typename Integer> __device__ inline i64 widen(Integer value) { return value; }

template <typename Integer> struct Narrow {
    static constexpr bool is_signed = Integer(-1) < Integer(1);
    static constexpr u64 most = ~0ull >> (64 - 8 * sizeof(Integer) + is_signed);
    static constexpr i64 least = is_signed ? -i64(most) - 1 : 0;

    static __device__ Integer from(u64 value) { return Integer(value > most ? most : value); }
    static __device__ Integer from(i64 value) {
        return value >= 0 ? from(u64(value)) : Integer(value < least ? least : value);
    }
    static __device__ Integer from(float value) { return from_whole(roundf(value)); }
    static __device__ Integer from(double value) { return from_whole(round(value)); }
    template <typename Real> static __device__ Integer from_whole(Real value) {
        if (value != value) return 0;
        if (value >= Real(most)) return Integer(most);
        return value <= Real(least) ? Integer(least) : Integer(value);
    }
};

template <typename Type> struct Plain {
    template <typename Wide> static __device__ Type from(Wide value) { return Type(value); }
};
template <> struct Narrow<bool> {
    template <typename Wide> static __device__ bool from(Wide value) {
        return !(fabs(double(value)) < 0.5);
    }
};
template <> struct Narrow<float> : Plain<float> {};
template <> struct Narrow<double> : Plain<double> {};

template <> struct Narrow<Half> {
    template <typename Wide> static __device__ Half from(Wide value) {
        u32 whole = __float_as_uint(float(value)), size = whole & 0x7FFFFFFFu;
        u32 bits = (size - 0x38000000u + 0xFFFu + (size >> 13 & 1)) >> 13;  // ties to even
        if (size < 0x38800000u) bits = __float_as_uint(__uint_as_float(size) + 0.5f) - 0x3F000000u;
        if (size >= 0x47800000u) bits = size > 0x7F800000u ? 0x7E00u : 0x7C00u;
        return Half{u16(bits | (whole >> 16 & 0x8000u))};
    }
};

template <> struct Narrow<Brain> {
    template <typename Wide> static __device__ Brain from(Wide value) {
        const u32 whole = __float_as_uint(float(value));
        if ((whole & 0x7FFFFFFFu) > 0x7F800000u) return Brain{u16(0x7FC0u | (whole >> 16 & 0x8000u))};
        return Brain{u16((whole + 0x7FFFu + (whole >> 16 & 1)) >> 16)};  // ties to even
    }
};

__device__ inline u32 first_item() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ inline u32 item_stride() { return gridDim.y * blockDim.x; }
