// Gives the chain the number of each element, counted through matrices of one row.

__kernel GROUP_OF(GROUP) void KERNEL(int8 tiling CHAIN_PARAMETERS) {
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
            const intv number = LANES + col + block.outer * COL_COUNT(chain_shape);
            CHAIN_STORE(number, 0, col, min(W, block.end_col - col));
        }
    }
}
