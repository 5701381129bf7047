// Reduces one pixel's window at a time. It is a GPU's kernel, and a CPU's where channels are few.
//
// A work-item takes one vector of channels of a run of pixels; on a GPU, of one pixel.

INLINE X_VECTOR OWN(reduce)(const Window *window, int4 corner, __global const X_STORED *x,
                            int offset, __global const X_VECTOR *weights, int weight_step,
                            float power, int count) {
    const int4 tap_step = window->dilation * window->input_step;
    X_VECTOR total = (X_VECTOR)(START);
    NO_UNROLL for (int tap_z = 0; tap_z < window->taps.z; tap_z++) {
        if (!IS_WITHIN(corner.z + tap_z * window->dilation.z, window->input.z)) continue;
        NO_UNROLL for (int tap_y = 0; tap_y < window->taps.y; tap_y++) {
            if (!IS_WITHIN(corner.y + tap_y * window->dilation.y, window->input.y)) continue;
            const int line = offset + tap_z * tap_step.z + tap_y * tap_step.y;
            const int first_tap = (tap_z * window->taps.y + tap_y) * window->taps.x;
            NO_UNROLL for (int tap_x = 0; tap_x < window->taps.x; tap_x++) {
                if (!IS_WITHIN(corner.x + tap_x * window->dilation.x, window->input.x)) continue;
                const X_VECTOR value = X_LOAD(x + (line + tap_x * tap_step.x), 1, count);
                const X_VECTOR weight =
                    MODE == DEPTHWISE ? weights[(first_tap + tap_x) * weight_step] : value;
                total = OWN(include)(total, value, weight, power);
            }
        }
    }
    return total;
}

__kernel void KERNEL(__global const X_STORED *x, int x_offset, WINDOW_PARAMETERS, int first_row,
                     int channels, int pixels_per_item, int item_count,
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
    const int vectors = (channels + W - 1) / W;
    CHAIN_BEGIN(0);

    FOR_EACH_ITEM(item, item_count) {
        const int channel = item % vectors * W, count = min(W, channels - channel);
        const int first_pixel = item / vectors * pixels_per_item;
        const int pixel_count = min(pixels_per_item, window.output.w - first_pixel);
        int4 position = window_unravel(first_pixel, window.output);

        NO_UNROLL for (int pixel = 0; pixel < pixel_count; pixel++) {
            const int4 corner = position * window.stride - window.pad;
            const int offset = x_offset + window_offset(corner, window.input_step) + channel;
            const int row = first_row + window_offset(position, window.row_step);
            position = window_next(position, window.output);
            X_VECTOR reduced = OWN(reduce)(&window, corner, x, offset, weights + channel / W,
                                           vectors, power, count);
            END_REDUCTION(reduced, row, channel, count,
                          OWN(counted_taps)(&window, corner, counted));
            CHAIN_STORE(reduced, row, channel, count);
        }
    }
}
