// Winograd's F(4x4, 3x3): a 6x6 patch gives a 4x4 tile of outputs in 36 products instead of 144.
//
// The interpolation points are 0, +-NEAR, +-FAR and infinity. They round less than 0, +-1, +-2.
// Transformed patches are stored as [block of tiles][chunk of channels][36 points][vector in chunk]
// [tile in block][W channels]. A spare vector follows each point, or all 36 would share a cache set.

#define POINT_SIZE(depth) (ROWS * (depth) + W)
#define CHUNK_START(block, channels, first) \
    (36 * ((long)(block) * (ROWS * (channels) + ((channels) + CHUNK - 1) / CHUNK * W) + \
           (first) / CHUNK * POINT_SIZE(CHUNK)))

#define WINOGRAD_NEAR M_SQRT1_2_F
#define WINOGRAD_FAR M_SQRT2_F

// Each point's powers, which mix a column of three taps.
__constant float winograd_tap_mixes[6][3] = {
    {1, 0, 0}, {1, WINOGRAD_NEAR, 0.5f}, {1, -WINOGRAD_NEAR, 0.5f},
    {1, WINOGRAD_FAR, 2}, {1, -WINOGRAD_FAR, 2}, {0, 0, 1}};

// The same mixes of the first three of `line`, in place.
INLINE void winograd_spread_taps(floatv *line) {
    const floatv middle = line[1], last = line[2];
    const floatv near_even = line[0] + 0.5f * last, far_even = line[0] + 2.0f * last;
    line[1] = near_even + WINOGRAD_NEAR * middle;
    line[2] = near_even - WINOGRAD_NEAR * middle;
    line[3] = far_even + WINOGRAD_FAR * middle;
    line[4] = far_even - WINOGRAD_FAR * middle;
    line[5] = last;
}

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
    // The denominators of the interpolation are applied here, where there are fewest values.
    const float near = -2.0f / 3, far = 1.0f / 6;
    const floatv near_even = line[step] + line[2 * step], near_odd = line[step] - line[2 * step];
    const floatv far_even = line[3 * step] + line[4 * step];
    const floatv far_odd = line[3 * step] - line[4 * step];
    line[0] = near * near_even + (far * far_even + line[0]);
    line[step] = near * WINOGRAD_NEAR * near_odd + far * WINOGRAD_FAR * far_odd;
    line[2 * step] = near / 2 * near_even + far * 2 * far_even;
    line[3 * step] = near / 2 * WINOGRAD_NEAR * near_odd +
                     (far * 2 * WINOGRAD_FAR * far_odd + line[5 * step]);
}
