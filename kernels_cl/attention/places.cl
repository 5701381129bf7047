// Where each new token of GroupQueryAttention lies: its band of attention/operands.cl, its position,
// and its sample's shift of attention/cache.cl. `lasts` holds each sample's count of tokens, less one.

__kernel GROUP_OF(GROUP) void KERNEL(
    __global int *places, __global const int *lasts, int first_last, int last_stride,
    __global int *flag, int flag_offset, int queries, int added, int past, int most, int is_causal,
    int window, int items)
{
    FOR_EACH_ITEM(item, items) {
        const int last = lasts[first_last + item / queries * last_stride];
        const bool fits = 0 <= last && last < most;
        if (!fits) atomic_or(flag + flag_offset, 1);
        const int count = fits ? last + 1 : most;
        const int position = max(count - queries, 0) + item % queries;
        const int end = is_causal ? min(position + 1, count) : count;
        const int first = window < 0 ? 0 : max(end - window, 0);
        vstore4((int4)(first, end, position, max(count - added, 0) - past), item, places);
    }
}
