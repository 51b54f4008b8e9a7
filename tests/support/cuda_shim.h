// Lets g++ build a .cu file without barriers or shared memory, and run its threads one by one.
#define _GLIBCXX_BITS_SPECFUN_H  // Bessel functions and the like, which take most of a build's time.
#include <math.h>
#include <string.h>

#define __global__
#define __device__

struct Index { unsigned x, y, z; };
static Index gridDim, blockDim, blockIdx, threadIdx;

static inline float __uint_as_float(unsigned bits) { float f; memcpy(&f, &bits, 4); return f; }
static inline unsigned __float_as_uint(float f) { unsigned bits; memcpy(&bits, &f, 4); return bits; }
static inline unsigned atomicAdd(unsigned* total, unsigned more) { return (*total += more) - more; }

#include KERNEL_FILE

// Every parameter is a pointer, and a function ignores those that it does not have.
typedef void* P;
typedef void (*Kernel)(P, P, P, P, P, P, P, P, P, P, P, P);

static Index place(unsigned long long n, Index size) {
    return {unsigned(n % size.x), unsigned(n / size.x % size.y), unsigned(n / size.x / size.y)};
}

extern "C" void run_grid(Kernel kernel, const Index* grid, const Index* block, P* a, int backwards) {
    gridDim = *grid;
    blockDim = *block;
    const unsigned long long threads = 1ull * block->x * block->y * block->z;
    const unsigned long long total = threads * grid->x * grid->y * grid->z;
    for (unsigned long long i = 0; i < total; ++i) {
        const unsigned long long n = backwards ? total - 1 - i : i;
        blockIdx = place(n / threads, gridDim);
        threadIdx = place(n % threads, blockDim);
        kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
    }
}
