// Finds a value in a strided array. The struct mirrors WALK in copy/joined.py.

constexpr int MAX_AXES = 8;

struct Walk {
    i64 ndim, shape[MAX_AXES], stride[MAX_AXES];
};

__device__ inline i64 offset_of(const Walk& walk, u32 item) {
    i64 offset = 0;
    for (int axis = walk.ndim - 1; axis > 0; --axis) {
        const u32 length = walk.shape[axis];
        offset += item % length * walk.stride[axis];
        item /= length;
    }
    return offset + item * walk.stride[0];
}
