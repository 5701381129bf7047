// Integer convolution on a CPU: ROWS pixels by two vectors of output channels stay in registers.
//
// The image is already padded, and holds several channels to a lane. A window is some runs of
// adjacent lanes. Weights are packed as [group][panel][lane of the window][2 * W]. A vector that
// would pass a group's last channel ends there instead, and so repeats some of the one before.
#include "conv/window.cl"
#include "integers/finish.cl"
#include "ops/dot_products.cl"

#if IS_FIRST_OF_KIND
// `runs` has how many there are along each axis, then their length.
INLINE void SHARED(accumulate)(
    const int vectors, intv sums[2][ROWS], __global const int *x, const int *offsets, int4 runs,
    int4 run_steps, __global const intv *weight)
{
    int run_x = 0, run_y = 0, run_z = 0;
    NO_UNROLL do {
        __global const int *start =
            x + (run_x * run_steps.x + run_y * run_steps.y + run_z * run_steps.z);
        __global const int *sources[ROWS];
        UNROLL for (int i = 0; i < ROWS; i++) sources[i] = start + offsets[i];
        long k = 0;
        NO_UNROLL do {
            UNROLL for (int i = 0; i < ROWS; i++) {
                const intv levels = sources[i][k];
                UNROLL for (int j = 0; j < 2; j++)
                    if (j < vectors) sums[j][i] = PRODUCTS(levels, weight[j], sums[j][i]);
            }
            weight += 2;
        } while (++k < runs.w);
        if (++run_x < runs.x) continue;
        run_x = 0;
        if (++run_y < runs.y) continue;
        run_y = 0;
        run_z++;
    } while (run_z < runs.z);
}

OUT_OF_LINE void SHARED(tile)(
    intv spilled[2][ROWS], const Channels *channels, __global const int *x, const int *offsets,
    int4 runs, int4 run_steps, __global const intv *weight)
{
    intv sums[2][ROWS];
    UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int i = 0; i < ROWS; i++) sums[j][i] = channels[j].start;
    SHARED(accumulate)(2, sums, x, offsets, runs, run_steps, weight);
    UNROLL for (int j = 0; j < 2; j++)
        UNROLL for (int i = 0; i < ROWS; i++) spilled[j][i] = sums[j][i];
}

// Where the windows of `count` pixels start. The last is repeated to fill a tile.
OUT_OF_LINE void SHARED(locate)(int *offsets, int first, int count, int4 sizes, int4 steps) {
    int4 position = window_unravel(first, sizes);
    for (int i = 0; i < count; i += W) {
        const int on_line = min(min(W, count - i), sizes.x - position.x);
        VSTORE(window_offset(position, steps) + LANES * steps.x, offsets + i);
        position.x += on_line - 1;
        position = window_next(position, sizes);
        i += on_line - W;
    }
    UNROLL for (int i = 0; i < ROWS; i++) offsets[count + i] = offsets[count - 1];
}
#endif

#define EACH_SUM(vectors) \
    UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < vectors; j++)

// Whole tiles that go from registers to the result.
#define PLAIN_TILES(vectors)                                                                   \
    NO_UNROLL for (; row + ROWS <= block.end_row; row += ROWS) {                               \
        intv sums[2][ROWS];                                                                    \
        EACH_SUM(vectors) sums[j][i] = channels[j].start;                                      \
        SHARED(accumulate)(vectors, sums, image, offsets + (row - block.first_row), sizes.hi,  \
                           steps.hi, panel);                                                   \
        if (residual_step >= 0) {                                                              \
            EACH_SUM(vectors) REQUANTIZE(sums[j][i], channels[j], row + i, columns[j], W, 1);  \
        } else {                                                                               \
            EACH_SUM(vectors) REQUANTIZE(sums[j][i], channels[j], row + i, columns[j], W, 0);  \
        }                                                                                      \
        EACH_SUM(vectors) PLAIN_STORE(sums[j][i], row + i, columns[j]);                        \
    }

// `sizes` has the result's, then the runs'. `steps` has those between windows, between runs and
// between groups. The product's matrices are the groups.
__kernel GROUP_OF(1) void KERNEL(
    __global const int *x, int x_offset, __global const intv *weights, int8 sizes, int8 steps,
    int8 product_shape, int8 tiling, INTEGER_PARAMETERS CHAIN_PARAMETERS)
{
    const int group_channels = COL_COUNT(product_shape), lanes = min(W, group_channels);
    const int group_panels = (group_channels + 2 * W - 1) / (2 * W);
    const long panel_size = 2L * sizes.s4 * sizes.s5 * sizes.s6 * sizes.s7;
    int offsets[TALLEST + ROWS + W];
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, product_shape);
        const int first = block.outer * group_channels;
        CHAIN_BEGIN(interleaves ? block.outer : 0);
        __global const int *image = x + (x_offset + block.outer * steps.s7);
        SHARED(locate)(offsets, block.first_row, block.end_row - block.first_row, sizes.lo, steps.lo);
        for (int col = block.first_col; col < block.end_col; col += 2 * W) {
            __global const intv *panel =
                weights + (block.outer * group_panels + col / (2 * W)) * panel_size;
            const int vectors = col + W < group_channels ? 2 : 1;
            int columns[2];
            Channels channels[2];
            UNROLL for (int j = 0; j < 2; j++) {
                columns[j] = first + min(col + j * W, group_channels - lanes);
                channels[j] = CHANNELS_AT(columns[j]);
            }
            int row = block.first_row;
            if (IS_PLAIN && vectors == 2) PLAIN_TILES(2)
            else if (IS_PLAIN && lanes == W) PLAIN_TILES(1)
            NO_UNROLL for (; row < block.end_row; row += ROWS) {
                const Channels both[] = {channels[0], channels[1]};
                intv sums[2][ROWS];
                SHARED(tile)(sums, both, image, offsets + (row - block.first_row), sizes.hi, steps.hi,
                             panel);
                NO_UNROLL for (int j = 0; j < vectors; j++)
                    NO_UNROLL for (int i = 0; i < min(ROWS, block.end_row - row); i++) {
                        intv sum = sums[j][i];
                        FINISH_SUM(sum, both[j], row + i, first, j ? columns[1] : columns[0], lanes);
                    }
            }
        }
    }
}
