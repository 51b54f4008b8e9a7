// Lets g++ build a .cu file without barriers or shared memory, and run its threads one by one.
#include <math.h>
#include <string.h>

#define __global__
#define __device__

struct Index { unsigned x, y, z; };
static Index gridDim, blockDim, blockIdx, threadIdx;

static inline float __uint_as_float(unsigned bits) { float f; memcpy(&f, &bits, 4); return f; }
static inline unsigned __float_as_uint(float f) { unsigned bits; memcpy(&bits, &f, 4); return bits; }

#include KERNEL_FILE

// Every parameter is a pointer, taken from `next` in order.
template <typename... Parameters> struct Call {
    Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
};
template <typename... Parameters> static void call(void (*kernel)(Parameters...), void** next) {
    Call<Parameters...>{kernel, static_cast<Parameters>(*next++)...};
}
template <typename... Parameters> static int arity(void (*)(Parameters...)) {
    return sizeof...(Parameters);
}

static Index place(unsigned long long n, Index size) {
    return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

extern "C" int parameter_count() { return arity(KERNEL_NAME); }

extern "C" void run_grid(const Index* grid, const Index* block, void** arguments, int backwards) {
    gridDim = *grid;
    blockDim = *block;
    const unsigned long long threads = 1ull * block->x * block->y * block->z;
    const unsigned long long total = threads * grid->x * grid->y * grid->z;
    for (unsigned long long i = 0; i < total; ++i) {
        const unsigned long long n = backwards ? total - 1 - i : i;
        blockIdx = place(n / threads, gridDim);
        threadIdx = place(n % threads, blockDim);
        call(KERNEL_NAME, arguments);
    }
}
