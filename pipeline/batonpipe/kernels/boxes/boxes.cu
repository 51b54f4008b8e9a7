// The kernels on bounding boxes. The structs mirror boxes.py, and the arithmetic boxes_cpu.py.

#include "../common/batch.cuh"

// ---- Mirror: one thread per box ----

struct FlipJob {
    const float* source;
    float* target;
    i64 count, x, y, ltrb;
};

extern "C" __global__ void flip_boxes(const FlipJob* jobs) {
    const FlipJob& job = jobs[blockIdx.x];
    for (u32 box = first_item(); box < job.count; box += item_stride()) {
        for (int axis = 0; axis < 2; ++axis) {
            const i64 at = 4 * i64(box) + axis;
            const float start = job.source[at], other = job.source[at + 2];
            const bool mirrors = axis ? job.y : job.x;
            job.target[at] = mirrors ? 1.0f - (job.ltrb ? other : start + other) : start;
            job.target[at + 2] = mirrors && job.ltrb ? 1.0f - start : other;
        }
    }
}

// ---- Match boxes and anchors ----

constexpr int LANES = 64;

struct Bid {
    float overlap;
    i32 anchor;
};

struct EncodeJob {
    const float* boxes;
    const i32* labels;
    i64 count, anchors;
    Bid* bids;  // Each box has LANES of these.
    float* out_boxes;
    i32* out_labels;
};

__device__ inline float lesser(float a, float b) { return a < b ? a : b; }
__device__ inline float greater(float a, float b) { return a > b ? a : b; }

// An anchor's left, top, right, bottom and area lie `step` apart.
__device__ inline float overlap_of(const float* box, const float* anchor, i64 step) {
    const float width = lesser(box[2], anchor[2 * step]) - greater(box[0], anchor[0]);
    const float height = lesser(box[3], anchor[3 * step]) - greater(box[1], anchor[step]);
    const float shared = greater(width, 0.0f) * greater(height, 0.0f);
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    return greater(shared / (area + anchor[4 * step] - shared), 0.0f);
}

// One thread per box and lane finds the best of every LANES-th anchor.
extern "C" __global__ void bid_for_anchors(const EncodeJob* jobs, const float* corners) {
    const EncodeJob job = jobs[blockIdx.x];
    for (u32 item = first_item(); item < job.count * LANES; item += item_stride()) {
        const float* box = job.boxes + 4 * i64(item / LANES);
        Bid best = {-1.0f, 0};
        for (i32 anchor = item % LANES; anchor < job.anchors; anchor += LANES) {
            const float overlap = overlap_of(box, corners + anchor, job.anchors);
            if (overlap >= best.overlap) best = Bid{overlap, anchor};
        }
        job.bids[item] = best;
    }
}

// One thread per box leaves the best of its lanes in the first.
extern "C" __global__ void settle_bids(const EncodeJob* jobs) {
    const EncodeJob job = jobs[blockIdx.x];
    for (u32 box = first_item(); box < job.count; box += item_stride()) {
        Bid* bids = job.bids + i64(box) * LANES;
        Bid best = bids[0];
        for (int lane = 1; lane < LANES; ++lane) {
            const Bid bid = bids[lane];
            const bool is_later_tie = bid.overlap == best.overlap && bid.anchor > best.anchor;
            if (bid.overlap > best.overlap || is_later_tie) best = bid;
        }
        bids[0] = best;
    }
}

// Each thread encodes one anchor.
extern "C" __global__ void encode_boxes(const EncodeJob* jobs, const float* corners,
                                        const float* settings) {
    const EncodeJob job = jobs[blockIdx.x];
    const float criteria = settings[0], scale = settings[2];
    const float *means = settings + 3, *stds = settings + 7;
    const bool offset = settings[1] != 0.0f;
    for (u32 anchor = first_item(); anchor < job.anchors; anchor += item_stride()) {
        float best = 0.0f;
        i64 owner = 0;
        for (i64 box = 0; box < job.count; ++box) {
            float overlap = overlap_of(job.boxes + 4 * box, corners + anchor, job.anchors);
            if (job.bids[box * LANES].anchor == i32(anchor)) overlap = 2.0f;
            if (overlap >= best) best = overlap, owner = box;
        }
        const bool is_matched = best > criteria;
        job.out_labels[anchor] = is_matched ? job.labels[owner] : 0;
        for (int axis = 0; axis < 2; ++axis) {
            const float low = corners[axis * job.anchors + anchor];
            const float high = corners[(axis + 2) * job.anchors + anchor];
            const float own_centre = (low + high) * 0.5f, own_size = high - low;
            float centre = offset ? 0.0f : own_centre, size = offset ? 0.0f : own_size;
            if (is_matched) {
                const float* box = job.boxes + 4 * owner + axis;
                centre = (box[0] + box[2]) * 0.5f, size = box[2] - box[0];
            }
            if (is_matched && offset) {
                const float unit = own_size * scale;
                centre = ((centre * scale - own_centre * scale) / unit - means[axis]) / stds[axis];
                size = (float(log(double(size * scale / unit))) - means[axis + 2]) / stds[axis + 2];
            }
            job.out_boxes[4 * i64(anchor) + axis] = centre;
            job.out_boxes[4 * i64(anchor) + axis + 2] = size;
        }
    }
}
