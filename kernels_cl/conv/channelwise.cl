// Windows that keep channels apart: depthwise convolution and pooling, with channels as the lanes.
//
// MODE picks the reduction. Depthwise weights are packed as [tap][channels, rounded up to W].
// channelwise_cpu.cl or channelwise_pixels.cl follows, with the kernel.
#include "conv/window.cl"
#include "conv/finish.cl"

#define DEPTHWISE 0
#define MAXIMUM 1
#define AVERAGE 2
#define NORM 3

INLINE X_VECTOR OWN(include)(X_VECTOR total, X_VECTOR value, X_VECTOR weight, float power) {
#if MODE == DEPTHWISE
    return MULADD(value, weight, total);
#elif MODE == MAXIMUM
    return value != value ? value : X_AT_LEAST(total, value);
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

#if MODE == DEPTHWISE
#define END_REDUCTION(value, row, channel, count, divisor) FINISH(value, row, channel, count)
#elif MODE == AVERAGE
#define END_REDUCTION(value, row, channel, count, divisor) value /= (X_TYPE)(divisor)
#elif MODE == NORM
#define END_REDUCTION(value, row, channel, count, divisor) \
    value = power == 2 ? sqrt(value) : pow(value, (X_VECTOR)1 / power)
#else
#define END_REDUCTION(value, row, channel, count, divisor)
#endif
