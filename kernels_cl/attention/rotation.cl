// Rotary embedding of one row of a head. A head's layout holds the strides of the samples, heads,
// rows and features, then the offset. The angles are the same for all heads.

#define ROTATION_PARAMETERS \
    __global const float *cosines, int8 cos_layout, __global const float *sines, int8 sin_layout, int8 rotation
#define ROTATION_ARGUMENTS cosines, cos_layout, sines, sin_layout, rotation

// Pair p is the features p * STEP and p * STEP + PARTNER, whose angles are in the columns
// p * ANGLE_STEP and p * ANGLE_STEP + ANGLE_PARTNER.
#define PAIR_COUNT(rotation) (rotation).s0
#define STEP(rotation) (rotation).s1
#define PARTNER(rotation) (rotation).s2
#define ANGLE_STEP(rotation) (rotation).s3
#define ANGLE_PARTNER(rotation) (rotation).s4

#define ROW_AT(p, layout, sample, head, row) \
    ((p) + ((sample) * (layout).s0 + (head) * (layout).s1 + (row) * (layout).s2 + (layout).s4))
#define FEATURE_STRIDE(layout) (layout).s3

// TEAM work-items share a row, and each is given its `member` number.
#define FOR_EACH_VECTOR_FROM(d, first, end) \
    NO_UNROLL for (int d = (first) + member * W; d < (end); d += TEAM * W)

INLINE void OWN(copy_row)(
    __global X_STORED *to, __global const X_STORED *from, int stride, int first, int depth, int member)
{
    FOR_EACH_VECTOR_FROM(d, first, depth) {
        const int count = min(W, depth - d);
        X_STORE(X_LOAD(from + d * stride, stride, count), to + d, 1, count);
    }
}

// Writes a dense row. Features after the pairs stay as they are.
OUT_OF_LINE void OWN(rotate_row)(
    __global X_STORED *to, __global const X_STORED *from, int stride, int depth, int member,
    int sample, int row, ROTATION_PARAMETERS)
{
    const int step = STEP(rotation);
    FOR_EACH_VECTOR_FROM(pair, 0, PAIR_COUNT(rotation)) {
        const int count = min(W, PAIR_COUNT(rotation) - pair);
        floatv given[2], cos[2], sin[2];
        UNROLL for (int side = 0; side < 2; side++) {
            const int column = pair * ANGLE_STEP(rotation) + side * ANGLE_PARTNER(rotation);
#define ANGLES(p, layout)                                                              \
    load_float(ROW_AT(p, layout, sample, 0, row) + column * FEATURE_STRIDE(layout),    \
               ANGLE_STEP(rotation) * FEATURE_STRIDE(layout), count)
            cos[side] = ANGLES(cosines, cos_layout);
            sin[side] = ANGLES(sines, sin_layout);
            given[side] = X_LOAD(from + (pair * step + side * PARTNER(rotation)) * stride,
                                 step * stride, count);
        }
        __global X_STORED *first = to + pair * step;
        X_STORE(given[0] * cos[0] - given[1] * sin[0], first, step, count);
        X_STORE(given[1] * cos[1] + given[0] * sin[1], first + PARTNER(rotation), step, count);
    }
    OWN(copy_row)(to, from, stride, 2 * PAIR_COUNT(rotation), depth, member);
}
