// DynamicQuantizeLinear in two launches. In the first, each group finds the extremes of its range
// of x. In the second, each group merges all of those and quantises its range.

#include "rows/team.cl"

#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

// Adding 1.5 * 2^23 rounds to the nearest integer, which is left in the low bits.
#define ROUNDED(v) (REINTERPRET(int, (v) + 12582912.0f) - 0x4B400000)

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const float *x, int x_offset, int size, int each, __global float2 *extremes,
    __global uchar *y, __global float *y_scale, __global uchar *y_zero_point, int quantizes)
{
    DECLARE_TEAM(float);
    const int member = get_local_id(0), group = get_group_id(0);
    const int first = group * each + member * W;
    const int end = group * each + min(each, size - group * each);
    x += x_offset;

    float low = 0, high = 0;
    if (quantizes) {
        for (int other = member; other < get_num_groups(0); other += TEAM) {
            low = SMALLER(extremes[other].x, low);
            high = LARGER(extremes[other].y, high);
        }
    } else {
        floatv lows = FLOATS(0), highs = FLOATS(0);
        for (int i = first; i < end; i += TEAM * W) {
            const floatv value = load_float(x + i, 1, min(W, end - i));
            lows = SMALLER(value, lows);
            highs = LARGER(value, highs);
        }
        low = FOLD(SMALLER, lows);
        high = FOLD(LARGER, highs);
    }
    ACROSS_TEAM(SMALLER, low);
    ACROSS_TEAM(LARGER, high);
    if (!quantizes) {
        if (member == 0) extremes[group] = (float2)(low, high);
        return;
    }

    const float scale = high == low ? 1 : (high - low) / 255;
    const int zero_point = convert_uchar_sat_rte(-low / scale);
    if (group == 0 && member == 0) {
        *y_scale = scale;
        *y_zero_point = zero_point;
    }
    for (int i = first; i < end; i += TEAM * W) {
        const int count = min(W, end - i);
        const intv rounded = ROUNDED(load_float(x + i, 1, count) / scale);
        const intv steps = clamp(rounded, (intv)(-zero_point), (intv)(255 - zero_point));
        store_uchar(CONVERT(uchar, steps + zero_point), y + i, 1, count);
    }
}
