// One at the first largest element of each row, and zero elsewhere. NaN counts as largest.

#include "rows/team.cl"

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int lines_each CHAIN_PARAMETERS)
{
    DECLARE_TEAM(X_TYPE);
#ifdef FAMILY_GPU
    __local int earliest;
#endif
    FOR_EACH_LINE(line) {
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);

        X_VECTOR peaks = (X_VECTOR)(-INFINITY);
        FOR_EACH_VECTOR(row, peaks = (isnan(value) || value > peaks) ? value : peaks);
#define LARGER_OR_NAN(a, b) ((isnan(a) || (a) > (b)) ? (a) : (b))
        X_TYPE peak = FOLD(LARGER_OR_NAN, peaks);
#ifdef FAMILY_GPU
        if (get_local_id(0) == 0) earliest = INT_MAX;
#endif
        ACROSS_TEAM(LARGER_OR_NAN, peak);

        intv places = (intv)(INT_MAX);
        FOR_EACH_VECTOR(row, const intv found = CONVERT(int, isnan(value) || value == peak);
                             places = found ? min(places, LANES + col) : places);
        int place = FOLD(min, places);
#ifdef FAMILY_GPU
        atomic_min(&earliest, place);
        barrier(CLK_LOCAL_MEM_FENCE);
        place = earliest;
#endif

        CHAIN_BEGIN(line);
        for (int col = get_local_id(0) * W; col < COL_COUNT(shape); col += TEAM * W) {
            const X_VECTOR distance = CONVERT(X_TYPE, LANES + col - place);
            const X_VECTOR mark = distance == 0 ? (X_VECTOR)(1) : (X_VECTOR)(0);
            CHAIN_STORE(mark, 0, col, min(W, COL_COUNT(shape) - col));
        }
    }
}
