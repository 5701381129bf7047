// GatherElements and GatherND.

#include "ops/addressing.cl"

__kernel GROUP_OF(GROUP) void KERNEL(ADDRESSING_PARAMETERS, int8 tiling CHAIN_PARAMETERS) {
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, shape);
        const int8 at = unravel(block.outer, shape);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++)
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
                const int count = min(W, block.end_col - col);
                union { DATA_VECTOR whole; DATA_TYPE lane[W]; } value = {(DATA_VECTOR)(1)};
                NO_UNROLL for (int lane = 0; lane < (SHARES_TUPLES ? 1 : count); lane++) {
                    FIND_PLACE(place, at, row, col + lane);
                    if (place == NOWHERE) break;
                    if (SHARES_TUPLES)
                        value.whole = DATA_LOAD(data + place, COL_STRIDE(layout), count);
                    else
                        value.lane[lane] = DATA_GET(data, place);
                }
                CHAIN_STORE(value.whole, row, col, count);
            }
    }
}
