// Winograd's F(4x4, 3x3): a 6x6 patch gives a 4x4 tile of outputs in 36 products instead of 144.
//
// The interpolation points are 0, +-NEAR, +-FAR and infinity. They round less than 0, +-1, +-2.
// Transformed patches are stored as [block of tiles][36 points][tile in block][channel].

#define WINOGRAD_NEAR M_SQRT1_2_F
#define WINOGRAD_FAR M_SQRT2_F

// Transforms six inputs in place; `step` is the distance between them.
INLINE void winograd_spread(floatv *line, int step) {
    const floatv d0 = line[0], d1 = line[step], d2 = line[2 * step];
    const floatv d3 = line[3 * step], d4 = line[4 * step], d5 = line[5 * step];
    const floatv near_even = d4 - 2.0f * d2, near_odd = d3 - 2.0f * d1;
    const floatv far_even = d4 - 0.5f * d2, far_odd = d3 - 0.5f * d1;
    line[0] = d0 + d4 - 2.5f * d2;
    line[step] = near_even + WINOGRAD_NEAR * near_odd;
    line[2 * step] = near_even - WINOGRAD_NEAR * near_odd;
    line[3 * step] = far_even + WINOGRAD_FAR * far_odd;
    line[4 * step] = far_even - WINOGRAD_FAR * far_odd;
    line[5 * step] = d1 + d5 - 2.5f * d3;
}

// Turns six products into four outputs, which replace the first four.
INLINE void winograd_collect(floatv *line, int step) {
    const floatv near_even = line[step] + line[2 * step], near_odd = line[step] - line[2 * step];
    const floatv far_even = line[3 * step] + line[4 * step];
    const floatv far_odd = line[3 * step] - line[4 * step];
    line[0] += near_even + far_even;
    line[step] = WINOGRAD_NEAR * near_odd + WINOGRAD_FAR * far_odd;
    line[2 * step] = 0.5f * near_even + 2.0f * far_even;
    line[3 * step] = 0.5f * WINOGRAD_NEAR * near_odd + 2.0f * WINOGRAD_FAR * far_odd + line[5 * step];
}

// A hint only, so the address need not be valid. OpenCL's own prefetch does nothing on PoCL.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p), 0, 2)
#else
#define PREFETCH(p)
#endif
