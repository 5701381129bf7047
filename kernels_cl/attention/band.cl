// The band of attention/operands.cl for the Attention operator, for each sample and query.
// A query sees `before` keys before its own position and `after` keys after it; -1 means all.
// With counts, a sample has that many keys, and its queries are the last unless there is a `past`.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global int *band, __global const long *counts, int first_count, int count_stride,
    int has_counts, int has_past, int past, int queries, int keys, int before, int after, int items)
{
    FOR_EACH_ITEM(item, items) {
        const long count = has_counts ? counts[first_count + item / queries * count_stride] : keys;
        const long position = item % queries + (has_counts && !has_past ? count - queries : past);
        const long end = after < 0 ? count : min(count, position + after + 1);
        band[2 * item] = before < 0 ? 0 : clamp(position - before, 0L, (long)keys);
        band[2 * item + 1] = clamp(end, 0L, (long)keys);
    }
}
