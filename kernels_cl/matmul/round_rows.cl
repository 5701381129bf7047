// Rounds a matrix for matmul/cpu_rounded.cl, as [groups, rows, GROUP_WORDS].

#include "matmul/rounding.cl"

__kernel GROUP_OF(1) void KERNEL(
    __global const float *a, int8 layout, int8 shape, __global int *rounded, int rows_each)
{
    const int rows = ROW_COUNT(shape), depth = COL_COUNT(shape);
    FOR_EACH_ITEM(item, (rows + rows_each - 1) / rows_each)
        for (int row = item * rows_each; row < min(rows, (item + 1) * rows_each); row++)
            for (int k = 0; k < depth; k += GROUP_TERMS)
                round_group(rounded + (k / GROUP_TERMS * rows + row) * GROUP_WORDS,
                            ELEMENT(a + layout.s7, layout, row, k), depth - k, BITS);
}
