// Convolution on a CPU: ROWS pixels by VECTORS vectors of output channels stay in registers.
//
// Weights are packed as [group][panel][tap][input channel][PANEL]. A work-item takes a run of pixel
// tiles through a block of panels that fits in the cache. Padding is read from `zeros`.
#include "conv/window.cl"
#include "conv/tile.cl"
#include "conv/finish.cl"

#define PANEL (VECTORS * W)
#define FOR_EACH_SUM(i, j) \
    UNROLL for (int j = 0; j < VECTORS; j++) UNROLL for (int i = 0; i < ROWS; i++)
#define ADD_PRODUCTS()                                                          \
    do {                                                                        \
        UNROLL for (int i = 0; i < ROWS; i++) {                                 \
            const X_VECTOR value = sources[i][k];                               \
            UNROLL for (int j = 0; j < VECTORS; j++)                            \
                if (j < vectors) sums[i][j] = MULADD(value, weight[j], sums[i][j]); \
        }                                                                       \
        k++;                                                                    \
        weight += VECTORS;                                                      \
    } while (0)

// Sums the first `vectors` (a constant) of a panel. Meanwhile it fetches the weights at `ahead`.
INLINE void OWN(accumulate)(X_VECTOR sums[ROWS][VECTORS], int vectors, const Tile *tile,
                            const Window *window, __global const X_TYPE *x,
                            __global const X_VECTOR *weight, __global const X_TYPE *zeros,
                            int channels, bool is_interior, bool joins_taps,
                            __global const char *ahead, long ahead_step) {
    const int4 tap_step = window->dilation * window->input_step;
    const int runs_per_line = joins_taps ? 1 : window->taps.x;
    const long run_length = joins_taps ? window->taps.x * channels : channels;

    int tap_x = 0, tap_y = 0, tap_z = 0;
    NO_UNROLL do {
        __global const X_TYPE *start =
            x + (tap_x * tap_step.x + tap_y * tap_step.y + tap_z * tap_step.z);
        __global const X_TYPE *sources[ROWS];
        UNROLL for (int i = 0; i < ROWS; i++) sources[i] = start + ((int *)&tile->offsets)[i];
        if (!is_interior) {
            const long is_inside = as_long(convert_char8(TAP_IS_INSIDE(tile, window, x, tap_x) &
                                                         TAP_IS_INSIDE(tile, window, y, tap_y) &
                                                         TAP_IS_INSIDE(tile, window, z, tap_z)));
            UNROLL for (int i = 0; i < ROWS; i++)
                sources[i] = is_inside >> 8 * i & 1 ? sources[i] : zeros;
        }
        long k = 0;
        NO_UNROLL for (; k + 2 <= run_length; ahead += ahead_step) {
            PREFETCH(ahead);
            UNROLL for (int twice = 0; twice < 2; twice++) ADD_PRODUCTS();
        }
        if (k < run_length) ADD_PRODUCTS();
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
    if (step == 1 && count == PANEL) {
        FOR_EACH_SUM(i, j) VSTORE(sums[i][j], targets[i] + j * W);
        return;
    }
#ifdef IS_MASKED
    if (IS_MASKED(X_TYPE, step)) {
        FOR_EACH_SUM(i, j) if (j * W < count)
            CAT(store_start_, X_TYPE)(sums[i][j], targets[i] + j * W, min(W, count - j * W));
        return;
    }
#endif
    const int whole_vectors = step == 1 ? count / W : 0;
    FOR_EACH_SUM(i, j) if (j < whole_vectors) VSTORE(sums[i][j], targets[i] + j * W);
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
    const int first_group = first_panel / panels_per_group;
    const int first_channel = first_panel % panels_per_group * PANEL;
    const long ahead_step = 2 * VECTORS * sizeof(X_VECTOR) / ((window.output.w + ROWS - 1) / ROWS);
    const long ahead_size = panel_size / (2 * VECTORS) * ahead_step;
    const bool is_large = (long)window.output.w * panel_count * PANEL > 1 << 17;
    y += y_offset + first_row * y_steps.s0;

    for (int pixel = first_pixel; pixel < end_pixel; pixel += ROWS) {
        const int row_count = min(ROWS, end_pixel - pixel);
        Tile tile;
        locate_tile(&tile, &window, &position, row_count);
        const bool fits_across = holds_in_all(IS_UNPADDED(&tile, &window, x));
        const bool is_interior = fits_across && holds_in_all(IS_UNPADDED(&tile, &window, y) &
                                                             IS_UNPADDED(&tile, &window, z));
        // Taps that adjoin in memory are read as one run, which matters when channels are few.
        const bool joins_taps =
            fits_across && window.dilation.x * window.input_step.x == in_channels;
        // Each tile fetches its part of the next block of panels, which comes from main memory.
        __global const char *ahead = (__global const char *)(weights + end_panel * panel_size) +
                                     pixel / ROWS * (end_panel - first_panel) * ahead_size;

        int group = first_group, channel = first_channel;
        for (int panel = first_panel; panel < end_panel; panel++) {
            const int column = group * out_channels + channel;
            const int count = min(PANEL, out_channels - channel);
            __global const X_TYPE *addend = RESIDUAL_AT(first_row, column);
            if (residual_step >= 0)
                UNROLL for (int i = 0; i < ROWS; i++)
                    PREFETCH(addend + tile.rows[i] * residual_step);
            __global X_TYPE *target = y + (channel * y_steps.s1 + group * y_steps.s2);
            if (is_large)
                UNROLL for (int i = 0; i < ROWS; i++)
                    UNROLL for (int line = 0; line < PANEL; line += 16)
                        PREFETCH(target + tile.rows[i] * y_steps.s0 + line);

            X_VECTOR sums[ROWS][VECTORS];
            FOR_EACH_SUM(i, j) sums[i][j] = 0;
#define ACCUMULATE(vectors)                                                              \
    OWN(accumulate)(sums, vectors, &tile, &window, x + (x_offset + group * in_channels), \
                    weights + panel * panel_size, zeros, in_channels, is_interior,       \
                    joins_taps, ahead, ahead_step)
            if (VECTORS > 1 && count <= PANEL / 2) ACCUMULATE(VECTORS / 2);
            else ACCUMULATE(VECTORS);
            ahead += ahead_size;

            // Whole vectors of the residual are loaded, which must not run off its end.
            const long last_addend = addend - residual + tile.rows[ROWS - 1] * residual_step;
            if (IS_PLAIN && (residual_step < 0 || last_addend + PANEL <= y_steps.s3)) {
                FOR_EACH_SUM(i, j) sums[i][j] = SCALED(sums[i][j], column + j * W);
                if (residual_step >= 0)
                    FOR_EACH_SUM(i, j)
                        sums[i][j] += VLOAD(addend + tile.rows[i] * residual_step + j * W);
                FOR_EACH_SUM(i, j) CLAMP(sums[i][j]);
                OWN(store)(sums, tile.rows, target, y_steps.s0, y_steps.s1, count);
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
