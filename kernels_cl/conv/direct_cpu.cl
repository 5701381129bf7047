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
#define ADD_PRODUCTS()                                                              \
    do {                                                                            \
        UNROLL for (int i = 0; i < ROWS; i++) {                                     \
            const X_VECTOR value = sources[i][k];                                   \
            UNROLL for (int j = 0; j < VECTORS; j++)                                \
                if (j < vectors) sums[i][j] = MULADD(value, weight[j], sums[i][j]); \
        }                                                                           \
        k++;                                                                        \
        weight += VECTORS;                                                          \
    } while (0)

// Adds `length` terms that lie in order. Meanwhile it fetches the weights at `ahead`.
#define ADD_RUN(length)                                                     \
    do {                                                                    \
        long k = 0;                                                         \
        NO_UNROLL for (; k + 2 <= (length); ahead += ahead_step) {          \
            PREFETCH(ahead);                                                \
            UNROLL for (int twice = 0; twice < 2; twice++) ADD_PRODUCTS();  \
        }                                                                   \
        if (k < (length)) ADD_PRODUCTS();                                   \
    } while (0)

#if IS_FIRST_OF_KIND
// Sums the first `vectors` (a constant) of a panel.
INLINE void OWN(accumulate)(X_VECTOR sums[ROWS][VECTORS], int vectors, const Tile *tile,
                            const Window *window, __global const X_TYPE *x,
                            __global const X_VECTOR *weight, __global const X_TYPE *zeros,
                            int channels, bool is_interior, bool joins_taps,
                            __global const char *ahead, long ahead_step) {
    __global const X_TYPE *sources[ROWS];
    // A pointwise layer with few channels would notice the work of walking a window.
    if (window->taps.w == 1 && is_interior) {
        UNROLL for (int i = 0; i < ROWS; i++) sources[i] = x + ((int *)&tile->offsets)[i];
        ADD_RUN(channels);
        return;
    }
    const int4 tap_step = window->dilation * window->input_step;
    const int runs_per_line = joins_taps ? 1 : window->taps.x;
    const long run_length = joins_taps ? window->taps.x * channels : channels;

    int tap_x = 0, tap_y = 0, tap_z = 0;
    NO_UNROLL do {
        __global const X_TYPE *start =
            x + (tap_x * tap_step.x + tap_y * tap_step.y + tap_z * tap_step.z);
        UNROLL for (int i = 0; i < ROWS; i++) sources[i] = start + ((int *)&tile->offsets)[i];
        if (!is_interior) {
            const long is_inside = as_long(convert_char8(TAP_IS_INSIDE(tile, window, x, tap_x) &
                                                         TAP_IS_INSIDE(tile, window, y, tap_y) &
                                                         TAP_IS_INSIDE(tile, window, z, tap_z)));
            UNROLL for (int i = 0; i < ROWS; i++)
                sources[i] = is_inside >> 8 * i & 1 ? sources[i] : zeros;
        }
        ADD_RUN(run_length);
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

// A work-item's arguments, and how far it has got.
typedef struct {
    Window window;
    __global const X_TYPE *x, *zeros, *scales, *residual;
    __global const X_VECTOR *weights;
    __global X_TYPE *y;
    int8 y_steps;  // strides of a row, a channel and a group; the residual's size; whether to store
    int pointwise_step;  // between pixels, if each result reads only its own; else not positive
    int first_row, in_channels, out_channels, shift_offset, residual_offset, residual_step;
    X_TYPE lowest, highest;
    int pixel, end_pixel, first_panel, end_panel;

    Tile tile;
    int4 position;
    __global const char *ahead;
    long ahead_step;
    int panel, group, channel, first_group, first_channel, row_count, count;
    int is_interior, joins_taps;  // two bytes would be read as one word, which stalls
} SHARED(Job);

INLINE void OWN(start_tile)(SHARED(Job) *job, long panel_size) {
    const Window *window = &job->window;
    if (job->row_count == 0) {
        const int panels_per_group = (job->out_channels + PANEL - 1) / PANEL;
        job->position = window_unravel(job->pixel, window->output);
        job->first_group = job->first_panel / panels_per_group;
        job->first_channel = job->first_panel % panels_per_group * PANEL;
        // Each tile fetches its part of the next block of panels, which comes from main memory.
        job->ahead_step = 2 * PANEL * sizeof(X_TYPE) / ((window->output.w + ROWS - 1) / ROWS);
        const long steps = (job->end_panel - job->first_panel) * panel_size / (2 * VECTORS);
        job->ahead = (__global const char *)(job->weights + job->end_panel * panel_size) +
                     job->pixel / ROWS * steps * job->ahead_step;
    }
    job->row_count = min(ROWS, job->end_pixel - job->pixel);
    if (job->pointwise_step > 0) {
        const int8 rows = job->pixel + TILE_LANES(job->row_count);
        *(int8 *)job->tile.rows = rows;
        job->tile.offsets = rows * job->pointwise_step;
        job->is_interior = true;
    } else {
        locate_tile(&job->tile, window, &job->position, job->row_count);
        const bool fits = holds_in_all(IS_UNPADDED(&job->tile, window, x));
        job->is_interior = fits && holds_in_all(IS_UNPADDED(&job->tile, window, y) &
                                                IS_UNPADDED(&job->tile, window, z));
        // Taps that adjoin in memory are read as one run, which matters when channels are few.
        job->joins_taps = fits && window->dilation.x * window->input_step.x == job->in_channels;
    }
    job->pixel += job->row_count;
    job->panel = job->first_panel;
    job->group = job->first_group;
    job->channel = job->first_channel;
}

// Goes on until it has `results` for the chain, and gives false at the end. Where the chain would
// only store them, it does so itself, straight from registers.
OUT_OF_LINE bool SHARED(convolve)(SHARED(Job) *restrict job, X_VECTOR results[VECTORS][ROWS]) {
    const long panel_size = (long)job->window.taps.w * job->in_channels * VECTORS;
    const bool is_large = (long)job->window.output.w * job->out_channels > 1 << 17;
    const int *rows = job->tile.rows;
    const int8 y_steps = job->y_steps;
    __global const X_TYPE *scales = job->scales, *residual = job->residual;
    const int shift_offset = job->shift_offset, residual_offset = job->residual_offset;
    const int residual_step = job->residual_step;
    const X_TYPE lowest = job->lowest, highest = job->highest;
    NO_UNROLL while (true) {
        if (job->row_count == 0 || ++job->panel == job->end_panel) {
            if (job->pixel == job->end_pixel) return false;
            OWN(start_tile)(job, panel_size);
        } else if ((job->channel += PANEL) >= job->out_channels) {
            job->channel = 0;
            job->group++;
        }
        const int column = job->group * job->out_channels + job->channel;
        const int count = job->count = min(PANEL, job->out_channels - job->channel);
        __global const X_TYPE *addend = RESIDUAL_AT(job->first_row, column);
        if (residual_step >= 0)
            UNROLL for (int i = 0; i < ROWS; i++) PREFETCH(addend + rows[i] * residual_step);
        __global X_TYPE *target = job->y + (job->channel * y_steps.s1 + job->group * y_steps.s2);
        if (is_large)
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int line = 0; line < PANEL; line += 16)
                    PREFETCH(target + rows[i] * y_steps.s0 + line);

        X_VECTOR sums[ROWS][VECTORS];
        FOR_EACH_SUM(i, j) sums[i][j] = 0;
#define ACCUMULATE(vectors)                                                                    \
    OWN(accumulate)(sums, vectors, &job->tile, &job->window,                                   \
                    job->x + job->group * job->in_channels,                                    \
                    job->weights + job->panel * panel_size, job->zeros, job->in_channels,      \
                    job->is_interior, job->joins_taps, job->ahead, job->ahead_step)
        if (VECTORS > 1 && count <= PANEL / 2) ACCUMULATE(VECTORS / 2);
        else ACCUMULATE(VECTORS);
        job->ahead += panel_size / (2 * VECTORS) * job->ahead_step;

        // Whole vectors of the residual are loaded, which must not run off its end.
        const long last_addend = addend - residual + rows[ROWS - 1] * residual_step;
        if (residual_step >= 0 && last_addend + PANEL > y_steps.s3) {
            FOR_EACH_SUM(i, j) results[j][i] = sums[i][j];
            NO_UNROLL for (int first = 0; first < count; first += W)
                NO_UNROLL for (int i = 0; i < job->row_count; i++)
                    FINISH(results[first / W][i], job->first_row + rows[i], column + first,
                           min(W, count - first));
            return true;
        }
        FOR_EACH_SUM(i, j) sums[i][j] = SCALED(sums[i][j], column + j * W);
        if (residual_step >= 0)
            FOR_EACH_SUM(i, j) sums[i][j] += VLOAD(addend + rows[i] * residual_step + j * W);
        FOR_EACH_SUM(i, j) CLAMP(sums[i][j]);
        if (!y_steps.s4) {
            FOR_EACH_SUM(i, j) results[j][i] = sums[i][j];
            return true;
        }
        OWN(store)(sums, rows, target, y_steps.s0, y_steps.s1, count);
    }
}
#endif

__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights,
    __global const X_TYPE *zeros, WINDOW_PARAMETERS, int first_row, int pointwise_step,
    int in_channels, int out_channels, int panel_count, int panels_per_item, int pixels_per_item,
    __global X_TYPE *y, int y_offset, int8 y_steps, int interleaves,
    FINISH_PARAMETERS CHAIN_PARAMETERS) {
    const int first_pixel = get_global_id(0) * pixels_per_item;
    const int first_panel = get_global_id(1) * panels_per_item;
    SHARED(Job) job = {
        WINDOW_ARGUMENTS, x + x_offset, zeros, scales, residual, weights,
        y + (y_offset + first_row * y_steps.s0), y_steps, pointwise_step,
        first_row, in_channels, out_channels, shift_offset, residual_offset, residual_step,
        lowest, highest,
        first_pixel, first_pixel + min(pixels_per_item, window_sizes.s7 - first_pixel),
        first_panel, min(first_panel + panels_per_item, panel_count)};
    X_VECTOR results[VECTORS][ROWS];
    NO_UNROLL while (SHARED(convolve)(&job, results)) {
        const int column = job.channel + (interleaves ? 0 : job.group * out_channels);
        const int count = job.count, row_count = job.row_count;
        CHAIN_BEGIN(interleaves ? job.group : 0);
        NO_UNROLL for (int first = 0; first < count; first += W)
            NO_UNROLL for (int i = 0; i < row_count; i++)
                CHAIN_STORE(results[first / W][i], first_row + job.tile.rows[i], column + first,
                            min(W, count - first));
    }
}
