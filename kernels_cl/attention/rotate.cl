// Rotary embedding on its own. `sizes` holds the heads, rows and features of a sample.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int8 layout, __global X_STORED *out, int8 out_layout, int8 sizes,
    int items, ROTATION_PARAMETERS)
{
    FOR_EACH_ITEM(item, items) {
        const int token = item / TEAM, sample = token / sizes.s1, row = token % sizes.s1;
        NO_UNROLL for (int head = 0; head < sizes.s0; head++)
            OWN(rotate_row)(ROW_AT(out, out_layout, sample, head, row),
                            ROW_AT(x, layout, sample, head, row), FEATURE_STRIDE(layout), sizes.s2,
                            item % TEAM, sample, row, ROTATION_ARGUMENTS);
    }
}
