// How an integer convolution starts and ends its sums.
//
// Kernels multiply unsigned levels, zero points and all. A sum therefore starts at its bias, less
// the zero point times its weights' total. With REQUANTIZES, a sum is then scaled and rounded to a
// level, which may be added to a residual's and rounded again. Arguments steer all that, so that a
// network's layers share kernels. With IS_PLAIN the chain only stores those levels as bytes.

// The table has rows of biases, totals, gains and shifts, each followed by a vector of padding.
// No residual has a step of -1. A flip of 128 makes signed bytes unsigned.
#define INTEGER_PARAMETERS                                                                        \
    __global const int *table, int table_pitch, __global const uchar *x_zero, int x_zero_offset,  \
        int x_flip, float lowest, float highest, int y_zero, __global const uchar *residual,      \
        int residual_offset, int residual_step, int residual_flip, float residual_zero,           \
        float own_gain, float residual_gain, float lowest_sum, float highest_sum,                 \
        __global uchar *y, int y_offset, int y_step, int interleaves

#define X_ZERO (x_zero[x_zero_offset] ^ x_flip)

typedef struct {
    intv start;
    floatv gain, shift;
} Channels;

INLINE Channels channels_from(__global const int *table, int pitch, int zero) {
    const Channels found = {VLOAD(table) - zero * VLOAD(table + pitch),
                            REINTERPRET(float, VLOAD(table + 2 * pitch)),
                            REINTERPRET(float, VLOAD(table + 3 * pitch))};
    return found;
}
#define CHANNELS_AT(column) channels_from(table + (column), table_pitch, X_ZERO)

// Adding 1.5 * 2^23 rounds to the nearest integer, which is left in the low bits.
#define RAISER 12582912.0f
#define RAISER_BITS 0x4B400000

INLINE floatv raised_level(floatv steps, float lowest, float highest) {
    steps = steps > FLOATS(lowest) ? steps : FLOATS(lowest);
    steps = steps < FLOATS(highest) ? steps : FLOATS(highest);
    return steps + RAISER;
}

// Turns `count` lanes of the variable `sum` into levels.
#define REQUANTIZE(sum, channels, row, column, count, has_residual)                              \
    do {                                                                                         \
        floatv raised = raised_level(MULADD(CONVERT(float, sum), channels.gain, channels.shift), \
                                     lowest, highest);                                           \
        if (has_residual) {                                                                      \
            const ucharv bytes = load_uchar(                                                     \
                residual + (residual_offset + (long)(row) * residual_step + (column)), 1, count); \
            const floatv other = CONVERT(float, CONVERT(int, bytes) ^ residual_flip);            \
            raised = raised_level(MULADD(raised - RAISER, FLOATS(own_gain),                      \
                                         (other - residual_zero) * residual_gain),               \
                                  lowest_sum, highest_sum);                                      \
        }                                                                                        \
        sum = REINTERPRET(int, raised) + (y_zero - RAISER_BITS);                                 \
    } while (0)

#define PLAIN_STORE(levels, row, column) \
    store_uchar(CONVERT(uchar, levels), y + (y_offset + (long)(row) * y_step + (column)), 1, W)

// With `interleaves` the chain has a matrix for each group, whose first column is `first`.
#define FINISH_SUM(sum, channels, row, first, column, count)                                \
    do {                                                                                   \
        if (REQUANTIZES) REQUANTIZE(sum, channels, row, column, count, residual_step >= 0); \
        CHAIN_STORE(sum, row, (column) - (interleaves ? first : 0), count);                     \
    } while (0)
