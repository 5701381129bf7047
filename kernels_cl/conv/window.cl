// The geometry of a window that slides over a channels-last image of up to three axes.

// In each vector x, y and z are the image's axes, innermost first, and w is the batch.
typedef struct {
    int4 input;       // sizes; w is unused
    int4 output;      // how many positions the window takes; w is their product with the batch
    int4 taps;        // the window's size; w is the product
    int4 dilation;
    int4 stride;      // w is 1
    int4 pad;         // before the first element; may be negative
    int4 input_step;  // in elements
    int4 row_step;    // in rows of the result
} Window;

#define WINDOW_PARAMETERS \
    int8 window_sizes, int8 window_taps, int8 window_strides, int8 window_steps
#define WINDOW_ARGUMENTS                                                                         \
    {window_sizes.lo,   window_sizes.hi,   window_taps.lo,  window_taps.hi,                      \
     window_strides.lo, window_strides.hi, window_steps.lo, window_steps.hi}

#define IS_WITHIN(index, size) ((uint)(index) < (uint)(size))

// The coordinates of element number `index` in a batch of boxes of `sizes`.
INLINE int4 window_unravel(uint index, int4 sizes) {
    const uint line = index / sizes.x;
    const uint plane = line / sizes.y;
    return (int4)(index % sizes.x, line % sizes.y, plane % sizes.z, plane / sizes.z);
}

// The coordinates that follow `at`, found without dividing.
INLINE int4 window_next(int4 at, int4 sizes) {
    if (at.x + 1 < sizes.x) return (int4)(at.x + 1, at.yzw);
    if (at.y + 1 < sizes.y) return (int4)(0, at.y + 1, at.zw);
    if (at.z + 1 < sizes.z) return (int4)(0, 0, at.z + 1, at.w);
    return (int4)(0, 0, 0, at.w + 1);
}

INLINE int window_offset(int4 at, int4 steps) {
    const int4 parts = at * steps;
    return parts.x + parts.y + parts.z + parts.w;
}

INLINE bool window_is_inside(int4 at, int4 sizes) {
    return IS_WITHIN(at.x, sizes.x) & IS_WITHIN(at.y, sizes.y) & IS_WITHIN(at.z, sizes.z);
}
