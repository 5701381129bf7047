// Reads x at the sum of three offsets, one from a table for each of the result's matrix, row and
// column. Where one of them is OUTSIDE, the result is *filler.
// A table has `taps` lines. With BLEND the result is the weighted sum over all choices of lines.

#define OUTSIDE INT_MIN

INLINE X_VECTOR OWN(fetch)(__global const X_STORED *x, __global const int *offsets, int count) {
    const intv at = load_int(offsets, 1, count);
    const int first = at.s0;
    if (first != OUTSIDE && all(at == first + min(LANES, count - 1))) return X_LOAD(x + first, 1, count);
#define LANE_OF_X(lane) X_GET(x, lane < count && offsets[lane] != OUTSIDE ? offsets[lane] : 0)
    return (X_VECTOR)(EACH_LANE(LANE_OF_X));
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int x_offset, __global const X_STORED *filler, int filler_offset,
    __global const int *offsets, int8 taps,
#if BLEND
    __global const SUM_TYPE *weights,
#endif
    int8 tiling CHAIN_PARAMETERS)
{
    const int matrices = OUTER_COUNT(chain_shape), rows = ROW_COUNT(chain_shape), cols = COL_COUNT(chain_shape);
    const int row_table = taps.s0 * matrices, col_table = row_table + taps.s1 * rows;
    const SUM_VECTOR filling = CONVERT(SUM_TYPE, X_LOAD(filler + filler_offset, 0, 1));
    x += x_offset;
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++) {
            const bool inside = offsets[block.outer] != OUTSIDE && offsets[row_table + row] != OUTSIDE;
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
                const int count = min(W, block.end_col - col);
                SUM_VECTOR value = filling;
                if (inside) {
#if BLEND
                    value = (SUM_VECTOR)(0);
                    NO_UNROLL for (int i = block.outer; i < row_table; i += matrices)
                    NO_UNROLL for (int j = row_table + row; j < col_table; j += rows)
                    NO_UNROLL for (int k = col_table + col; k < col_table + taps.s2 * cols; k += cols) {
                        const X_VECTOR term = OWN(fetch)(x + offsets[i] + offsets[j], offsets + k, count);
                        value += weights[i] * weights[j] * SUM_LOAD(weights + k, 1, count) * CONVERT(SUM_TYPE, term);
                    }
#else
                    value = OWN(fetch)(x + offsets[block.outer] + offsets[row_table + row], offsets + col_table + col, count);
#endif
                    const intv outside = load_int(offsets + col_table + col, 1, count) == OUTSIDE;
                    value = select(value, filling, CONVERT(MASK_TYPE, outside));
                }
                CHAIN_STORE(value, row, col, count);
            }
        }
    }
}
