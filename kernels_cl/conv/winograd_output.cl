// Multiplies transformed patches by transformed weights, and turns the products into outputs.
//
// A work-item takes up to BLOCKS blocks of ROWS tiles through one panel of output channels. Weights
// are packed as for direct convolution and transformed here, a little at a time: stored, they would
// take four times the memory, and longer to read than to compute. The tile of an uneven patch is
// convolved directly instead.
#include "conv/window.cl"
#include "conv/finish.cl"
#include "conv/winograd.cl"

// One row of the 6x6 transformed weights, for `count` vectors. Taps are `tap_step` vectors apart.
INLINE void OWN(transform_row)(floatv points[6][CHUNK * VECTORS], int row,
                               __global const floatv *taps, long tap_step, int count) {
    __constant const float *mix = winograd_tap_mixes[row];
    const float top = mix[0], middle = mix[1], bottom = mix[2];
    NO_UNROLL for (int k = 0; k < count; k++) {
        floatv line[6];
        UNROLL for (int j = 0; j < 3; j++) {
            __global const floatv *column = taps + j * tap_step + k;
            line[j] =
                top * column[0] + middle * column[3 * tap_step] + bottom * column[6 * tap_step];
        }
        winograd_spread_taps(line);
        UNROLL for (int j = 0; j < 6; j++) points[j][k] = line[j];
    }
}

// One point's products for the first `rows` (a constant) of a block, added to `products` if it `adds`.
INLINE void OWN(multiply)(floatv *products, int rows, bool adds, __global const float *source,
                          const floatv *weight, long depth, __global const char **ahead,
                          long ahead_step) {
#define FOR_EACH_SUM(i, j) \
    UNROLL for (int i = 0; i < ROWS; i++) UNROLL for (int j = 0; j < VECTORS; j++) if (i < rows)
    floatv sums[ROWS][VECTORS];
    FOR_EACH_SUM(i, j) sums[i][j] = 0;
    if (adds) FOR_EACH_SUM(i, j) sums[i][j] = products[(i * VECTORS + j) * 36];
    NO_UNROLL for (long k = 0; k < depth; k += W, source += ROWS * W)
        NO_UNROLL for (long lane = 0; lane < W; lane += 4) {
            PREFETCH(*ahead += ahead_step);
            UNROLL for (int n = 0; n < 4; n++, weight += VECTORS)
                FOR_EACH_SUM(i, j)
                    sums[i][j] = MULADD(FLOATS(source[i * W + lane + n]), weight[j], sums[i][j]);
        }
    FOR_EACH_SUM(i, j) products[(i * VECTORS + j) * 36] = sums[i][j];
}

#if IS_FIRST_OF_KIND
// One vector of a tile's outputs, each from its own window alone, into a corner of 6x6 `outputs`.
OUT_OF_LINE void SHARED(convolve_tile)(floatv *outputs, __global const float *x,
                                       __global const float *zeros, const Window *window, int4 tile,
                                       __global const floatv *weights, int channels) {
    const int4 corner = tile * window->stride - window->pad;
    NO_UNROLL for (int top = 0; top < 4; top += 2) {
        floatv sums[8];
        UNROLL for (int n = 0; n < 8; n++) sums[n] = 0;
        __global const floatv *weight = weights;
        NO_UNROLL for (int tap = 0; tap < 9; tap++) {
            __global const float *pixels[8];
            NO_UNROLL for (int n = 0; n < 8; n++) {
                const int4 at = corner + (int4)(n % 4 + tap % 3, top + n / 4 + tap / 3, 0, 0);
                const bool is_inside = window_is_inside(at, window->input);
                pixels[n] = is_inside ? x + window_offset(at, window->input_step) : zeros;
            }
            NO_UNROLL for (long k = 0; k < channels; k++, weight += VECTORS)
                UNROLL for (int n = 0; n < 8; n++)
                    sums[n] = MULADD(FLOATS(pixels[n][k]), *weight, sums[n]);
        }
        UNROLL for (int n = 0; n < 8; n++) outputs[(top + n / 4) * 6 + n % 4] = sums[n];
    }
}
#endif

