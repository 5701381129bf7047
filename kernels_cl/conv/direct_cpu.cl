// Convolution on a CPU: ROWS pixels by VECTORS vectors of output channels stay in registers.
//
// Weights are packed as [group][panel][tap][input channel][PANEL]. A work-item takes a run of pixel
// tiles through a block of panels that fits in the cache. Padding is read from `zeros`.
#include "conv/window.cl"
#include "conv/finish.cl"

#define PANEL (VECTORS * W)
#define FOR_EACH_SUM(i, j) \
    UNROLL for (int j = 0; j < VECTORS; j++) UNROLL for (int i = 0; i < ROWS; i++)

typedef struct {
    int4 corners[ROWS];  // where each pixel's window starts
    int offsets[ROWS];   // the same in elements
    int rows[ROWS];      // in the result
    int4 overhang;       // nonzero on the axes where a window meets padding
} OWN(Tile);

// Describes `count` pixels from `position`, and gives the position that follows them.
// A short tile repeats its last pixel.
INLINE int4 OWN(locate)(OWN(Tile) *tile, const Window *window, int4 position, int count) {
    const int4 last_corner = window->input - (window->taps - 1) * window->dilation - 1;
    const int4 step = (int4)(window->stride.x, 0, 0, 0);
    int4 overhang = 0;
    int i = 0;
    NO_UNROLL while (i < count) {
        int4 corner = position * window->stride - window->pad;
        int offset = window_offset(corner, window->input_step);
        int row = window_offset(position, window->row_step);
        const int on_line = min(count - i, window->output.x - position.x);
        overhang |= corner < 0;
        NO_UNROLL for (const int end = i + on_line; i < end; i++) {
            tile->corners[i] = corner;
            tile->offsets[i] = offset;
            tile->rows[i] = row;
            corner += step;
            offset += step.x * window->input_step.x;
            row += window->row_step.x;
        }
        overhang |= corner - step > last_corner;
        position.x += on_line - 1;
        position = window_next(position, window->output);
    }
    NO_UNROLL for (; i < ROWS; i++) {
        tile->corners[i] = tile->corners[count - 1];
        tile->offsets[i] = tile->offsets[count - 1];
        tile->rows[i] = tile->rows[count - 1];
    }
    tile->overhang = overhang;
    return position;
}

INLINE void OWN(accumulate)(X_VECTOR sums[ROWS][VECTORS], const OWN(Tile) *tile,
                            const Window *window, __global const X_TYPE *x,
                            __global const X_VECTOR *weight, __global const X_TYPE *zeros,
                            int channels) {
    const int4 tap_step = window->dilation * window->input_step;
    const bool is_interior = !(tile->overhang.x | tile->overhang.y | tile->overhang.z);
    // Taps that adjoin in memory are read as one run, which matters when channels are few.
    const bool joins_taps = !tile->overhang.x && tap_step.x == channels;
    const int runs_per_line = joins_taps ? 1 : window->taps.x;
    const long run_length = joins_taps ? window->taps.x * channels : channels;

    int tap_x = 0, tap_y = 0, tap_z = 0;
    NO_UNROLL do {
        __global const X_TYPE *start =
            x + (tap_x * tap_step.x + tap_y * tap_step.y + tap_z * tap_step.z);
        __global const X_TYPE *sources[ROWS];
        UNROLL for (int i = 0; i < ROWS; i++) sources[i] = start + tile->offsets[i];
        if (!is_interior) {
            const int4 shift = (int4)(tap_x, tap_y, tap_z, 0) * window->dilation;
            bool is_inside[ROWS];
            NO_UNROLL for (int i = 0; i < ROWS; i++)
                is_inside[i] = window_is_inside(tile->corners[i] + shift, window->input);
            UNROLL for (int i = 0; i < ROWS; i++) sources[i] = is_inside[i] ? sources[i] : zeros;
        }
        _Pragma("unroll 2") for (long k = 0; k < run_length; k++, weight += VECTORS) {
            UNROLL for (int i = 0; i < ROWS; i++) {
                const X_VECTOR value = sources[i][k];
                UNROLL for (int j = 0; j < VECTORS; j++)
                    sums[i][j] = MULADD(value, weight[j], sums[i][j]);
            }
        }
        if (++tap_x < runs_per_line) continue;
        tap_x = 0;
        if (++tap_y < window->taps.y) continue;
        tap_y = 0;
        tap_z++;
    } while (tap_z < window->taps.z);
}

