// The position of the first, or last, largest or smallest element of each line. NaN beats all.

#include "rows/team.cl"

INLINE bool OWN(beats)(X_TYPE a, int a_at, X_TYPE b, int b_at, int largest, int last) {
    if (a == b || (a != a && b != b)) return last ? a_at > b_at : a_at < b_at;
    return a != a || (largest ? a > b : a < b);
}

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int lines_each, int largest, int last,
    __global long *out)
{
    DECLARE_TEAM(X_TYPE);
#ifdef FAMILY_GPU
    __local int places[TEAM];
#endif
    const int member = get_local_id(0);
    FOR_EACH_LINE(line) {
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);
        X_TYPE best = X_GET(row, 0);
        int best_at = 0;
        for (int col = member; col < COL_COUNT(shape); col += TEAM) {
            const X_TYPE value = X_GET(row, col * COL_STRIDE(layout));
            if (largest ? value < best : value > best) continue;
            if (OWN(beats)(value, col, best, best_at, largest, last)) best = value, best_at = col;
        }
#ifdef FAMILY_GPU
        partial[member] = best;
        places[member] = best_at;
        for (int gap = TEAM / 2; gap > 0; gap /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            const int other = member + gap;
            if (member < gap &&
                OWN(beats)(partial[other], places[other], best, best_at, largest, last)) {
                partial[member] = best = partial[other];
                places[member] = best_at = places[other];
            }
        }
#endif
        if (member == 0) out[line] = best_at;
    }
}
