// Depthwise convolution of a 2-D image on a CPU, where neighbouring windows overlap along a line.
//
// A strip is ROWS results side by side, whose windows are TAPS wide and STRIDE apart. Each pixel
// under it is loaded once for all of them. Weights are packed as in conv/channelwise.cl. There are
// at least W channels: a last vector that would be partial overlaps the one before it instead.
#include "conv/window.cl"
#include "conv/finish.cl"

#define SPAN ((ROWS - 1) * STRIDE + TAPS)
#define PARTS ((SPAN + 7) / 8)
#define FOR_EACH_SUM(i) UNROLL for (int i = 0; i < ROWS; i++)

// Adds the products of one line of the windows. `pixels` has the address of each under the strip.
INLINE void OWN(add_line)(X_VECTOR sums[ROWS], const long *pixels, long channel,
                          __global const X_TYPE *weights, long weight_step) {
    X_VECTOR factors[TAPS];
    UNROLL for (int tap = 0; tap < TAPS; tap++) factors[tap] = VLOAD(weights + tap * weight_step);
    UNROLL for (int n = 0; n < SPAN; n++) {
        const X_VECTOR value = VLOAD((__global const X_TYPE *)pixels[n] + channel);
        FOR_EACH_SUM(i) if (IS_WITHIN(n - i * STRIDE, TAPS))
            sums[i] = MULADD(value, factors[n - i * STRIDE], sums[i]);
    }
}

__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *x, int x_offset, WINDOW_PARAMETERS, int first_row, int channels,
    int channels_per_item, int lines_per_item, __global const X_TYPE *zeros,
    __global const X_TYPE *weights, FINISH_PARAMETERS CHAIN_PARAMETERS) {
    const Window window = WINDOW_ARGUMENTS;
    const int first_line = get_global_id(0) * lines_per_item;
    const int end_line = min(first_line + lines_per_item, window.output.w / window.output.x);
    const int first_channel = get_global_id(1) * channels_per_item;
    const int end_channel = min(first_channel + channels_per_item, channels);
    const long weight_step = (channels + W - 1) / W * W;
    CHAIN_BEGIN(0);

    NO_UNROLL for (int line = first_line; line < end_line; line++)
    NO_UNROLL for (int left = 0; left < window.output.x; left += ROWS) {
        const int4 at = (int4)(left, line % window.output.y, 0, line / window.output.y);
        const int4 corner = at * window.stride - window.pad;
        const int row = first_row + window_offset(at, window.row_step), row_step = window.row_step.x;
        const int count = min(ROWS, window.output.x - left);

        // The window's lines that lie in the image are consecutive, and the others are skipped.
        long8 pixels[MOST_LINES][PARTS];
        int lines = 0, first_tap = 0;
        NO_UNROLL for (int tap = 0; tap < window.taps.y; tap++) {
            const int y = corner.y + tap * window.dilation.y;
            if (!IS_WITHIN(y, window.input.y)) continue;
            if (lines == 0) first_tap = tap * TAPS;
            __global const X_TYPE *start =
                x + (x_offset + y * window.input_step.y + at.w * window.input_step.w);
            UNROLL for (int part = 0; part < PARTS; part++) {
                const int8 column = corner.x + part * 8 + (int8)(0, 1, 2, 3, 4, 5, 6, 7);
                const long8 bytes = convert_long8(column * window.input_step.x) * (long)sizeof(*x);
                const long8 is_inside = convert_long8(as_uint8(column) < (uint)window.input.x);
                pixels[lines][part] = is_inside ? (long)start + bytes : (long8)(long)zeros;
            }
            lines++;
        }

        NO_UNROLL for (int next = first_channel; next < end_channel; next += W) {
            const int channel = min(next, channels - W);
            X_VECTOR sums[ROWS], results[ROWS];
            FOR_EACH_SUM(i) sums[i] = 0;
            NO_UNROLL for (int n = 0; n < lines; n++)
                OWN(add_line)(sums, (const long *)pixels[n], channel,
                              weights + (first_tap + n * TAPS) * weight_step + channel, weight_step);
#if IS_PLAIN
            // The usual ending is short enough to spell out for each register.
            if (count == ROWS && residual_step < 0 && COL_STRIDE(chain_out_layout) == 1) {
                FOR_EACH_SUM(i) FINISH(sums[i], 0, channel, W);
                FOR_EACH_SUM(i) CHAIN_STORE(sums[i], row + i * row_step, channel, W);
                continue;
            }
#endif
            FOR_EACH_SUM(i) results[i] = sums[i];
            NO_UNROLL for (int i = 0; i < count; i++) {
                X_VECTOR value = results[i];
                FINISH(value, row + i * row_step, channel, W);
                CHAIN_STORE(value, row + i * row_step, channel, W);
            }
        }
    }
}
