// Rearranges matrices into panels of PANEL columns, each stored row by row.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *b, int8 layout, int8 shape, int8 padded_shape, int8 tiling,
    __global X_VECTOR *packed)
{
    const int depth = ROW_COUNT(shape), panels = COL_COUNT(padded_shape) / PANEL;
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, padded_shape);
        __global const X_STORED *matrix = b + locate(unravel(block.outer, shape), layout);
        NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
            const int count = min(W, COL_COUNT(shape) - col);
            const int first = (block.outer * panels + col / PANEL) * depth * PANEL + col % PANEL;
            NO_UNROLL for (int row = block.first_row; row < block.end_row; row++) {
                X_VECTOR value = (X_VECTOR)(0);
                if (count > 0)
                    value = X_LOAD(ELEMENT(matrix, layout, row, col), COL_STRIDE(layout), count);
                packed[(first + row * PANEL) / W] = value;
            }
        }
    }
}
