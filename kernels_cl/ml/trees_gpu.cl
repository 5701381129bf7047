// A work-group takes BLOCK rows, and each work-item one of them down one tree. The votes are then
// counted in the trees' order, so that classes tie exactly where they do on a CPU. A launch takes
// the trees from `first_tree` on, and adds to the scores of the launches before it.

#define TREES_AT_ONCE (GROUP / BLOCK)
// How many work-items can count one row's votes without sharing a score.
#define COUNTERS (NAMES_TARGETS ? 1 : VOTES)

__kernel GROUP_OF(GROUP) void KERNEL(FOREST_PARAMETERS, int first_tree)
{
    __local int leaves[GROUP];
    const int own = get_local_id(0), start = get_group_id(0) * BLOCK;
    __global const float *sample = x + x_offset + min(start + own % BLOCK, rows - 1) * features;
    for (int first = first_tree; first < trees; first += TREES_AT_ONCE) {
        const int count = min(TREES_AT_ONCE, trees - first);
        int at = own / BLOCK < count ? roots[first + own / BLOCK] : -1;
        while (!IS_LEAF(at)) at = OWN(step)(nodes + nodes_offset, at, sample);
        leaves[own] = LEAF_NUMBER(at) * VOTES;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int counter = own; counter < BLOCK * COUNTERS; counter += GROUP) {
            const int i = counter / COUNTERS;
            __global float *row = scores + (start + i) * pitch;
#if NAMES_TARGETS
            for (int col = 0; first == 0 && col < pitch; col++) row[col] = NO_VOTE;
            for (int tree = 0; tree < count; tree++) {
                const int leaf = leaves[tree * BLOCK + i];
                for (int vote = leaf; vote < leaf + VOTES; vote++)
                    row[targets[vote]] = COMBINE(row[targets[vote]], weights[vote]);
            }
#else
            const int col = counter % COUNTERS;
            float score = first == 0 ? NO_VOTE : row[col];
            for (int tree = 0; tree < count; tree++)
                score = COMBINE(score, weights[leaves[tree * BLOCK + i] + col]);
            row[col] = score;
#endif
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
