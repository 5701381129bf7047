// Random numbers, uniform on [0, 1) or with NORMAL standard normal. They are SplitMix64's sequence
// from *state, which a launch that `advances` moves past the numbers drawn.

#define GOLDEN 0x9E3779B97F4A7C15UL

INLINE ulongv OWN(mix)(ulongv bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9UL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBUL;
    return bits ^ (bits >> 31);
}

INLINE floatv OWN(fraction)(ulongv bits) {
    return CONVERT(float, CONVERT(int, bits & 0xFFFFFF)) * 0x1p-24f;
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global ulong *state, int size, __global float *out, int advances)
{
    if (advances) {
        if (get_global_id(0) == 0) *state += size * GOLDEN;
        return;
    }
    for (long first = get_global_id(0) * RUN; first < size; first += get_global_size(0) * RUN)
        NO_UNROLL for (int i = first; i < min(first + RUN, (long)size); i += W) {
            const ulongv bits = OWN(mix)(*state + CONVERT(ulong, LANES + i) * GOLDEN);
            floatv value = OWN(fraction)(bits);
#if NORMAL
            value = sqrt(-2 * log(1 - value)) * cospi(2 * OWN(fraction)(bits >> 32));
#endif
            store_float(value, out + i, 1, min(W, size - i));
        }
}
