// Softmax of each row, or with LOGARITHM its logarithm.

#include "rows/team.cl"

#ifdef FAMILY_CPU
#define KEPT 512
#else
#define KEPT 2
#endif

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

#define WEIGHT CAT(decay_, X_TYPE)(value - peak)
        CHAIN_BEGIN(line);
#if LOGARITHM
        // Leaving the peak's own 1 out of the sum keeps a tiny logarithm accurate.
        SUM_ROW(others, row, value == peak ? (X_VECTOR)(0) : WEIGHT);
        SUM_ROW(ties, row, value == peak ? (X_VECTOR)(1) : (X_VECTOR)(0));
        const X_TYPE shift = isinf(peak) ? NAN : log1p(others + (ties - 1));
        FOR_EACH_VECTOR(row, CHAIN_STORE(value - peak - shift, 0, col, count));
#else
        // A member keeps its first weights rather than compute them twice.
        X_VECTOR kept[KEPT + 1];
#define PLACE min((uint)col / (TEAM * W), (uint)KEPT)
        SUM_ROW(total, row, kept[PLACE] = WEIGHT);
        const X_TYPE scale = 1 / total;
        FOR_EACH_VECTOR(row,
            CHAIN_STORE((PLACE < KEPT ? kept[PLACE] : WEIGHT) * scale, 0, col, count));
#endif
    }
}
