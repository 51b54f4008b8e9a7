// Kernels that move values. The structs mirror common/tables.py and joined.py.

#include "../common/batch.cuh"
#include "../common/walk.cuh"

// ---- Window, pad, mirror, transpose, normalise and convert: one thread per output value ----

enum Border { NONE, CONSTANT, EDGE, REFLECT, REFLECT_101, WRAP };

struct GatherJob {
    const SOURCE* source;
    TARGET* target;
    i64 count, ndim, border, channel_axis, channels, affine, fill, truncates;
    i64 shape[MAX_AXES], extent[MAX_AXES], stride[MAX_AXES], start[MAX_AXES], step[MAX_AXES];
};

__device__ inline i64 fold(i64 index, i64 extent, i64 border) {
    if (border == EDGE || extent == 1) return index < 0 ? 0 : extent - 1;
    const i64 repeats = border == REFLECT;
    const i64 period = border == WRAP ? extent : 2 * (extent - 1 + repeats);
    index = (index % period + period) % period;
    return index < extent ? index : period - repeats - index;
}

extern "C" __global__ void gather(const GatherJob* jobs, const float* affine, const float* fills) {
    const GatherJob& job = jobs[blockIdx.x];
    for (u32 item = first_item(); item < job.count; item += item_stride()) {
        u32 rest = item, channel = 0;
        i64 offset = 0;
        bool is_outside = false;
        for (int axis = job.ndim - 1; axis >= 0; --axis) {
            const u32 length = job.shape[axis], position = rest % length;
            rest /= length;
            if (axis == job.channel_axis) channel = position;
            i64 index = job.start[axis] + position * job.step[axis];
            if (index < 0 || index >= job.extent[axis]) {
                if (job.border == CONSTANT) is_outside = true;
                else index = fold(index, job.extent[axis], job.border);
            }
            offset += index * job.stride[axis];
        }
        if (is_outside) {
            job.target[item] = Narrow<TARGET>::from(fills[job.fill + channel]);
        } else if (job.truncates) {
            job.target[item] = Narrow<TARGET>::from(trunc(double(widen(job.source[offset]))));
        } else if (job.affine < 0) {
            job.target[item] = Narrow<TARGET>::from(widen(job.source[offset]));
        } else {
            const float* mean = affine + job.affine + channel;
            const float value = float(widen(job.source[offset]));
            job.target[item] = Narrow<TARGET>::from((value - mean[0]) * mean[job.channels]);
        }
    }
}

// ---- Copy a strided array into runs of a contiguous one: one thread per value ----

struct JoinJob {
    const SOURCE* source;
    SOURCE* target;
    i64 count, run, pitch;
    Walk walk;
};

extern "C" __global__ void join(const JoinJob* jobs) {
    const JoinJob& job = jobs[blockIdx.x];
    const u32 run = job.run;
    for (u32 item = first_item(); item < job.count; item += item_stride())
        job.target[item / run * job.pitch + item % run] = job.source[offset_of(job.walk, item)];
}
