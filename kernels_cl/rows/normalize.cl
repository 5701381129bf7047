// Divides each row by its root mean square, after subtracting its mean if CENTER is set.
// With STATISTICS it also writes each row's mean and reciprocal deviation.

#include "rows/team.cl"

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int lines_each, X_TYPE epsilon
#if STATISTICS
    , __global X_TYPE *statistics
#endif
    CHAIN_PARAMETERS)
{
    DECLARE_TEAM(X_TYPE);
    FOR_EACH_LINE(line) {
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);

#if CENTER
        SUM_ROW(total, row, value);
        const X_TYPE mean = total / COL_COUNT(shape);
#else
        const X_TYPE mean = 0;
#endif
        SUM_ROW(square, row, (value - mean) * (value - mean));
        const X_TYPE scale = 1 / sqrt(square / COL_COUNT(shape) + epsilon);

#if STATISTICS
        if (get_local_id(0) == 0) {
            statistics[line] = mean;
            statistics[OUTER_COUNT(shape) + line] = scale;
        }
#endif
        CHAIN_BEGIN(line);
        FOR_EACH_VECTOR(row, CHAIN_STORE((value - mean) * scale, 0, col, count));
    }
}
