// Integer convolution on a GPU, as a matrix product for each group: a row is a pixel, and its terms
// are the lanes of its window. matmul/gpu_blocks.cl follows.
//
// The image, `sizes` and `steps` are as in integers/direct_cpu.cl. Weights are packed as
// [group][panel][run][run_terms][PANEL], where `run_terms` is a run's length rounded up to four.
#include "conv/window.cl"
#include "integers/finish.cl"
#include "ops/dot_products.cl"

// Dividing is slow, so the host gives multipliers and shifts (see `reciprocals`) for run_terms, the
// runs' x and y, and the result's x, y and z.
#define QUOTIENT(n, which) \
    (int)((mul_hi((uint)(n), (uint)multipliers.which) + (uint)(n)) >> shifts.which)

INLINE int OWN(window_start)(int pixel, int4 sizes, int4 steps, int8 multipliers, int8 shifts) {
    const int line = QUOTIENT(pixel, s3), plane = QUOTIENT(line, s4), image = QUOTIENT(plane, s5);
    return window_offset(
        (int4)(pixel - line * sizes.x, line - plane * sizes.y, plane - image * sizes.z, image), steps);
}

INLINE intv OWN(terms)(__global const int *window, int first, int4 runs, int4 steps,
                       int8 multipliers, int8 shifts) {
    const int run = QUOTIENT(first, s0), line = QUOTIENT(run, s1), plane = QUOTIENT(line, s2);
    const int lane = first - run * ((runs.w + 3) & ~3);
    const int4 at = (int4)(run - line * runs.x, line - plane * runs.y, plane, 0);
    return padded_int(window + (window_offset(at, steps) + lane), 1,
                      plane < runs.z ? runs.w - lane : 0);
}

#define PRODUCT_PARAMETERS                                                                     \
    __global const int *x, int x_offset, __global const intv *weights, int8 sizes, int8 steps, \
        int8 multipliers, int8 shifts, INTEGER_PARAMETERS

#define BEGIN_OPERANDS(group, pixel)                                                             \
    __global const int *window = x + (x_offset + group * steps.s7 +                              \
        OWN(window_start)(pixel, sizes.lo, steps.lo, multipliers, shifts));                      \
    __global const intv *panels =                                                                \
        weights + (long)group * ((COL_COUNT(product_shape) + PANEL - 1) / PANEL) * depth * (PANEL / 4)

#define LEFT_TERMS(first) OWN(terms)(window, first, sizes.hi, steps.hi, multipliers, shifts)

#define BEGIN_RESULTS(group) \
    const int first_column = group * COL_COUNT(product_shape); CHAIN_BEGIN(interleaves ? group : 0)

#define STORE_RESULT(sum, pixel, channel, count)                          \
    do {                                                                  \
        const Channels channels = CHANNELS_AT(first_column + channel);    \
        sum += channels.start;                                            \
        FINISH_SUM(sum, channels, pixel, first_column, first_column + channel, count); \
    } while (0)
