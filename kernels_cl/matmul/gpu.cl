// A times packed B on a GPU. A group of SIDE x SIDE work-items computes one block, STEP terms at
// a time from local memory; each work-item keeps ROWS x VECTORS vectors in registers.

#include "ops/pairs.cl"

#define THREADS (SIDE * SIDE)
#define BLOCK_ROWS (SIDE * ROWS)
#define PANEL_VECTORS (SIDE * VECTORS)

__kernel GROUP_OF(THREADS) void KERNEL(
    __global const X_TYPE *a, int8 a_layout, __global const X_TYPE *b, int8 b_layout,
    int8 a_shape, int8 tiling CHAIN_PARAMETERS)
{
    // The odd row length spreads a column over the memory banks.
    __local X_TYPE a_tile[STEP][BLOCK_ROWS + 1];
    __local X_VECTOR b_tile[STEP * PANEL_VECTORS];

    const int thread = get_local_id(0), across = thread % SIDE, down = thread / SIDE;
    const int depth = COL_COUNT(a_shape);
    const Block block = block_at(get_group_id(0), tiling, chain_shape);
    const int8 at = unravel(block.outer, a_shape);
    __global const X_TYPE *a_matrix = a + locate(at, a_layout);
    __global const X_VECTOR *panel =
        (__global const X_VECTOR *)(b + locate(at, b_layout) + block.first_col * depth);
    // Neighbouring work-items load along whichever axis of A is contiguous.
    const bool by_columns = ROW_STRIDE(a_layout) == 1;

    X_VECTOR sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = (X_VECTOR)(0);

    for (int first = 0; first < depth; first += STEP) {
        for (int n = thread; n < STEP * BLOCK_ROWS; n += THREADS) {
            const int k = by_columns ? n / BLOCK_ROWS : n % STEP;
            const int i = by_columns ? n % BLOCK_ROWS : n / STEP;
            const int row = block.first_row + i;
            const bool inside = row < block.end_row && first + k < depth;
            a_tile[k][i] = inside ? *ELEMENT(a_matrix, a_layout, row, first + k) : 0;
        }
        for (int n = thread; n < STEP * PANEL_VECTORS; n += THREADS) {
            const bool inside = first + n / PANEL_VECTORS < depth;
            b_tile[n] = inside ? panel[first * PANEL_VECTORS + n] : (X_VECTOR)(0);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < STEP; k++)
            UNROLL for (int i = 0; i < ROWS; i++) {
                const X_VECTOR factor = (X_VECTOR)(a_tile[k][down * ROWS + i]);
                UNROLL for (int j = 0; j < VECTORS; j++)
                    sums[i][j] =
                        X_MULADD(factor, b_tile[k * PANEL_VECTORS + j * SIDE + across], sums[i][j]);
            }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // The chain's code appears once, so it reads the tile from memory.
    X_VECTOR tile[ROWS * VECTORS];
    UNROLL for (int n = 0; n < ROWS * VECTORS; n++) tile[n] = sums[n / VECTORS][n % VECTORS];
    CHAIN_BEGIN(block.outer);
    NO_UNROLL for (int n = 0; n < ROWS * VECTORS; n++) {
        const int row = block.first_row + down * ROWS + n / VECTORS;
        const int col = block.first_col + (n % VECTORS * SIDE + across) * W;
        if (row < block.end_row && col < block.end_col)
            CHAIN_STORE(tile[n], row, col, min(W, block.end_col - col));
    }
}
