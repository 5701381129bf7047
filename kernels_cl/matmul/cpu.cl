// A times packed B on a CPU, after matmul/cpu_tiles.cl. One work-item runs down its block's rows
// while the block's one panel of B stays in the cache.

__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *a, int8 a_layout, __global const B_STORED *b, int8 b_layout,
    int8 a_shape, int panel_size, int block_terms, float zero, int8 tiling CHAIN_PARAMETERS)
{
    const int depth = COL_COUNT(a_shape);
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        const int8 at = unravel(block.outer, a_shape);
        __global const X_TYPE *a_matrix = a + locate(at, a_layout);
        const int col = block.first_col, cols = block.end_col - col;
        __global const B_STORED *panel = b + locate(at, b_layout) + col / PANEL * panel_size;
        CHAIN_BEGIN(block.outer);

        // Weights come from main memory, so each term of each tile fetches its share of the next
        // panel.
        const long terms = (long)((block.end_row - block.first_row + ROWS - 1) / ROWS) * depth;
        const long step = (panel_size * (long)sizeof(B_STORED) + terms - 1) / max(terms, 1L);
        Ahead ahead = {(__global const char *)(panel + panel_size), step};

        for (int row = block.first_row; row < block.end_row; row += BAND) {
            const int rows = min(BAND, block.end_row - row);
            X_VECTOR sums[BAND][VECTORS];
            SHARED(band)(sums, ELEMENT(a_matrix, a_layout, row, 0), ROW_STRIDE(a_layout), rows,
                         depth, panel, block_terms, zero, &ahead);
            STORE_SUMS(sums, row, rows, col, cols);
        }
    }
}