// The window is that of the patches. `height` and `width` are the output's.
__kernel GROUP_OF(1) void KERNEL(__global const float *x, int x_offset, __global const float *zeros,
                                 WINDOW_PARAMETERS, int height, int width, int in_channels,
                                 __global const float *patches, __global const uchar *is_uneven,
                                 __global const floatv *weights, int out_channels,
                                 int blocks_per_item, FINISH_PARAMETERS CHAIN_PARAMETERS) {
    const Window window = WINDOW_ARGUMENTS;
    const int tile_count = window.output.w;
    const int block_count = (tile_count + ROWS - 1) / ROWS;
    const int run_count = (block_count + blocks_per_item - 1) / blocks_per_item;
    const int panel = get_global_id(1);
    const long tap_step = in_channels * VECTORS;
    weights += panel * 9 * tap_step;
    CHAIN_BEGIN(0);

    FOR_EACH_ITEM(run, run_count) {
        const int first_block = run * blocks_per_item;
        const int blocks = min(blocks_per_item, block_count - first_block);
        const int tiles = min(blocks * ROWS, tile_count - first_block * ROWS);
        // Weights come from main memory, so the next panel is fetched while this one is used.
        __global const char *ahead = (__global const char *)(weights + 9 * tap_step);
        const long step = 4 * ((VECTORS * sizeof(floatv) + 4 * blocks - 1) / (4 * blocks));
        floatv products[BLOCKS][ROWS][VECTORS][36];

        NO_UNROLL for (int first = 0; first < in_channels; first += CHUNK) {
            const long depth = min(CHUNK, in_channels - first);
            NO_UNROLL for (int row = 0; row < 6; row++) {
                floatv points[6][CHUNK * VECTORS];
                OWN(transform_row)(points, row, weights + first * VECTORS, tap_step,
                                   depth * VECTORS);
                NO_UNROLL for (int block = 0; block < blocks; block++)
                NO_UNROLL for (int column = 0; column < 6; column++) {
                    const int point = row * 6 + column;
                    __global const float *source =
                        patches + CHUNK_START(first_block + block, in_channels, first) +
                        point * POINT_SIZE(depth);
                    floatv *sums = products[block][0][0] + point;
                    if (tiles - block * ROWS > ROWS / 2)
                        OWN(multiply)(sums, ROWS, first, source, points[column], depth, &ahead, step);
                    else
                        OWN(multiply)(sums, ROWS / 2, first, source, points[column], depth, &ahead,
                                      step);
                }
            }
        }

        int4 tile = window_unravel(first_block * ROWS, window.output);
        NO_UNROLL for (int i = 0; i < tiles; i++, tile = window_next(tile, window.output)) {
            const int first_row = (tile.w * height + tile.y * 4) * width + tile.x * 4;
            const int tile_height = min(4, height - tile.y * 4);
            const int tile_width = min(4, width - tile.x * 4);
            const bool is_direct = is_uneven[first_block * ROWS + i];
            NO_UNROLL for (int j = 0; j < VECTORS; j++) {
                const int column = (panel * VECTORS + j) * W;
                const int count = min(W, out_channels - column);
                if (count <= 0) break;
                floatv *points = products[i / ROWS][i % ROWS][j];
                if (is_direct) {
                    SHARED(convolve_tile)(points, x + x_offset, zeros, &window, tile, weights + j,
                                          in_channels);
                } else {
                    NO_UNROLL for (int u = 0; u < 6; u++) winograd_collect(points + u, 6);
                }
                NO_UNROLL for (int v = 0; v < tile_height; v++) {
#if IS_PLAIN
                    // The usual ending keeps a line of the tile in registers.
                    if (!is_direct && tile_width == 4 && count == W && residual_step < 0 &&
                        COL_STRIDE(chain_out_layout) == 1) {
                        floatv line[6];
                        UNROLL for (int u = 0; u < 6; u++) line[u] = points[6 * v + u];
                        winograd_collect(line, 1);
                        UNROLL for (int u = 0; u < 4; u++) FINISH(line[u], 0, column, W);
                        UNROLL for (int u = 0; u < 4; u++)
                            CHAIN_STORE(line[u], first_row + v * width + u, column, W);
                        continue;
                    }
#endif
                    if (!is_direct) winograd_collect(points + 6 * v, 1);
                    NO_UNROLL for (int u = 0; u < tile_width; u++) {
                        const int row = first_row + v * width + u;
                        floatv value = points[6 * v + u];
                        FINISH(value, row, column, count);
                        CHAIN_STORE(value, row, column, count);
                    }
                }
            }
        }
    }
}
