// Row r of the result is slice indices[r] of a narrow matrix, read as the model stores it.
// Each int8 argument has a number for the indexed axis, then one for the other.

#include "matmul/narrow.cl"

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const uchar *data, int8 steps, __global const float2 *parameters, int8 block_sizes,
    int8 block_steps, int limit, __global const INDEX_STORED *indices, int indices_offset,
    __global int *flag, int flag_offset, int8 tiling CHAIN_PARAMETERS)
{
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        CHAIN_BEGIN(0);
        NO_UNROLL for (int row = block.first_row; row < block.end_row; row++) {
            const INDEX_TYPE index = indices[indices_offset + row];
            if (index < -limit || index >= limit) {
                atomic_or(flag + flag_offset, 1);
                continue;
            }
            const int slice = index < 0 ? index + limit : index;
            NO_UNROLL for (int col = block.first_col; col < block.end_col; col += W) {
                const int count = min(W, block.end_col - col);
                const long first = (long)slice * steps.s0 + (long)col * steps.s1;
#ifdef FROM_BITS
                const floatv values =
                    FROM_BITS(load_ushort((__global const ushort *)data + first, steps.s1, count));
#else
                __global const float2 *grid = parameters + slice / block_sizes.s0 * block_steps.s0;
                float lanes[W] = {0};
                NO_UNROLL for (int lane = 0; lane < count; lane++) {
                    const long bit = (first + (long)lane * steps.s1) * BITS;
                    const int level = (data[bit >> 3] >> (bit & 7) & (1 << BITS) - 1) ^ SIGN_BIT;
                    const float2 scale_and_zero = grid[(col + lane) / block_sizes.s1 * block_steps.s1];
                    lanes[lane] = (level - scale_and_zero.y) * scale_and_zero.x;
                }
                const floatv values = VLOAD(lanes);
#endif
                CHAIN_STORE(values, row, col, count);
            }
        }
    }
}
