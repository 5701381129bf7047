// What comes before attention in a decoder: new queries and keys are rotated, and new keys and values
// go after those of the past. It writes dense queries, and the present keys and values.
//
// A sample's new rows start `shift` rows from the end of the past, and zeros follow them. The state says
// how many spare rows each head has, and whether the past already lies in the present's memory.
// If it IS_WATCHED, a shift sets IS_RAGGED, and nothing is written over the past.

#define CACHE_PARAMETERS                                                                          \
    __global const X_STORED *new_q, int8 new_q_layout, __global const X_STORED *new_k,            \
    int8 new_k_layout, __global const X_STORED *new_v, int8 new_v_layout,                         \
    __global const X_STORED *past_k, int8 past_k_layout, __global const X_STORED *past_v,         \
    int8 past_v_layout, __global const int *shifts, int first_shift, int shift_stride, int8 sizes
#define CACHE_ARGUMENTS                                                                           \
    new_q, new_q_layout, new_k, new_k_layout, new_v, new_v_layout, past_k, past_k_layout, past_v, \
    past_v_layout, shifts, first_shift, shift_stride, sizes

#define KEY_HEADS sizes.s0
#define SHARING_HEADS sizes.s1
#define NEW_QUERIES sizes.s2
#define NEW_KEYS sizes.s3
#define PRESENT_ROWS sizes.s4
#define KEY_DEPTH sizes.s5
#define VALUE_DEPTH sizes.s6
#define PAST_ROWS sizes.s7
// The work for one head of keys: its present rows, then those of the queries that share it.
#define ROWS_TO_WRITE (PRESENT_ROWS + SHARING_HEADS * NEW_QUERIES)

OUT_OF_LINE void OWN(extend)(
    int head, int first_row, int end_row, int member, __global X_STORED *q, __global X_STORED *k,
    __global X_STORED *v, __global int *caches, int cache, CACHE_PARAMETERS, ROTATION_PARAMETERS)
{
    const int sample = head / KEY_HEADS, own = head - sample * KEY_HEADS;
    const int shift = shifts[first_shift + sample * shift_stride], start = PAST_ROWS + shift;
    const bool is_ragged = shift && IS_WATCHED;
    if (is_ragged && first_row == 0) atomic_or(&IS_RAGGED, 1);

    NO_UNROLL for (int side = 0; side < 2 && !(is_ragged && IS_IN_PLACE); side++) {
        const int depth = side ? VALUE_DEPTH : KEY_DEPTH;
        const int8 past_layout = side ? past_v_layout : past_k_layout;
        const int8 new_layout = side ? new_v_layout : new_k_layout;
        __global const X_STORED *past = (side ? past_v : past_k) + head * PAST_SPARE * depth;
        __global X_STORED *present = (side ? v : k) + head * (PRESENT_ROWS + PRESENT_SPARE) * depth;
        const int first = IS_IN_PLACE ? max(first_row, start) : first_row;
        const int end = min(min(end_row, PRESENT_ROWS), IS_IN_PLACE ? start + NEW_KEYS : INT_MAX);
        NO_UNROLL for (int row = first; row < end; row++) {
            __global X_STORED *to = present + row * depth;
            if (row < start) {
                __global const X_STORED *from = ROW_AT(past, past_layout, sample, own, row);
                UNROLL for (int d = 0; d < 64; d += 16) PREFETCH(from + 8L * depth + d);
                OWN(copy_row)(to, from, FEATURE_STRIDE(past_layout), 0, depth, member);
            } else if (row < start + NEW_KEYS) {
                OWN(rotate_row)(
                    to, ROW_AT(side ? new_v : new_k, new_layout, sample, own, row - start),
                    FEATURE_STRIDE(new_layout), depth, member, sample, row - start, cosines,
                    cos_layout, sines, sin_layout, side ? (int8)(0) : rotation);
            } else {
                FOR_EACH_VECTOR_FROM(d, 0, depth) X_STORE(FLOATS(0), to + d, 1, min(W, depth - d));
            }
        }
    }

    NO_UNROLL for (int row = max(first_row - PRESENT_ROWS, 0); row < end_row - PRESENT_ROWS; row++) {
        const int sharer = row / NEW_QUERIES, query = row - sharer * NEW_QUERIES;
        OWN(rotate_row)(q + (head * SHARING_HEADS * NEW_QUERIES + row) * KEY_DEPTH,
                        ROW_AT(new_q, new_q_layout, sample, own * SHARING_HEADS + sharer, query),
                        FEATURE_STRIDE(new_q_layout), KEY_DEPTH, member, sample, query,
                        ROTATION_ARGUMENTS);
    }
}
