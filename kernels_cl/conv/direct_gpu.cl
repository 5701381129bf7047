// Convolution on a GPU, as a matrix product for each group whose left operand is gathered from the
// image: a row is a pixel, and its terms are the taps' channels. matmul/gpu_blocks.cl follows.
//
// Weights are packed as [group][panel][tap][tap_terms][PANEL]. `tap_terms` is the number of input
// channels rounded up to four, so that no load spans two taps.
#include "conv/window.cl"
#include "conv/finish.cl"

// Dividing is slow, so the host gives multipliers and shifts (see `reciprocals`) for
// tap_terms, the window's x and y, and the result's x, y and z.
#define QUOTIENT(n, which)                                                          \
    (int)((mul_hi((uint)(n), (uint)multipliers.which) + (uint)(n)) >> shifts.which)

INLINE int4 OWN(position)(int pixel, int4 sizes, int8 multipliers, int8 shifts) {
    const int line = QUOTIENT(pixel, s3), plane = QUOTIENT(line, s4), image = QUOTIENT(plane, s5);
    return (int4)(pixel - line * sizes.x, line - plane * sizes.y, plane - image * sizes.z, image);
}

INLINE X_VECTOR OWN(terms)(__global const X_TYPE *x, int offset, int4 corner, const Window *window,
                           int first, int tap_terms, int channels, int8 multipliers, int8 shifts) {
    const int tap = QUOTIENT(first, s0), line = QUOTIENT(tap, s1), plane = QUOTIENT(line, s2);
    const int channel = first - tap * tap_terms;
    const int4 shift = window->dilation *
                       (int4)(tap - line * window->taps.x, line - plane * window->taps.y, plane, 0);
    const bool is_read = (tap < window->taps.w) & window_is_inside(corner + shift, window->input);
    return CAT(padded_, X_TYPE)(x + (offset + window_offset(shift, window->input_step) + channel),
                                1, is_read ? channels - channel : 0);
}

#define PRODUCT_PARAMETERS                                                                       \
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights, WINDOW_PARAMETERS, \
        int8 multipliers, int8 shifts, int first_row, int in_channels, int tap_terms,            \
        int interleaves, FINISH_PARAMETERS

#define POSITION(pixel) OWN(position)(pixel, window.output, multipliers, shifts)

#define BEGIN_OPERANDS(group, pixel)                                                              \
    const Window window = WINDOW_ARGUMENTS;                                                       \
    const int4 corner = POSITION(pixel) * window.stride - window.pad;                             \
    const int offset = x_offset + group * in_channels + window_offset(corner, window.input_step); \
    const int out_channels = COL_COUNT(product_shape);                                            \
    __global const X_VECTOR *panels =                                                             \
        weights + (long)group * ((out_channels + PANEL - 1) / PANEL) * depth * (PANEL / 4)

#define LEFT_TERMS(first)                                                                      \
    OWN(terms)(x, offset, corner, &window, first, tap_terms, in_channels, multipliers, shifts)

#define BEGIN_RESULTS(group)                                                            \
    const int first_column = group * out_channels; CHAIN_BEGIN(interleaves ? group : 0)

#define STORE_RESULT(value, pixel, channel, count)                                      \
    do {                                                                                \
        const int row = first_row + window_offset(POSITION(pixel), window.row_step);    \
        FINISH(value, row, first_column + channel, count);                              \
        CHAIN_STORE(value, row, interleaves ? channel : first_column + channel, count); \
    } while (0)
