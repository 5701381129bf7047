// Combines a band of the updates' rows into `data`, in two launches. The first links the band's
// updates of each place into a list, through `heads`, which starts as NOWHERE. In the second, a
// list's head applies it all. Only elements of one matrix and column can meet at a place.

#include "ops/addressing.cl"

__kernel GROUP_OF(GROUP) void KERNEL(
    ADDRESSING_PARAMETERS, __global const DATA_STORED *updates, int8 update_layout,
    __global int *heads, __global int *links, int first_row, int rows, int applies)
{
    const int cols = COL_COUNT(shape), each = ROW_COUNT(shape) * cols;
    FOR_EACH_ITEM(in_band, OUTER_COUNT(shape) * rows * cols) {
        const int outer = in_band / (rows * cols), col = in_band % cols;
        const int row = first_row + in_band / cols % rows, item = outer * each + row * cols + col;
        const int8 at = unravel(outer, shape);
        FIND_PLACE(place, at, row, col);
        if (place == NOWHERE) continue;
        if (!applies) {
            // What an earlier band left at the head has been applied.
            const int next = atomic_xchg(heads + place, item);
            links[item] = next < outer * each + first_row * cols ? NOWHERE : next;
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
