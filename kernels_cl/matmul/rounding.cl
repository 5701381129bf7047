// Rounds floats to signed bytes, with a scale for each group of 32. A rounded group is eight
// quads, in the order in which a word of levels gives them up, then the scale, then the sum of the
// values that the bytes stand for.

#define GROUP_TERMS 32
#define GROUP_QUADS 8
#define GROUP_WORDS 10

// Terms past `count` are zeros. A group that holds a NaN or an infinity gets a scale to match.
INLINE void round_group(__global int *group, __global const float *terms, int count, int bits) {
    float16 values[2];
    if (count >= GROUP_TERMS) {
        values[0] = vload16(0, terms);
        values[1] = vload16(1, terms);
    } else {
        float padded[GROUP_TERMS];
        NO_UNROLL for (int k = 0; k < GROUP_TERMS; k++) padded[k] = k < count ? terms[k] : 0;
        values[0] = vload16(0, padded);
        values[1] = vload16(1, padded);
    }
    // As integers, magnitudes keep their order, and NaN is the largest.
    const int16 sizes = max(as_int16(values[0]) & INT_MAX, as_int16(values[1]) & INT_MAX);
    const float largest = as_float(FOLD_16(max, sizes)), scale = largest / 127;
    const float gain = largest > 1e-36f ? 127 / largest : 0;
    int16 total = 0;
    UNROLL for (int n = 0; n < 2; n++) {
        // Adding 1.5 * 2^23 rounds to the nearest integer, which is left in the low bits.
        const int16 steps = as_int16(values[n] * gain + 12582912.0f) - 0x4B400000;
        const char16 bytes = convert_char16(steps);
        vstore4(as_int4(bits == 4 ? bytes.s024613578ace9bdf : bytes.s048c159d26ae37bf), n, group);
        total += steps;
    }
    group[GROUP_QUADS] = as_int(scale);
    group[GROUP_QUADS + 1] = as_int(scale * FOLD_16(PLUS, total));
}
