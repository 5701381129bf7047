// Combines MAP(x) over some axes. `layout` and `shape` describe the axes that are kept, and
// `inner_layout` and `inner_shape` the others, as lines of columns.
//
// One item is W neighbouring results. With `along`, a load takes W terms of one result; otherwise
// it takes one term of W results. `sharers` work-items of a group split an item's terms.
// Few results of many terms take two launches: in the first, each of `parts` ranges of terms
// leaves a vector in `partials`, and the second, which `merges`, combines those.

#include "ops/teams.cl"

// Totals of this many loads are combined, which keeps the rounding error of long sums small.
#define BATCH 128

INLINE SUM_VECTOR OWN(combine)(SUM_VECTOR a, SUM_VECTOR b) { return COMBINE(a, b); }

INLINE SUM_TYPE OWN(fold)(SUM_VECTOR total) {
    UNROLL for (int gap = W / 2; gap > 0; gap /= 2)
        total = OWN(combine)(total, shuffle(total, CONVERT(LANE_TYPE, LANES ^ gap)));
    return total.s0;
}

// The total of loads `first`, `first + step`... before `end`, counted through all lines.
INLINE SUM_VECTOR OWN(scan)(
    __global const X_STORED *x, int8 layout, int8 shape, int terms_each, int lane_stride, int lanes,
    int first, int end, int step)
{
    const int loads_each = (COL_COUNT(shape) + terms_each - 1) / terms_each;
    SUM_VECTOR total = IDENTITY;
    NO_UNROLL for (int load = first; load < end;) {
        const int line = OUTER_COUNT(shape) == 1 ? 0 : load / loads_each;
        const int stop = min(min(end, (line + 1) * loads_each), load + BATCH * step);
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);
        SUM_VECTOR batch = IDENTITY;
        NO_UNROLL for (; load < stop; load += step) {
            const int col = (load - line * loads_each) * terms_each;
            const int count = terms_each == 1 ? lanes : min(W, COL_COUNT(shape) - col);
            SUM_VECTOR term =
                CONVERT(SUM_TYPE, X_LOAD(row + col * COL_STRIDE(layout), lane_stride, count));
            term = MAP(term);
            if (count < W) term = select(IDENTITY, term, CONVERT(LANE_TYPE, LANES < count));
            batch = OWN(combine)(batch, term);
        }
        total = OWN(combine)(total, batch);
    }
    return total;
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int8 inner_layout, int8 inner_shape,
    int along, int sharers, int loads, int parts, int merges, __global SUM_VECTOR *partials,
    int items CHAIN_PARAMETERS)
{
#ifdef FAMILY_GPU
    __local SUM_VECTOR shared[GROUP];
    const int me = get_local_id(0), teams = GROUP / sharers;
    // Neighbouring work-items read neighbouring memory.
    const int member = along ? me % sharers : me / teams, team = along ? me / sharers : me % teams;
    const int step = sharers;
#else
    const int teams = 1, member = 0, team = 0, step = 1;
#endif
    const int vectors = (COL_COUNT(shape) + W - 1) / W, part_loads = (loads + parts - 1) / parts;
    FOR_EACH_BASE(base, teams, items) {
        // Spare teams repeat the last item, since they must reach the barriers.
        const int item = min(base + team, items - 1), place = merges ? item : item / parts;
        const int outer = place / vectors, col = (place - outer * vectors) * W;
        const int count = min(W, COL_COUNT(shape) - col);

        union { SUM_VECTOR whole; SUM_TYPE lane[W]; } total = {IDENTITY};
        if (merges) {
            NO_UNROLL for (int part = member; part < parts; part += step)
                total.whole = OWN(combine)(total.whole, partials[item * parts + part]);
        } else {
            __global const X_STORED *matrix = x + locate(unravel(outer, shape), layout);
            const int first = (item - place * parts) * part_loads;
            NO_UNROLL for (int lane = 0; lane < (along ? count : 1); lane++) {
                const SUM_VECTOR found = OWN(scan)(
                    ELEMENT(matrix, layout, 0, col + lane), inner_layout, inner_shape,
                    along ? W : 1, along ? COL_STRIDE(inner_layout) : COL_STRIDE(layout), count,
                    first + member, min(loads, first + part_loads), step);
                if (along) total.lane[lane] = OWN(fold)(found);
                else total.whole = found;
            }
        }
#ifdef FAMILY_GPU
        shared[me] = total.whole;
        NO_UNROLL for (int gap = GROUP / 2; gap > 0; gap /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (member < gap && gap < sharers)
                shared[me] = OWN(combine)(shared[me], shared[me + (along ? gap : gap * teams)]);
        }
        total.whole = shared[me];
#endif
        if (member == 0 && base + team < items) {
            CHAIN_BEGIN(outer);
            if (parts > 1 && !merges) partials[item] = total.whole;
            else CHAIN_STORE(total.whole, 0, col, count);
        }
    }
}
