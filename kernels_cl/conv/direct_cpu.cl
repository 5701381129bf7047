// Convolution on a CPU: ROWS pixels by VECTORS vectors of output channels stay in registers.
//
// Weights are packed as [group][panel][tap][input channel][VECTORS * W]. A work-item takes a run of
// pixel tiles through a block of panels that fits in the cache. Padding is read from `zeros`.
#include "conv/window.cl"

__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void KERNEL(
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights,
    __global const X_TYPE *zeros, WINDOW_PARAMETERS, int first_row, int in_channels,
    int out_channels, int panel_count, int panels_per_item, int pixels_per_item CHAIN_PARAMETERS) {
    const Window window = WINDOW_ARGUMENTS;
    const int panels_per_group = (out_channels + VECTORS * W - 1) / (VECTORS * W);
    const long panel_size = (long)window.taps.w * in_channels * VECTORS;
    const int4 tap_step = window.dilation * window.input_step;
    const int4 reach = (window.taps - 1) * window.dilation;

    const int first_panel = get_global_id(1) * panels_per_item;
    const int end_panel = min(first_panel + panels_per_item, panel_count);
    const int first_pixel = get_global_id(0) * pixels_per_item;
    const int end_pixel = first_pixel + min(pixels_per_item, window.output.w - first_pixel);
    int4 position = window_unravel(first_pixel, window.output);
    CHAIN_BEGIN(0);

    for (int pixel = first_pixel; pixel < end_pixel; pixel += ROWS) {
        const int row_count = min(ROWS, end_pixel - pixel);
        int4 corners[ROWS];
        int offsets[ROWS], rows[ROWS];
        int4 overhang = 0;
        NO_UNROLL for (int i = 0; i < ROWS; i++) {
            const int4 corner = position * window.stride - window.pad;
            corners[i] = corner;
            offsets[i] = x_offset + window_offset(corner, window.input_step);
            rows[i] = first_row + window_offset(position, window.row_step);
            overhang |= (corner < 0) | (corner + reach >= window.input);
            // A short tile repeats its last pixel.
            if (pixel + i + 1 < end_pixel) position = window_next(position, window.output);
        }
        const bool is_interior = !(overhang.x | overhang.y | overhang.z);
        // Taps that adjoin in memory are read as one run, which matters when channels are few.
        const bool joins_taps = !overhang.x && tap_step.x == in_channels;
        const int run_count = joins_taps ? 1 : window.taps.x;
        const long run_length = joins_taps ? window.taps.x * in_channels : in_channels;

        int group = first_panel / panels_per_group;
        int channel = first_panel % panels_per_group * VECTORS * W;
        for (int panel = first_panel; panel < end_panel; panel++) {
            __global const X_VECTOR *weight = weights + panel * panel_size;
            X_VECTOR sums[ROWS][VECTORS];
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;

            NO_UNROLL for (int tap_z = 0; tap_z < window.taps.z; tap_z++)
            NO_UNROLL for (int tap_y = 0; tap_y < window.taps.y; tap_y++)
            NO_UNROLL for (int tap_x = 0; tap_x < run_count; tap_x++) {
                const int shift = group * in_channels + tap_z * tap_step.z + tap_y * tap_step.y +
                                  tap_x * tap_step.x;
                __global const X_TYPE *sources[ROWS];
                UNROLL for (int i = 0; i < ROWS; i++) sources[i] = x + (offsets[i] + shift);
                if (!is_interior) {
                    UNROLL for (int i = 0; i < ROWS; i++) {
                        const int *corner = (const int *)&corners[i];
                        const bool is_inside =
                            IS_WITHIN(corner[0] + tap_x * window.dilation.x, window.input.x) &
                            IS_WITHIN(corner[1] + tap_y * window.dilation.y, window.input.y) &
                            IS_WITHIN(corner[2] + tap_z * window.dilation.z, window.input.z);
                        sources[i] = is_inside ? sources[i] : zeros;
                    }
                }
                _Pragma("unroll 2") for (long k = 0; k < run_length; k++, weight += VECTORS) {
                    UNROLL for (int i = 0; i < ROWS; i++) {
                        const X_VECTOR value = sources[i][k];
                        UNROLL for (int j = 0; j < VECTORS; j++)
                            sums[i][j] = MULADD(value, weight[j], sums[i][j]);
                    }
                }
            }

            X_VECTOR tile[VECTORS][ROWS];
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++) tile[j][i] = sums[i][j];
            NO_UNROLL for (int j = 0; j < VECTORS && channel < out_channels; j++, channel += W) {
                const int column = group * out_channels + channel;
                const int count = min(W, out_channels - channel);
                NO_UNROLL for (int i = 0; i < row_count; i++) {
                    CHAIN_STORE(tile[j][i], rows[i], column, count);
                }
            }
            if (channel >= out_channels) {
                channel = 0;
                group++;
            }
        }
    }
}
