// Running totals down the rows of each matrix, from the last row if `reverse`. One item is W
// columns. On a GPU, `sharers` work-items each take a range of its rows.

#include "ops/teams.cl"

#define TERM(step) \
    CONVERT(SUM_TYPE, X_LOAD(ELEMENT(matrix, layout, ROW_OF(step), col), COL_STRIDE(layout), count))
#define ROW_OF(step) (reverse ? rows - 1 - (step) : (step))

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int exclusive, int reverse, int sharers,
    int items CHAIN_PARAMETERS)
{
#ifdef FAMILY_GPU
    __local SUM_VECTOR totals[GROUP];
#endif
    const int me = get_local_id(0), teams = GROUP / sharers, member = me / teams, team = me % teams;
    const int rows = ROW_COUNT(shape), vectors = (COL_COUNT(shape) + W - 1) / W;
    const int each = (rows + sharers - 1) / sharers;
    const int first = member * each, end = min(rows, first + each);
    FOR_EACH_BASE(base, teams, items) {
        // Spare teams repeat the last item, since they must reach the barriers.
        const int item = min(base + team, items - 1), outer = item / vectors;
        const int col = (item - outer * vectors) * W, count = min(W, COL_COUNT(shape) - col);
        __global const X_STORED *matrix = x + locate(unravel(outer, shape), layout);

        SUM_VECTOR total = IDENTITY;
#ifdef FAMILY_GPU
        NO_UNROLL for (int step = first; step < end && member < sharers - 1; step++)
            total = total OPERATOR TERM(step);
        totals[me] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        total = IDENTITY;
        NO_UNROLL for (int other = team; other < me; other += teams)
            total = total OPERATOR totals[other];
#endif
        CHAIN_BEGIN(outer);
        NO_UNROLL for (int step = first; step < end && base + team < items; step++) {
            const SUM_VECTOR before = total;
            total = total OPERATOR TERM(step);
            const SUM_VECTOR wanted = exclusive ? before : total;
            CHAIN_STORE(wanted, ROW_OF(step), col, count);
        }
    }
}
