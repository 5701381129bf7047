// Combines updates into `data`, in two launches. The first links the updates of each place into
// a list, through `heads`, which starts as NOWHERE. In the second, a list's head applies it all.

#include "ops/addressing.cl"

__kernel GROUP_OF(GROUP) void KERNEL(
    ADDRESSING_PARAMETERS, __global const DATA_STORED *updates, int8 update_layout,
    __global int *heads, __global int *links, int applies)
{
    const int cols = COL_COUNT(shape), each = ROW_COUNT(shape) * cols;
    FOR_EACH_ITEM(item, OUTER_COUNT(shape) * each) {
        const int8 at = unravel(item / each, shape);
        const int col = item % cols;
        FIND_PLACE(place, at, item % each / cols, col);
        if (place == NOWHERE) continue;
        if (!applies) {
            links[item] = atomic_xchg(heads + place, item);
        } else if (heads[place] == item) {
            __global const DATA_STORED *matrix = updates + locate(at, update_layout);
            DATA_TYPE a = data[place];
            int latest = NOWHERE;
            for (int link = item; link != NOWHERE; link = links[link]) {
                const DATA_TYPE b = *ELEMENT(matrix, update_layout, link % each / cols, col);
                // Without a reduction the last update wins, wherever it is in the list.
                if (REDUCES || link > latest) a = COMBINE(a, b);
                latest = max(latest, link);
            }
            data[place] = a;
        }
    }
}
