// An item takes BLOCK rows through one tree after another, so that the tree stays in the cache.
// ROWS of them descend together with no branch but the loop's, which hides the loads' latency.
// `scores` has whole blocks of rows, and unless NAMES_TARGETS, whole vectors of columns.

__kernel GROUP_OF(1) void KERNEL(FOREST_PARAMETERS)
{
    nodes += nodes_offset;
    FOR_EACH_ITEM(item, (rows + BLOCK - 1) / BLOCK) {
        const int start = item * BLOCK, end = min(start + BLOCK, rows);
        for (int cell = 0; cell < BLOCK * pitch; cell++) scores[start * pitch + cell] = NO_VOTE;
        __global const float *samples[BLOCK];
        for (int i = 0; i < BLOCK; i++)
            samples[i] = x + x_offset + min(start + i, rows - 1) * features;

        NO_UNROLL for (int tree = 0; tree < trees; tree++) {
            NO_UNROLL for (int first = start; first < end; first += ROWS) {
                long at[ROWS], all = roots[tree];
                UNROLL for (int i = 0; i < ROWS; i++) at[i] = all;
                NO_UNROLL while (!IS_LEAF(all)) {
                    all = -1;
                    UNROLL for (int i = 0; i < ROWS; i++)
                        all &= at[i] = OWN(step)(nodes, at[i], samples[first - start + i]);
                }
                UNROLL for (int i = 0; i < ROWS; i++) {
                    __global float *row = scores + (long)(first + i) * pitch;
                    const long leaf = LEAF_NUMBER(at[i]) * VOTES;
#if NAMES_TARGETS
                    for (long vote = leaf; vote < leaf + VOTES; vote++)
                        row[targets[vote]] = COMBINE(row[targets[vote]], weights[vote]);
#else
                    for (int col = 0; col < VOTES; col += W)
                        VSTORE(COMBINE(VLOAD(row + col), VLOAD(weights + leaf + col)), row + col);
#endif
                }
            }
        }
    }
}
