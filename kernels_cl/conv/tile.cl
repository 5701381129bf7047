// Up to eight neighbouring positions of a window, which a CPU kernel computes together.
typedef struct {
    int8 x, y, z;  // where each pixel's window starts
    int8 offsets;  // the same in elements
    int rows[8];   // in the result
} Tile;

// A short tile repeats its last pixel.
#define TILE_LANES(count) min((int8)(0, 1, 2, 3, 4, 5, 6, 7), (int8)((count) - 1))

// Describes `count` pixels from `position`, which it moves on.
OUT_OF_LINE void locate_tile(Tile *tile, const Window *window, int4 *position, int count) {
    const int8 lanes = TILE_LANES(count);
    int4 at = *position;
    int8 x = lanes + at.x, y = at.y, z = at.z, image = at.w;
    int passed = window->output.x - at.x;
    at.x += count;
    NO_UNROLL for (; passed <= count; passed += window->output.x) {
        at = window_next((int4)(window->output.x, at.yzw), window->output);
        x = lanes >= passed ? lanes - passed : x;
        y = lanes >= passed ? at.y : y;
        z = lanes >= passed ? at.z : z;
        image = lanes >= passed ? at.w : image;
        at.x = count - passed;
    }
    *position = at;
    const int4 step = window->input_step, row_step = window->row_step;
    vstore8(x * row_step.x + y * row_step.y + z * row_step.z + image * row_step.w, 0, tile->rows);
    tile->x = x * window->stride.x - window->pad.x;
    tile->y = y * window->stride.y - window->pad.y;
    tile->z = z * window->stride.z - window->pad.z;
    tile->offsets = tile->x * step.x + tile->y * step.y + tile->z * step.z + image * step.w;
}

// All bits are set in the lanes whose tap on an axis meets the image rather than its padding.
#define TAP_IS_INSIDE(tile, window, axis, tap) \
    (as_uint8((tile)->axis + (tap) * (window)->dilation.axis) < (uint)(window)->input.axis)

#define IS_UNPADDED(tile, window, axis) \
    (TAP_IS_INSIDE(tile, window, axis, 0) & TAP_IS_INSIDE(tile, window, axis, (window)->taps.axis - 1))

// Drivers' own `all` tests one lane at a time.
INLINE bool holds_in_all(int8 mask) { return as_long(convert_char8(mask)) == -1; }
