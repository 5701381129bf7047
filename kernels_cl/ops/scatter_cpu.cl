// Combines updates into `data`. Only elements of one matrix and column can meet at a place, so a
// block takes all the rows, in order.

#include "ops/addressing.cl"

__kernel GROUP_OF(1) void KERNEL(
    ADDRESSING_PARAMETERS, __global const DATA_STORED *updates, int8 update_layout, int8 tiling)
{
    const int step = SHARES_TUPLES ? W : 1;
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, shape);
        const int8 at = unravel(block.outer, shape);
        __global const DATA_STORED *matrix = updates + locate(at, update_layout);
        NO_UNROLL for (int row = 0; row < ROW_COUNT(shape); row++)
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += step) {
                FIND_PLACE(place, at, row, col);
                if (place == NOWHERE) continue;
                __global const DATA_STORED *update = ELEMENT(matrix, update_layout, row, col);
                const int count = min(step, block.end_col - col);
                if (count == 1) {
                    const DATA_TYPE a = data[place], b = *update;
                    data[place] = COMBINE(a, b);
                } else {
                    const DATA_VECTOR a = DATA_LOAD(data + place, COL_STRIDE(layout), count);
                    const DATA_VECTOR b = DATA_LOAD(update, COL_STRIDE(update_layout), count);
                    DATA_STORE(COMBINE(a, b), data + place, COL_STRIDE(layout), count);
                }
            }
    }
}