// Stores `count` channels, `step` apart, of each row.
INLINE void OWN(store)(X_VECTOR sums[ROWS][VECTORS], const int *rows, __global X_TYPE *y,
                       int row_step, int step, int count) {
    __global X_TYPE *targets[ROWS];
    UNROLL for (int i = 0; i < ROWS; i++) targets[i] = y + rows[i] * row_step;
    const int whole_vectors = step == 1 ? count / W : 0;
    FOR_EACH_SUM(i, j) if (j < whole_vectors) VSTORE(sums[i][j], targets[i] + j * W);
    if (whole_vectors == VECTORS) return;
    X_TYPE lanes[ROWS][PANEL];
    FOR_EACH_SUM(i, j) VSTORE(sums[i][j], lanes[i] + j * W);
    NO_UNROLL for (long lane = whole_vectors * W; lane < count; lane++)
        UNROLL for (int i = 0; i < ROWS; i++) targets[i][lane * step] = lanes[i][lane];
}

// Under IS_PLAIN the chain only stores, so the kernel may do that itself, straight from registers.
// `y_steps` holds the result's strides for a row, a channel and a group, then the residual's size.
__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights,
    __global const X_TYPE *zeros, WINDOW_PARAMETERS, int first_row, int in_channels,
    int out_channels, int panel_count, int panels_per_item, int pixels_per_item, __global X_TYPE *y,
    int y_offset, int8 y_steps, int interleaves, FINISH_PARAMETERS CHAIN_PARAMETERS) {
    const Window window = WINDOW_ARGUMENTS;
    const int panels_per_group = (out_channels + PANEL - 1) / PANEL;
    const long panel_size = (long)window.taps.w * in_channels * VECTORS;
    const int first_panel = get_global_id(1) * panels_per_item;
    const int end_panel = min(first_panel + panels_per_item, panel_count);
    const int first_pixel = get_global_id(0) * pixels_per_item;
    const int end_pixel = first_pixel + min(pixels_per_item, window.output.w - first_pixel);
    int4 position = window_unravel(first_pixel, window.output);
    y += y_offset + first_row * y_steps.s0;

    for (int pixel = first_pixel; pixel < end_pixel; pixel += ROWS) {
        const int row_count = min(ROWS, end_pixel - pixel);
        OWN(Tile) tile;
        position = OWN(locate)(&tile, &window, position, row_count);

        int group = first_panel / panels_per_group;
        int channel = first_panel % panels_per_group * PANEL;
        for (int panel = first_panel; panel < end_panel; panel++) {
            const int column = group * out_channels + channel;
            const int count = min(PANEL, out_channels - channel);
            __global const X_TYPE *addend = RESIDUAL_AT(first_row, column);
            if (residual_step >= 0)
                UNROLL for (int i = 0; i < ROWS; i++)
                    PREFETCH(addend + tile.rows[i] * residual_step);

            X_VECTOR sums[ROWS][VECTORS];
            FOR_EACH_SUM(i, j) sums[i][j] = 0;
            OWN(accumulate)(sums, &tile, &window, x + (x_offset + group * in_channels),
                            weights + panel * panel_size, zeros, in_channels);

            // Whole vectors of the residual are loaded, which must not run off its end.
            const long last_addend = addend - residual + tile.rows[ROWS - 1] * residual_step;
            if (IS_PLAIN && (residual_step < 0 || last_addend + PANEL <= y_steps.s3)) {
                FOR_EACH_SUM(i, j) sums[i][j] = SCALED(sums[i][j], column + j * W);
                if (residual_step >= 0)
                    FOR_EACH_SUM(i, j)
                        sums[i][j] += VLOAD(addend + tile.rows[i] * residual_step + j * W);
                FOR_EACH_SUM(i, j) CLAMP(sums[i][j]);
                OWN(store)(sums, tile.rows, y + (channel * y_steps.s1 + group * y_steps.s2),
                           y_steps.s0, y_steps.s1, count);
            } else {
                X_VECTOR spilled[VECTORS][ROWS];
                FOR_EACH_SUM(i, j) spilled[j][i] = sums[i][j];
                CHAIN_BEGIN(interleaves ? group : 0);
                NO_UNROLL for (int first = 0; first < count; first += W) {
                    const int lanes = min(W, count - first);
                    NO_UNROLL for (int i = 0; i < row_count; i++) {
                        const int row = first_row + tile.rows[i];
                        X_VECTOR value = spilled[first / W][i];
                        FINISH(value, row, column + first, lanes);
                        CHAIN_STORE(value, row, (interleaves ? channel : column) + first, lanes);
                    }
                }
            }
            channel += PANEL;
            if (channel >= out_channels) {
                channel = 0;
                group++;
            }
        }
    }
}
