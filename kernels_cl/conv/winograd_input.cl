// Transforms the 6x6 patches of an image whose channels are a multiple of W.
#include "conv/window.cl"
#include "conv/winograd.cl"

__kernel void KERNEL(__global const float *x, int x_offset, __global const float *zeros,
                     WINDOW_PARAMETERS, int channels, int patch_count,
                     __global float *patches) {
    const Window window = WINDOW_ARGUMENTS;
    FOR_EACH_ITEM(patch, patch_count) {
        // The last block is filled up with copies of the last patch.
        const int4 position = window_unravel(min(patch, window.output.w - 1), window.output);
        const int4 corner = position * window.stride - window.pad;
        const int offset = x_offset + window_offset(corner, window.input_step);
        __global const float *sources[6][6];
        NO_UNROLL for (int i = 0; i < 6; i++) {
            NO_UNROLL for (int j = 0; j < 6; j++) {
                const bool is_inside = IS_WITHIN(corner.y + i, window.input.y) &
                                       IS_WITHIN(corner.x + j, window.input.x);
                const int shift = i * window.input_step.y + j * window.input_step.x;
                sources[i][j] = is_inside ? x + (offset + shift) : zeros;
            }
        }

        __global float *block = patches + (long)(patch / ROWS) * channels * 36 * ROWS;
        for (int channel = 0; channel < channels; channel += W) {
            const int first = channel / CHUNK * CHUNK;
            const int point_step = ROWS * min(CHUNK, channels - first);
            __global float *target =
                block + (first * 36 + channel - first) * ROWS + patch % ROWS * W;
            floatv points[6][6], line[6];
            NO_UNROLL for (int j = 0; j < 6; j++) {
                UNROLL for (int i = 0; i < 6; i++) line[i] = VLOAD(sources[i][j] + channel);
                winograd_spread(line, 1);
                UNROLL for (int i = 0; i < 6; i++) points[i][j] = line[i];
            }
            NO_UNROLL for (int i = 0; i < 6; i++) {
                UNROLL for (int j = 0; j < 6; j++) line[j] = points[i][j];
                winograd_spread(line, 1);
                UNROLL for (int j = 0; j < 6; j++)
                    VSTORE(line[j], target + (i * 6 + j) * point_step);
            }
        }
    }
}
