// Softmax of each row, or with LOGARITHM its logarithm.

#include "rows/team.cl"

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int lines_each CHAIN_PARAMETERS)
{
    DECLARE_TEAM(X_TYPE);
    FOR_EACH_LINE(line) {
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);

        X_VECTOR peaks = (X_VECTOR)(-INFINITY);
        FOR_EACH_VECTOR(row, peaks = LARGER(value, peaks));
        X_TYPE peak = FOLD(LARGER, peaks);
        ACROSS_TEAM(LARGER, peak);

        X_VECTOR totals = (X_VECTOR)(0);
        FOR_EACH_VECTOR(row, const X_VECTOR term = CAT(decay_, X_TYPE)(value - peak);
                             totals += VALID(term));
        X_TYPE total = FOLD(PLUS, totals);
        ACROSS_TEAM(PLUS, total);

        CHAIN_BEGIN(line);
#if LOGARITHM
        const X_TYPE shift = log(total);
        FOR_EACH_VECTOR(row, CHAIN_STORE(value - peak - shift, 0, col, count));
#else
        const X_TYPE scale = 1 / total;
        FOR_EACH_VECTOR(row, CHAIN_STORE(CAT(decay_, X_TYPE)(value - peak) * scale, 0, col, count));
#endif
    }
}
