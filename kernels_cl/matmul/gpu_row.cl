// One row of A at a time on a GPU, after matmul/gpu.cl. Such a product waits on memory, so nothing
// is staged. A group takes one panel, and its work-items read neighbouring lines side by side.

#define ACROSS (PANEL / 4)
#define SLICES (GROUP / ACROSS)

__kernel GROUP_OF(GROUP) void KERNEL(
    PRODUCT_PARAMETERS, int depth, int8 product_shape, int8 tiling CHAIN_PARAMETERS)
{
    __local X_VECTOR shared[GROUP];

    const uint me = get_local_id(0), slice = me / ACROSS;
    const Block block = block_at(get_group_id(0), tiling, product_shape);
    const uint vector = block.first_col / 4 + me % ACROSS;
    BEGIN_OPERANDS(block.outer, block.first_row);
    BEGIN_RIGHT(vector);
    const long stride = COL_STRIDE(a_layout);

    X_VECTOR sum = 0;
#ifdef BITS
    for (int first = slice * WORD_TERMS; first < depth; first += SLICES * WORD_TERMS) {
        const uint number = (uint)first / block_terms;
        __global const uintv *head = RIGHT_LINE(HEAD_LINE(number, block_terms));
        const uintv word = *RIGHT_LINE(TERM_LINE(number, first));
        const floatv zeros = RAISED(BLOCK_ZEROS(head, number, ACROSS, zero));
        floatv part = 0;
        UNROLL for (int n = 0; n < WORD_TERMS; n++) {
            const float term = first + n < depth ? a_row[(first + n) * stride] : 0;
            part = MULADD(FLOATS(term), centred_level(word, n, BITS, zeros), part);
        }
        sum = MULADD(part, BLOCK_SCALES(head, number), sum);
    }
#else
    for (int k = slice; k < depth; k += SLICES)
        sum = X_MULADD((X_VECTOR)(a_row[k * stride]), RIGHT_TERM(k), sum);
#endif

    shared[me] = sum;
    for (uint gap = GROUP / 2; gap >= ACROSS; gap /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < gap) shared[me] = sum += shared[me + gap];
    }
    const int col = vector * 4;
    BEGIN_RESULTS(block.outer);
    if (slice == 0 && col < block.end_col)
        STORE_RESULT(sum, block.first_row, col, min(4, block.end_col - col));
}
