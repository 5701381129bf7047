// Row r of each result matrix is row indices[r] of the same matrix of `data`.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *data, int8 layout, int8 shape,
    __global const INDEX_STORED *indices, int indices_offset,
    __global int *flag, int flag_offset, int8 tiling CHAIN_PARAMETERS)
{
    const int limit = ROW_COUNT(shape);
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        __global const X_STORED *matrix = data + locate(unravel(block.outer, shape), layout);
        CHAIN_BEGIN(block.outer);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++) {
            const INDEX_TYPE index = indices[indices_offset + row];
            if (index < -limit || index >= limit) {
                atomic_or(flag + flag_offset, 1);
                continue;
            }
            const int source_row = index < 0 ? index + limit : index;
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
                const int count = min(W, block.end_col - col);
                const X_VECTOR value =
                    X_LOAD(ELEMENT(matrix, layout, source_row, col), COL_STRIDE(layout), count);
                CHAIN_STORE(value, row, col, count);
            }
        }
    }
}
