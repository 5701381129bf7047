// Multiplies transformed patches by transformed weights, and turns the products into outputs.
//
// A work-item takes blocks of ROWS tiles through one panel of VECTORS * W output channels. Weights
// are packed as [panel][36 points][input channel][VECTORS * W].
#include "conv/window.cl"
#include "conv/winograd.cl"

// `sizes` holds the tiles along x, y and z and their number, then the output's width and height.
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void KERNEL(
    __global const float *patches, __global const floatv *weights, int8 sizes, int in_channels,
    int out_channels, int point_step CHAIN_PARAMETERS) {
    const int tile_count = sizes.s3, width = sizes.s4, height = sizes.s5;
    const int block_count = (tile_count + ROWS - 1) / ROWS;
    const int panel = get_global_id(1);
    const long panel_size = 36L * in_channels * VECTORS;
    CHAIN_BEGIN(0);

    for (int block = get_global_id(0); block < block_count; block += get_global_size(0)) {
        __global const floatv *weight = weights + panel * panel_size;
        __global const float *source = patches + (long)block * 36 * point_step;
        // Weights come from main memory, so each block fetches its share of the next panel.
        __global const char *ahead =
            (__global const char *)(weight + panel_size + block * panel_size / block_count);
        const long ahead_step = (VECTORS * sizeof(floatv) + block_count - 1) / block_count;

        floatv products[ROWS][VECTORS][36];
        NO_UNROLL for (int point = 0; point < 36; point++, source += point_step) {
            floatv sums[ROWS][VECTORS];
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;
            _Pragma("unroll 2") for (long k = 0; k < in_channels; k++, weight += VECTORS) {
                PREFETCH(ahead);
                ahead += ahead_step;
                UNROLL for (int i = 0; i < ROWS; i++) {
                    const floatv value = source[i * in_channels + k];
                    UNROLL for (int j = 0; j < VECTORS; j++)
                        sums[i][j] = MULADD(value, weight[j], sums[i][j]);
                }
            }
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++) products[i][j][point] = sums[i][j];
        }

        NO_UNROLL for (int i = 0; i < min(ROWS, tile_count - block * ROWS); i++) {
            const int4 tile = window_unravel(block * ROWS + i, sizes.lo);
            const int first_row = (tile.w * height + tile.y * 4) * width + tile.x * 4;
            const int tile_height = min(4, height - tile.y * 4);
            const int tile_width = min(4, width - tile.x * 4);
            NO_UNROLL for (int j = 0; j < VECTORS; j++) {
                const int column = (panel * VECTORS + j) * W;
                const int count = min(W, out_channels - column);
                if (count <= 0) break;
                floatv *points = products[i][j];
                NO_UNROLL for (int u = 0; u < 6; u++) winograd_collect(points + u, 6);
                NO_UNROLL for (int v = 0; v < tile_height; v++) {
                    winograd_collect(points + 6 * v, 1);
                    NO_UNROLL for (int u = 0; u < tile_width; u++) {
                        CHAIN_STORE(points[6 * v + u], first_row + v * width + u, column, count);
                    }
                }
            }
        }
    }
}
