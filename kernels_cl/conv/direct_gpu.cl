// Convolution on a GPU, as a matrix product whose left operand is gathered from the image.
//
// A work-group of ACROSS x DOWN items computes DOWN * 4 pixels by ACROSS * 4 output channels, and
// stages ACROSS terms of the sum at a time in local memory. Neighbouring items read neighbouring
// channels. Weights are packed as [group][panel][tap][input channel][ACROSS * 4].
#include "conv/window.cl"
#include "conv/finish.cl"

__kernel __attribute__((reqd_work_group_size(ACROSS, DOWN, 1))) void KERNEL(
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights, WINDOW_PARAMETERS,
    int first_row, int in_channels, int out_channels, int panel_count, int interleaves,
    FINISH_PARAMETERS CHAIN_PARAMETERS) {
    __local X_VECTOR staged_pixels[ACROSS][DOWN + 1];  // the spare column spreads the banks
    __local X_VECTOR staged_weights[ACROSS][ACROSS];

    const Window window = WINDOW_ARGUMENTS;
    const int across = get_local_id(0), down = get_local_id(1);
    const int panel = get_group_id(0) % panel_count;
    const int first_pixel = (get_group_id(0) / panel_count * DOWN + down) * 4;
    const int panels_per_group = (out_channels + ACROSS * 4 - 1) / (ACROSS * 4);
    const int group = panel / panels_per_group;
    const int depth = window.taps.w * in_channels;
    weights += (long)panel * depth * ACROSS + across;

    int4 corners[4];
    int offsets[4];
    X_VECTOR sums[4];
    UNROLL for (int i = 0; i < 4; i++) {
        const int pixel = min(first_pixel + i, window.output.w - 1);
        corners[i] = window_unravel(pixel, window.output) * window.stride - window.pad;
        offsets[i] = x_offset + group * in_channels + window_offset(corners[i], window.input_step);
        sums[i] = 0;
    }

    int4 tap = 0;
    int channel = across;
    for (int first_term = 0; first_term < depth; first_term += ACROSS, channel += ACROSS) {
        for (; channel >= in_channels; channel -= in_channels) tap = window_next(tap, window.taps);
        const int4 shift = tap * window.dilation;
        const int offset = window_offset(shift, window.input_step) + channel;
        X_TYPE values[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const bool is_read =
                first_term + across < depth && window_is_inside(corners[i] + shift, window.input);
            values[i] = is_read ? x[offsets[i] + offset] : 0;
        }
        staged_pixels[across][down] = (X_VECTOR)(values[0], values[1], values[2], values[3]);
        for (int k = down; k < ACROSS; k += DOWN) {
            X_VECTOR weight = 0;
            if (first_term + k < depth) weight = weights[(long)(first_term + k) * ACROSS];
            staged_weights[k][across] = weight;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int k = 0; k < ACROSS; k++) {
            const X_VECTOR pixels = staged_pixels[k][down], weight = staged_weights[k][across];
            sums[0] = MULADD(pixels.xxxx, weight, sums[0]);
            sums[1] = MULADD(pixels.yyyy, weight, sums[1]);
            sums[2] = MULADD(pixels.zzzz, weight, sums[2]);
            sums[3] = MULADD(pixels.wwww, weight, sums[3]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const int out_channel = (panel % panels_per_group * ACROSS + across) * 4;
    const int count = min(4, out_channels - out_channel);
    const int pixel_count = count > 0 ? min(4, window.output.w - first_pixel) : 0;
    const int column = group * out_channels + out_channel;
    CHAIN_BEGIN(interleaves ? group : 0);
    NO_UNROLL for (int i = 0; i < pixel_count; i++) {
        const int4 position = window_unravel(first_pixel + i, window.output);
        const int row = first_row + window_offset(position, window.row_step);
        FINISH(sums[0], row, column, count);
        CHAIN_STORE(sums[0], row, interleaves ? out_channel : column, count);
        // Shifting, where indexing would move the sums out of registers.
        sums[0] = sums[1];
        sums[1] = sums[2];
        sums[2] = sums[3];
    }
}
