// Evaluates a chain of elementwise operators. Copies and fills are chains too.

__kernel COMPACT GROUP_OF(GROUP) void KERNEL(int8 tiling CHAIN_PARAMETERS) {
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++)
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W)
                CHAIN_STORE(0, row, col, min(W, block.end_col - col));
    }
}
