// Reducing and normalising. The structs mirror totals.py and standardized.py.

#include "../common/batch.cuh"
#include "../common/walk.cuh"

// ---- Reduce the middle axis of three: one thread per lane, and then one per result ----

enum Mode { SUM, SQUARES, LEAST, MOST };
enum Ending { AS_IT_IS, WRAPPED, DIVIDED, ROOT, INVERSE_ROOT };

struct TotalJob {
    const SOURCE* source;
    TARGET* target;
    void* partial;
    const float* centre;
    i64 centre_step, outer, reduced, inner, lanes, mode, ending, is_signed;
    double divisor, epsilon, scale, start;
};

// Integers stay exact, and floats add up in double.
template <typename Wide> struct Exact { typedef Wide Type; };
template <> struct Exact<float> { typedef double Type; };
typedef Exact<decltype(widen(SOURCE()))>::Type Own;

__device__ inline i64 plus(i64 a, i64 b) { return i64(u64(a) + u64(b)); }
template <typename T> __device__ inline T plus(T a, T b) { return a + b; }

template <typename T> __device__ inline T merge(T total, T value, i64 mode) {
    if (mode == LEAST) return value < total ? value : total;
    if (mode == MOST) return value > total ? value : total;
    return plus(total, value);
}

template <typename T> __device__ inline T start_of(const TotalJob& job) {
    if (job.mode < LEAST) return 0;
    return T(widen(Narrow<SOURCE>::from(job.start)));
}

__device__ inline bool is_exact(const TotalJob& job) { return job.ending <= WRAPPED; }

template <typename T> __device__ inline void fill_lane(const TotalJob& job, u32 item) {
    const u32 width = job.lanes * job.inner, inner = job.inner, position = item % width;
    const i64 outer = item / width, length = job.reduced * inner;
    const SOURCE* values = job.source + outer * length;
    const T centre = job.centre ? job.centre[(outer * inner + position % inner) * job.centre_step] : 0;
    T total = start_of<T>(job);
    for (i64 at = position; at < length; at += width) {
        T value = T(widen(values[at]));
        if (job.mode == SQUARES) value = (value - centre) * (value - centre);
        total = merge(total, value, job.mode);
    }
    static_cast<T*>(job.partial)[item] = total;
}

template <typename T> __device__ inline T merge_lanes(const TotalJob& job, u32 item) {
    const u32 inner = job.inner;
    const T* lanes = static_cast<T*>(job.partial) + item / inner * job.lanes * inner + item % inner;
    T total = start_of<T>(job);
    for (i64 lane = 0; lane < job.lanes; ++lane) total = merge(total, lanes[lane * inner], job.mode);
    return total;
}

extern "C" __global__ void total_lanes(const TotalJob* jobs) {
    const TotalJob job = jobs[blockIdx.x];
    for (u32 item = first_item(); item < job.outer * job.lanes * job.inner; item += item_stride()) {
        if (is_exact(job)) fill_lane<Own>(job, item);
        else fill_lane<double>(job, item);
    }
}

extern "C" __global__ void total_results(const TotalJob* jobs) {
    const TotalJob job = jobs[blockIdx.x];
    for (u32 item = first_item(); item < job.outer * job.inner; item += item_stride()) {
        if (job.ending == AS_IT_IS) {
            job.target[item] = Narrow<TARGET>::from(merge_lanes<Own>(job, item));
        } else if (job.ending == WRAPPED) {
            const int spare = 64 - 8 * sizeof(TARGET);
            const u64 bits = u64(merge_lanes<Own>(job, item)) << spare;
            if (job.is_signed)
                job.target[item] = Narrow<TARGET>::from((i64(bits) >> spare) / i64(job.divisor));
            else
                job.target[item] = Narrow<TARGET>::from((bits >> spare) / u64(job.divisor));
        } else {
            double value = merge_lanes<double>(job, item) / job.divisor + job.epsilon;
            if (job.ending == ROOT) value = sqrt(value);
            if (job.ending == INVERSE_ROOT) value = value <= 0 ? 0 : job.scale / sqrt(value);
            job.target[item] = Narrow<TARGET>::from(value);
        }
    }
}

// ---- (value - mean) * factor + shift: one thread per value ----

struct StandardJob {
    const SOURCE* source;
    TARGET* target;
    const float *mean, *factor;
    i64 count;
    double shift;
    Walk walk;
};

extern "C" __global__ void standardize(const StandardJob* jobs) {
    const StandardJob& job = jobs[blockIdx.x];
    for (u32 item = first_item(); item < job.count; item += item_stride()) {
        const i64 at = offset_of(job.walk, item);
        const float centred = float(widen(job.source[item])) - job.mean[at];
        job.target[item] = Narrow<TARGET>::from(centred * job.factor[at] + float(job.shift));
    }
}
