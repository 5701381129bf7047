// The work of attention/cache.cl as a launch of its own. A team takes `rows_each` rows of a head.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global X_STORED *q, __global X_STORED *k, __global X_STORED *v, __global int *caches,
    int cache, int rows_each, int items, CACHE_PARAMETERS, ROTATION_PARAMETERS)
{
    const int blocks = (ROWS_TO_WRITE + rows_each - 1) / rows_each;
    FOR_EACH_ITEM(item, items) {
        const int team = item / TEAM, first_row = team % blocks * rows_each;
        OWN(extend)(team / blocks, first_row, min(first_row + rows_each, ROWS_TO_WRITE), item % TEAM,
                    q, k, v, caches, cache, CACHE_ARGUMENTS, ROTATION_ARGUMENTS);
    }
}
