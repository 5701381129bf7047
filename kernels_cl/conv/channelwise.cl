// Windows that keep channels apart: depthwise convolution and pooling, with channels as the lanes.
//
// MODE picks the reduction. Depthwise weights are packed as [tap][channels, rounded up to W].
// A work-item takes a run of pixels and a span of channels; on a GPU, one pixel and one vector.
#include "conv/window.cl"
#include "conv/finish.cl"

#define DEPTHWISE 0
#define MAXIMUM 1
#define AVERAGE 2
#define NORM 3

INLINE X_VECTOR OWN(include)(X_VECTOR total, X_VECTOR value, __global const X_VECTOR *weight,
                             float power) {
#if MODE == DEPTHWISE
    return MULADD(value, *weight, total);
#elif MODE == MAXIMUM
    return ((value > total) | (value != value)) ? value : total;
#elif MODE == AVERAGE
    return total + value;
#else
    if (power == 1) return total + fabs(value);
    return total + (power == 2 ? value * value : pow(fabs(value), (X_VECTOR)power));
#endif
}

// How many taps of a window lie in [low, high) on one axis.
INLINE int OWN(taps_between)(int corner, int taps, int dilation, int low, int high) {
    int count = 0;
    NO_UNROLL for (int tap = 0; tap < taps; tap++)
        count += IS_WITHIN(corner + tap * dilation - low, high - low);
    return count;
}

// What a mean divides by. `bounds` holds the lows, then the highs.
INLINE int OWN(counted_taps)(const Window *window, int4 corner, int8 bounds) {
    const int4 taps = window->taps, dilation = window->dilation;
    return max(1, OWN(taps_between)(corner.x, taps.x, dilation.x, bounds.s0, bounds.s4) *
                      OWN(taps_between)(corner.y, taps.y, dilation.y, bounds.s1, bounds.s5) *
                      OWN(taps_between)(corner.z, taps.z, dilation.z, bounds.s2, bounds.s6));
}

// Reduces one window for `vectors` vectors (a constant, at most BLOCK) of `count` channels each.
INLINE void OWN(reduce)(X_VECTOR *results, const Window *window, int4 corner,
                        __global const X_STORED *x, int offset, __global const X_VECTOR *weights,
                        int weight_step, float power, int vectors, int count) {
    const int4 tap_step = window->dilation * window->input_step;
    X_VECTOR totals[BLOCK];
    UNROLL for (int j = 0; j < BLOCK; j++) totals[j] = (X_VECTOR)(START);
    NO_UNROLL for (int tap_z = 0; tap_z < window->taps.z; tap_z++) {
        if (!IS_WITHIN(corner.z + tap_z * window->dilation.z, window->input.z)) continue;
        NO_UNROLL for (int tap_y = 0; tap_y < window->taps.y; tap_y++) {
            if (!IS_WITHIN(corner.y + tap_y * window->dilation.y, window->input.y)) continue;
            const int line = offset + tap_z * tap_step.z + tap_y * tap_step.y;
            const int first_tap = (tap_z * window->taps.y + tap_y) * window->taps.x;
            NO_UNROLL for (int tap_x = 0; tap_x < window->taps.x; tap_x++) {
                if (!IS_WITHIN(corner.x + tap_x * window->dilation.x, window->input.x)) continue;
                __global const X_STORED *source = x + (line + tap_x * tap_step.x);
                __global const X_VECTOR *weight = weights + (first_tap + tap_x) * weight_step;
                UNROLL for (int j = 0; j < BLOCK; j++) {
                    if (j >= vectors) continue;
                    const X_VECTOR value = X_LOAD(source + j * W, 1, count);
                    totals[j] = OWN(include)(totals[j], value, weight + j, power);
                }
            }
        }
    }
    UNROLL for (int j = 0; j < BLOCK; j++) results[j] = totals[j];
}

__kernel void KERNEL(__global const X_STORED *x, int x_offset, WINDOW_PARAMETERS, int first_row,
                     int channels, int channels_per_item, int pixels_per_item, int item_count,
#if MODE == DEPTHWISE
                     __global const X_VECTOR *weights, FINISH_PARAMETERS
#elif MODE == AVERAGE
                     int8 counted  // the bounds, low then high, of the taps that count
#else
                     float power
#endif
                     CHAIN_PARAMETERS) {
#if MODE != DEPTHWISE
    __global const X_VECTOR *weights = 0;
#endif
#if MODE == DEPTHWISE || MODE == AVERAGE
    const float power = 1;
#endif
    const Window window = WINDOW_ARGUMENTS;
    const int spans = (channels + channels_per_item - 1) / channels_per_item;
    const int weight_step = (channels + W - 1) / W;
    CHAIN_BEGIN(0);

    FOR_EACH_ITEM(item, item_count) {
        const int first_channel = item % spans * channels_per_item;
        const int end_channel = min(first_channel + channels_per_item, channels);
        const int first_pixel = item / spans * pixels_per_item;
        const int pixel_count = min(pixels_per_item, window.output.w - first_pixel);
        int4 position = window_unravel(first_pixel, window.output);

        NO_UNROLL for (int pixel = 0; pixel < pixel_count; pixel++) {
            const int4 corner = position * window.stride - window.pad;
            const int offset = x_offset + window_offset(corner, window.input_step);
            const int row = first_row + window_offset(position, window.row_step);
            position = window_next(position, window.output);
#if MODE == AVERAGE
            const X_TYPE divisor = OWN(counted_taps)(&window, corner, counted);
#endif
            NO_UNROLL for (int channel = first_channel; channel < end_channel;) {
                const int remaining = end_channel - channel;
                const int vectors = remaining >= BLOCK * W ? BLOCK : 1;
                const int count = min(W, remaining);
                X_VECTOR results[BLOCK];
                if (BLOCK > 1 && vectors == BLOCK)
                    OWN(reduce)(results, &window, corner, x, offset + channel,
                                weights + channel / W, weight_step, power, BLOCK, W);
                else
                    OWN(reduce)(results, &window, corner, x, offset + channel,
                                weights + channel / W, weight_step, power, 1, count);
                NO_UNROLL for (int j = 0; j < vectors; j++, channel += W) {
                    X_VECTOR reduced = results[j];
#if MODE == DEPTHWISE
                    FINISH(reduced, row, channel, count);
#elif MODE == AVERAGE
                    reduced /= divisor;
#elif MODE == NORM
                    reduced = power == 2 ? sqrt(reduced) : pow(reduced, (X_VECTOR)1 / power);
#endif
                    CHAIN_STORE(reduced, row, channel, count);
                }
            }
        }
    }
}
