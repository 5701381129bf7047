// The coordinates of the elements that are not zero, one row for each axis, and that table's shape.
// Each of `chunks` ranges is counted by one launch, and written by the next. One launch can do
// both if there is only one range.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const X_STORED *x, int x_offset, int size, int rank, int8 sizes, int chunks,
    __global int *counts, __global long *out, __global int *out_shape, int counting, int writing)
{
    const int each = (size + chunks - 1) / chunks;
    FOR_EACH_ITEM(chunk, chunks) {
        const int first = chunk * each, end = min(size, first + each);
        if (counting) {
            int count = 0;
            for (int i = first; i < end; i++) count += X_GET(x, x_offset + i) != 0;
            counts[chunk] = count;
        }
        if (!writing) continue;

        int next = 0, total = 0;
        NO_UNROLL for (int other = 0; other < chunks; other++) {
            if (other == chunk) next = total;
            total += counts[other];
        }
        if (chunk == 0) vstore2((int2)(rank, total), 0, out_shape);
        for (int i = first; i < end; i++) {
            if (X_GET(x, x_offset + i) == 0) continue;
            NO_UNROLL for (int axis = rank - 1, rest = i; axis >= 0; axis--) {
                const int length = ((const int *)&sizes)[axis];
                out[axis * total + next] = rest % length;
                rest /= length;
            }
            next++;
        }
    }
}
