// A times packed B on a GPU. matmul/gpu_blocks.cl or matmul/gpu_row.cl follows.

#include "matmul/narrow.cl"
#include "ops/dot_products.cl"

#define PRODUCT_PARAMETERS                                                                \
    __global const X_TYPE *a, int8 a_layout, __global const B_STORED *b, int8 b_layout, \
    int8 a_shape, int panel_size, int block_terms, float zero

#define BEGIN_OPERANDS(outer, row)                                                      \
    const int8 at = unravel(outer, a_shape);                                            \
    __global const X_TYPE *a_row = ELEMENT(a + locate(at, a_layout), a_layout, row, 0); \
    __global const B_STORED *panels = b + locate(at, b_layout)

#define LEFT_TERMS(first)                                                                    \
    CAT(padded_, X_TYPE)(a_row + (long)(first) * COL_STRIDE(a_layout), COL_STRIDE(a_layout), \
                         depth - (first))

// `right` is the first line's vector number `vector`, counted across all the panels.
#define B_VECTOR CAT(B_STORED, v)
#define BEGIN_RIGHT(vector)                                                                 \
    __global const B_VECTOR *right =                                                        \
        (__global const B_VECTOR *)(panels + (long)(vector / (PANEL / 4)) * panel_size) +   \
        vector % (PANEL / 4)
#define RIGHT_LINE(line) (right + (long)(line) * (PANEL / 4))

#if defined(BITS)
INLINE floatv OWN(level)(__global const uintv *right, uint term, uint block_terms, float zero) {
    const uint block = term / block_terms;
    __global const uintv *head = RIGHT_LINE(HEAD_LINE(block, block_terms));
    const uintv word = *RIGHT_LINE(TERM_LINE(block, term)) >> (term % WORD_TERMS * BITS);
    const floatv zeros = RAISED(BLOCK_ZEROS(head, block, PANEL / 4, zero));
    return centred_level(word, 0, BITS, zeros) * BLOCK_SCALES(head, block);
}
#define RIGHT_TERM(term) OWN(level)(right, term, block_terms, zero)
#elif defined(FROM_BITS)
#define RIGHT_TERM(term) FROM_BITS(*RIGHT_LINE(term))
#else
#define RIGHT_TERM(term) (*RIGHT_LINE(term))
#endif

#define BEGIN_RESULTS CHAIN_BEGIN
#define STORE_RESULT CHAIN_STORE
