// MaxPool's second output: where each window's first maximum lies, as an index into the flat input.
#include "conv/window.cl"

// `index_steps` holds what one step along x, y, z and the batch adds to an index, then one channel.
__kernel void KERNEL(__global const X_STORED *x, int x_offset, WINDOW_PARAMETERS, int channels,
                     int8 index_steps, __global long *indices) {
    const Window window = WINDOW_ARGUMENTS;
    FOR_EACH_ITEM(item, window.output.w * channels) {
        const int channel = item % channels;
        const int4 position = window_unravel(item / channels, window.output);
        const int4 corner = position * window.stride - window.pad;
        X_TYPE best = 0;
        int best_index = -1;
        for (int4 tap = 0; tap.w == 0; tap = window_next(tap, window.taps)) {
            const int4 at = corner + tap * window.dilation;
            if (!window_is_inside(at, window.input)) continue;
            const int offset = x_offset + window_offset(at, window.input_step);
            const X_TYPE value = X_GET(x, offset + channel);
            if (best_index < 0 || value > best || (value != value && best == best)) {
                best = value;
                best_index = window_offset(at, index_steps.lo) + channel * index_steps.s4;
            }
        }
        indices[item] = best_index;
    }
}
