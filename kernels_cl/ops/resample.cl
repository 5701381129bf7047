// Reads x at the sum of three offsets, one from a table for each of the result's matrix, row and
// column. Where one of them is OUTSIDE, the result is *filler.
// A table has `taps` lines. With BLEND the result is the weighted sum over all choices of lines.

#define OUTSIDE INT_MIN

// Whether a vector's offsets are consecutive, so that one load reads it.
INLINE bool OWN(is_run)(intv at, int count) {
    return at.s0 != OUTSIDE && all(at == at.s0 + min(LANES, (intv)(count - 1)));
}

INLINE X_VECTOR OWN(fetch)(__global const X_STORED *x, intv at, bool is_run, int count) {
    if (is_run) return X_LOAD(x + at.s0, 1, count);
    const union { intv whole; int lane[W]; } offsets = {at == OUTSIDE ? (intv)(0) : at};
#define LANE_OF_X(n) X_GET(x, offsets.lane[n])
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
    const int matrices = OUTER_COUNT(chain_shape);
    const int rows = ROW_COUNT(chain_shape), cols = COL_COUNT(chain_shape);
    const int row_table = taps.s0 * matrices, col_table = row_table + taps.s1 * rows;
    const int table_end = col_table + taps.s2 * cols;
    const SUM_VECTOR filling = CONVERT(SUM_TYPE, X_LOAD(filler + filler_offset, 0, 1));
    x += x_offset;
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++) {
            const bool inside =
                offsets[block.outer] != OUTSIDE && offsets[row_table + row] != OUTSIDE;
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
                const int count = min(W, block.end_col - col);
                SUM_VECTOR value = filling;
                if (inside) {
                    const intv first = load_int(offsets + col_table + col, 1, count);
#if BLEND
                    value = (SUM_VECTOR)(0);
                    NO_UNROLL for (int k = col_table + col; k < table_end; k += cols) {
                        const intv at = load_int(offsets + k, 1, count);
                        const bool is_run = OWN(is_run)(at, count);
                        SUM_VECTOR part = (SUM_VECTOR)(0);
                        NO_UNROLL for (int i = block.outer; i < row_table; i += matrices)
                            NO_UNROLL for (int j = row_table + row; j < col_table; j += rows) {
                                const X_VECTOR term =
                                    OWN(fetch)(x + offsets[i] + offsets[j], at, is_run, count);
                                part += weights[i] * weights[j] * CONVERT(SUM_TYPE, term);
                            }
                        value += part * SUM_LOAD(weights + k, 1, count);
                    }
#else
                    __global const X_STORED *line =
                        x + offsets[block.outer] + offsets[row_table + row];
                    value = OWN(fetch)(line, first, OWN(is_run)(first, count), count);
#endif
                    value = select(value, filling, CONVERT(MASK_TYPE, first == OUTSIDE));
                }
                CHAIN_STORE(value, row, col, count);
            }
        }
    }
}
