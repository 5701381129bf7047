// The k largest or smallest elements of each line, in order. Of equals the first wins, and NaN is
// the largest. A line's results serve as a heap, with the worst at its root, until they are sorted.

INLINE bool OWN(beats)(X_TYPE a, long a_at, X_TYPE b, long b_at, int largest) {
    if (a == b || (a != a && b != b)) return a_at < b_at;
    return (a != a || a > b) == (largest != 0);
}

// Puts an element into the heap of `size`, in place of the one at `root`.
static void OWN(replace_root)(
    __global X_STORED *values, __global long *places, int size, int root,
    X_TYPE value, long at, int largest)
{
    while (root < size / 2) {
        int child = 2 * root + 1;
        if (child + 1 < size &&
            OWN(beats)(X_GET(values, child), places[child],
                       X_GET(values, child + 1), places[child + 1], largest))
            child++;
        if (!OWN(beats)(value, at, X_GET(values, child), places[child], largest)) break;
        X_PUT(X_GET(values, child), values, root);
        places[root] = places[child];
        root = child;
    }
    X_PUT(value, values, root);
    places[root] = at;
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int8 layout, int8 shape, int k, int largest,
    __global X_STORED *all_values, __global long *all_places)
{
    FOR_EACH_ITEM(line, OUTER_COUNT(shape)) {
        __global const X_STORED *row = x + locate(unravel(line, shape), layout);
        __global X_STORED *values = all_values + line * k;
        __global long *places = all_places + line * k;
        for (int col = k - 1; col >= 0; col--) {
            const X_TYPE value = X_GET(row, col * COL_STRIDE(layout));
            OWN(replace_root)(values, places, k, col, value, col, largest);
        }
        for (int col = k; col < COL_COUNT(shape); col++) {
            const X_TYPE value = X_GET(row, col * COL_STRIDE(layout));
            if (OWN(beats)(value, col, X_GET(values, 0), places[0], largest))
                OWN(replace_root)(values, places, k, 0, value, col, largest);
        }
        for (int size = k - 1; size > 0; size--) {
            const X_TYPE value = X_GET(values, size);
            const long at = places[size];
            X_PUT(X_GET(values, 0), values, size);
            places[size] = places[0];
            OWN(replace_root)(values, places, size, 0, value, at, largest);
        }
    }
}
