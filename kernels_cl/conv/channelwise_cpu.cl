// Reduces the windows of ROWS pixels at once, for two vectors of channels, on a CPU.
//
// Each tap of each pixel gets a pointer, into the image or to a pixel of `padding`, which then
// serves all channels. So the taps need no tests, and memory is read in order. There are at least W
// channels: a last vector that would be partial overlaps the one before it instead.
#include "conv/tile.cl"

#if IS_FIRST_OF_KIND
// The address of each tap of each pixel.
OUT_OF_LINE void SHARED(point)(long8 *restrict taps, const Tile *tile, const Window *window,
                               __global const X_STORED *x, __global const X_STORED *padding) {
    const int4 step = window->dilation * window->input_step, counts = window->taps;
    const long8 corners = (long)x + convert_long8(tile->offsets) * (long)sizeof(*x);
    NO_UNROLL for (int k = 0; k < counts.z; k++) {
        const int8 in_plane = TAP_IS_INSIDE(tile, window, z, k);
        NO_UNROLL for (int j = 0; j < counts.y; j++) {
            const int8 on_line = in_plane & TAP_IS_INSIDE(tile, window, y, j);
            NO_UNROLL for (int i = 0; i < counts.x; i++) {
                const int8 is_inside = on_line & TAP_IS_INSIDE(tile, window, x, i);
                const long shift = (long)sizeof(*x) * (k * step.z + j * step.y + i * step.x);
                *taps++ = convert_long8(is_inside) ? corners + shift : (long8)(long)padding;
            }
        }
    }
}
#endif

INLINE void OWN(reduce)(X_VECTOR totals[2][ROWS], const long *taps, int tap_count, long first,
                        long second, __global const X_TYPE *weights, long weight_step, float power) {
    UNROLL for (int i = 0; i < ROWS; i++) totals[0][i] = totals[1][i] = (X_VECTOR)(START);
    NO_UNROLL for (int tap = 0; tap < tap_count; tap++, taps += 8, weights += weight_step) {
        X_VECTOR factors[2] = {0, 0};
#if MODE == DEPTHWISE
        factors[0] = VLOAD(weights + first);
        factors[1] = VLOAD(weights + second);
#endif
        UNROLL for (int i = 0; i < ROWS; i++) {
            __global const X_STORED *pixel = (__global const X_STORED *)taps[i];
            UNROLL for (int j = 0; j < 2; j++) {
                const X_VECTOR value = X_LOAD(pixel + (j ? second : first), 1, W);
                totals[j][i] = OWN(include)(totals[j][i], value, factors[j], power);
            }
        }
    }
}

__kernel GROUP_OF(1) void KERNEL(
    __global const X_STORED *x, int x_offset, WINDOW_PARAMETERS, int first_row, int channels,
    int channels_per_item, int pixels_per_item, __global const X_STORED *padding,
#if MODE == DEPTHWISE
    __global const X_TYPE *weights, FINISH_PARAMETERS
#elif MODE == AVERAGE
    int8 counted  // the bounds, low then high, of the taps that count
#else
    float power
#endif
    CHAIN_PARAMETERS) {
#if MODE != DEPTHWISE
    __global const X_TYPE *weights = 0;
#endif
#if MODE == DEPTHWISE || MODE == AVERAGE
    const float power = 1;
#endif
    const Window window = WINDOW_ARGUMENTS;
    const int first_pixel = get_global_id(0) * pixels_per_item;
    const int end_pixel = first_pixel + min(pixels_per_item, window.output.w - first_pixel);
    const int first_channel = get_global_id(1) * channels_per_item;
    const int end_channel = min(first_channel + channels_per_item, channels);
    int4 position = window_unravel(first_pixel, window.output);
    long8 taps[MOST_TAPS];
    CHAIN_BEGIN(0);

    NO_UNROLL for (int pixel = first_pixel; pixel < end_pixel; pixel += ROWS) {
        const int count = min(ROWS, end_pixel - pixel);
        Tile tile;
        locate_tile(&tile, &window, &position, count);
        SHARED(point)(taps, &tile, &window, x + x_offset, padding);
#if MODE == AVERAGE
        int divisors[ROWS];
        NO_UNROLL for (int i = 0; i < count; i++) {
            const int *starts = (const int *)&tile + i;
            const int4 corner = (int4)(starts[0], starts[8], starts[16], 0);
            divisors[i] = OWN(counted_taps)(&window, corner, counted);
        }
#endif
        NO_UNROLL for (int channel = first_channel; channel < end_channel; channel += 2 * W) {
            const int first = min(channel, channels - W), second = min(channel + W, channels - W);
            X_VECTOR totals[2][ROWS], results[2][ROWS];
            OWN(reduce)(totals, (const long *)taps, window.taps.w, first, second, weights,
                        (channels + W - 1) / W * W, power);
#if IS_PLAIN && MODE == DEPTHWISE
            // The usual ending is short enough to spell out for each register.
            if (residual_step < 0 && COL_STRIDE(chain_out_layout) == 1) {
                UNROLL for (int j = 0; j < 2; j++)
                    UNROLL for (int i = 0; i < ROWS; i++)
                        FINISH(totals[j][i], 0, j ? second : first, W);
                UNROLL for (int i = 0; i < ROWS; i++)
                    UNROLL for (int j = 0; j < 2; j++)
                        CHAIN_STORE(totals[j][i], first_row + tile.rows[i], j ? second : first, W);
                continue;
            }
#endif
            UNROLL for (int j = 0; j < 2; j++)
                UNROLL for (int i = 0; i < ROWS; i++) results[j][i] = totals[j][i];
            NO_UNROLL for (int j = 0; j < 1 + (second > first); j++) {
                const int column = j ? second : first;
                NO_UNROLL for (int i = 0; i < count; i++) {
                    const int row = first_row + tile.rows[i];
                    X_VECTOR reduced = results[j][i];
                    END_REDUCTION(reduced, row, column, W, divisors[i]);
                    CHAIN_STORE(reduced, row, column, W);
                }
            }
        }
    }
}
