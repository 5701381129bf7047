// Transforms the 6x6 patches of an image whose channels are a multiple of W, and marks the uneven.
#include "conv/window.cl"
#include "conv/winograd.cl"

// Every output of a tile takes rounding errors from the whole patch. So a patch is uneven if some
// output's window holds nothing within MOST_CONTRAST of the patch's peak, or the peak might overflow.
// A value counts by its channel's gain. Magnitudes are compared as integers, so NaN is the largest.
INLINE bool OWN(is_uneven)(__global const float *sources[6][6], __global const float *gains,
                           int channels, int height, int width) {
    int across[6][4];
    NO_UNROLL for (int i = 0; i < 6; i++) {
        intv peaks[6];
        UNROLL for (int j = 0; j < 6; j++) peaks[j] = 0;
        NO_UNROLL for (int channel = 0; channel < channels; channel += W) {
            const floatv gain = VLOAD(gains + channel);
            UNROLL for (int j = 0; j < 6; j++) {
                const intv bits = REINTERPRET(int, gain * VLOAD(sources[i][j] + channel));
                peaks[j] = max(peaks[j], bits & INT_MAX);
            }
        }
        UNROLL for (int u = 0; u < 4; u++) {
            const intv three = max(peaks[u], max(peaks[u + 1], peaks[u + 2]));
            across[i][u] = FOLD(max, three);
        }
    }
    int least = INT_MAX, most = 0;
    NO_UNROLL for (int v = 0; v < height; v++)
        NO_UNROLL for (int u = 0; u < width; u++) {
            const int peak = max(across[v][u], max(across[v + 1][u], across[v + 2][u]));
            least = min(least, peak);
            most = max(most, peak);
        }
    return most > as_int(LARGEST_PEAK) || as_float(most) > MOST_CONTRAST * as_float(least);
}

__kernel void KERNEL(__global const float *x, int x_offset, __global const float *zeros,
                     WINDOW_PARAMETERS, int output_height, int output_width, int channels,
                     __global const float *gains, int patch_count, __global float *patches,
                     __global uchar *is_uneven) {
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

        const int height = min(4, output_height - position.y * 4);
        const int width = min(4, output_width - position.x * 4);
        is_uneven[patch] = OWN(is_uneven)(sources, gains, channels, height, width);

        for (int channel = 0; channel < channels; channel += W) {
            const int first = channel / CHUNK * CHUNK;
            const int point_step = POINT_SIZE(min(CHUNK, channels - first));
            __global float *target = patches + CHUNK_START(patch / ROWS, channels, first) +
                                     (channel - first) * ROWS + patch % ROWS * W;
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
