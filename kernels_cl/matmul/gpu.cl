// A times packed B on a GPU. matmul/gpu_blocks.cl follows.

#include "ops/pairs.cl"

#define PRODUCT_PARAMETERS                                                                         \
    __global const X_TYPE *a, int8 a_layout, __global const X_TYPE *b, int8 b_layout, int8 a_shape

#define BEGIN_OPERANDS(outer, row)                                                          \
    const int8 at = unravel(outer, a_shape);                                                \
    __global const X_TYPE *a_row = ELEMENT(a + locate(at, a_layout), a_layout, row, 0);     \
    __global const X_VECTOR *panels = (__global const X_VECTOR *)(b + locate(at, b_layout))

#define LEFT_TERMS(first)                                                                    \
    CAT(padded_, X_TYPE)(a_row + (long)(first) * COL_STRIDE(a_layout), COL_STRIDE(a_layout), \
                         depth - (first))

#define BEGIN_RESULTS CHAIN_BEGIN
#define STORE_RESULT CHAIN_STORE
