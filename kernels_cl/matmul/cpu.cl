// A times packed B on a CPU. One work-item keeps a tile of ROWS x VECTORS vectors in registers,
// and runs down its block's rows while the block's one panel of B stays in the cache.
// The rows of A are contiguous: with a stride to follow, compilers run out of address registers.

#include "ops/pairs.cl"

#define PANEL (VECTORS * W)

#if IS_FIRST_OF_KIND
// Fills a tile from `rows` rows of A, repeating the last. Each term fetches bytes from `ahead`.
OUT_OF_LINE void SHARED(multiply)(
    X_VECTOR tile[ROWS][VECTORS], __global const X_TYPE *a, long row_stride, int rows,
    __global const X_VECTOR *panel, long depth, __global const char *ahead, long ahead_step)
{
    __global const X_TYPE *a_rows[ROWS];
    X_VECTOR sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        a_rows[i] = a + min(i, rows - 1) * row_stride;
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = (X_VECTOR)(0);
    }
    long k = 0;
    if (rows == 1) {
        // A lone row, as in decoding, waits on memory. Each of the tile's rows takes a part of its
        // terms, so that several streams of B load at once.
        const long part = depth / ROWS;
        NO_UNROLL for (long n = 0; n < part; n++)
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++)
                    sums[i][j] = X_MULADD((X_VECTOR)(a[i * part + n]),
                                          panel[(i * part + n) * VECTORS + j], sums[i][j]);
        k = part * ROWS;
        UNROLL for (int i = 1; i < ROWS; i++)
            UNROLL for (int j = 0; j < VECTORS; j++) sums[0][j] += sums[i][j];
    }
    _Pragma("unroll 2") for (; k < depth; k++) {
        PREFETCH(ahead);
        ahead += ahead_step;
        X_VECTOR weights[VECTORS];
        UNROLL for (int j = 0; j < VECTORS; j++) weights[j] = panel[k * VECTORS + j];
        UNROLL for (int i = 0; i < ROWS; i++) {
            const X_VECTOR factor = (X_VECTOR)(a_rows[i][k]);
            UNROLL for (int j = 0; j < VECTORS; j++)
                sums[i][j] = X_MULADD(factor, weights[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] = sums[i][j];
}
#endif

__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *a, int8 a_layout, __global const X_TYPE *b, int8 b_layout,
    int8 a_shape, int8 tiling CHAIN_PARAMETERS)
{
    const int depth = COL_COUNT(a_shape);
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        const int8 at = unravel(block.outer, a_shape);
        __global const X_TYPE *a_matrix = a + locate(at, a_layout);
        __global const X_TYPE *b_matrix = b + locate(at, b_layout);
        CHAIN_BEGIN(block.outer);
        const int col = block.first_col;
        __global const X_VECTOR *panel = (__global const X_VECTOR *)(b_matrix + col * depth);

        // Weights come from main memory, so each tile fetches its share of the next panel.
        __global const char *ahead = (__global const char *)(panel + (long)depth * VECTORS);
        const int tiles = (block.end_row - block.first_row + ROWS - 1) / ROWS;
        const long ahead_step = ((int)sizeof(X_TYPE) * PANEL + tiles - 1) / tiles;

        for (int row = block.first_row; row < block.end_row; row += ROWS) {
            const int rows = min(ROWS, block.end_row - row), cols = block.end_col - col;
            X_VECTOR tile[ROWS][VECTORS];
            SHARED(multiply)(tile, ELEMENT(a_matrix, a_layout, row, 0), ROW_STRIDE(a_layout), rows,
                             panel, depth, ahead, ahead_step);
            ahead += depth * ahead_step;
            NO_UNROLL for (int j = 0; j * W < cols; j++)
                NO_UNROLL for (int i = 0; i < rows; i++)
                    CHAIN_STORE(tile[i][j], row + i, col + j * W, min(W, cols - j * W));
        }
    }
}
