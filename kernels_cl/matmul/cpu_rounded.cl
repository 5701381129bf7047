// A, rounded to bytes, times levels of two or four bits, as integer dot products on a CPU.
// One group's levels are unpacked into registers, and stay there while a band of rows goes by.
// matmul/round_rows.cl has rounded A, unless it has one row: then each item rounds its own copy,
// which is quicker than another launch.

#include "matmul/cpu_panels.cl"
#include "matmul/narrow.cl"
#include "matmul/rounding.cl"
#include "ops/dot_products.cl"

#define BAND 64
#define BYTE_TERMS (8 / BITS)
#define GROUP_LINES (GROUP_TERMS / WORD_TERMS)
#define QUAD_OF(word, n) REINTERPRET(int, (word) >> (n) * BITS & ((1u << BITS) - 1) * 0x01010101u)

#if IS_FIRST_OF_KIND
OUT_OF_LINE void SHARED(round_row)(__global int *rounded, __global const float *a, int depth) {
    NO_UNROLL for (int k = 0; k < depth; k += GROUP_TERMS, rounded += GROUP_WORDS)
        round_group(rounded, a + k, depth - k, BITS);
}

// Adds one group's products to SIDE_BY_SIDE vectors of each row.
INLINE void SHARED(group)(
    floatv *sums, __global const int *rounded, int rows, __global const uintv *head,
    int block, __global const uintv *words, float zero)
{
    intv levels[SIDE_BY_SIDE][GROUP_QUADS];
    floatv scales[SIDE_BY_SIDE], offsets[SIDE_BY_SIDE];
    UNROLL for (int j = 0; j < SIDE_BY_SIDE; j++) {
        scales[j] = BLOCK_SCALES(head + j, block);
        offsets[j] = -BLOCK_ZEROS(head + j, block, VECTORS, zero) * scales[j];
        UNROLL for (int n = 0; n < GROUP_QUADS; n++)
            levels[j][n] = QUAD_OF(words[n / BYTE_TERMS * VECTORS + j], n % BYTE_TERMS);
    }
    NO_UNROLL for (int i = 0; i < rows; i++, rounded += GROUP_WORDS, sums += VECTORS) {
        // Sixteen products of at most 15 * 127 fit 16 bits.
        intv brief[SIDE_BY_SIDE];
        UNROLL for (int n = 0; n < GROUP_QUADS; n++)
            UNROLL for (int j = 0; j < SIDE_BY_SIDE; j++)
                brief[j] = brief_quad_products(levels[j][n], (intv)(rounded[n]),
                                               n ? brief[j] : (intv)(0));
        const floatv scale = FLOATS(as_float(rounded[GROUP_QUADS]));
        const floatv total = FLOATS(as_float(rounded[GROUP_QUADS + 1]));
        UNROLL for (int j = 0; j < SIDE_BY_SIDE; j++)
            sums[j] = MULADD(CONVERT(float, brief_total(brief[j])), scale * scales[j],
                             MULADD(total, offsets[j], sums[j]));
    }
}

// A lone row waits on memory, so its sums stay in registers and its fetches are spread out.
OUT_OF_LINE void SHARED(lone_row)(
    floatv *row, __global const int *rounded, int depth, __global const uintv *words,
    int block_terms, float zero)
{
    floatv sums[VECTORS];
    EACH_VECTOR(j) sums[j] = FLOATS(0);
    __global const uintv *head = words;
    int block = -1;
    NO_UNROLL for (int k = 0, stop = 0; k < depth; k += GROUP_TERMS, rounded += GROUP_WORDS) {
        if (k == stop) {
            block++;
            PASS_HEAD(head, words, block);
            stop += block_terms;
        }
        intv brief[VECTORS];
        EACH_VECTOR(j) brief[j] = 0;
        UNROLL for (int line = 0; line < GROUP_LINES; line++, words += VECTORS) {
            FETCH_STREAM(words, PANEL * 4);
            UNROLL for (int n = 0; n < BYTE_TERMS; n++) EACH_VECTOR(j)
                brief[j] = brief_quad_products(QUAD_OF(words[j], n),
                                               (intv)(rounded[line * BYTE_TERMS + n]), brief[j]);
        }
        const floatv scale = FLOATS(as_float(rounded[GROUP_QUADS]));
        const floatv total = FLOATS(as_float(rounded[GROUP_QUADS + 1]));
        EACH_VECTOR(j) {
            const floatv offset = -BLOCK_ZEROS(head + j, block, VECTORS, zero) * total;
            sums[j] = MULADD(MULADD(CONVERT(float, brief_total(brief[j])), scale, offset),
                             BLOCK_SCALES(head + j, block), sums[j]);
        }
    }
    EACH_VECTOR(j) row[j] = sums[j];
}

OUT_OF_LINE void SHARED(band)(
    floatv sums[][VECTORS], __global const int *rounded, long group_stride, int rows, int depth,
    __global const uintv *words, int block_terms, float zero)
{
    NO_UNROLL for (int i = 0; i < rows; i++) EACH_VECTOR(j) sums[i][j] = FLOATS(0);
    __global const uintv *head = words;
    for (int k = 0, block = 0; k < depth; block++) {
        PASS_HEAD(head, words, block);
        for (const int stop = k + min(block_terms, depth - k); k < stop; k += GROUP_TERMS) {
            FETCH_STREAM(words, GROUP_LINES * PANEL * 4);
            NO_UNROLL for (int j = 0; j < VECTORS; j += SIDE_BY_SIDE)
                SHARED(group)(sums[0] + j, rounded, rows, head + j, block, words + j, zero);
            words += GROUP_LINES * VECTORS;
            rounded += group_stride;
        }
    }
}
#endif

__kernel GROUP_OF(1) void KERNEL(
    __global const float *a, int8 a_layout, int8 a_shape, __global int *rounded,
    __global const uint *b, int panel_size, int block_terms, float zero,
    int8 tiling CHAIN_PARAMETERS)
{
    const int all_rows = ROW_COUNT(a_shape), depth = COL_COUNT(a_shape);
    FOR_EACH_ITEM(item, BLOCK_COUNT(tiling)) {
        const Block block = block_at(item, tiling, chain_shape);
        __global int *groups = rounded;
        if (all_rows == 1) {
            FETCH_BYTES(b + block.first_col / PANEL * panel_size, STREAM_LEAD);
            groups += item * ((depth + GROUP_TERMS - 1) / GROUP_TERMS * GROUP_WORDS);
            SHARED(round_row)(groups, a + a_layout.s7, depth);
        }
        CHAIN_BEGIN(0);
        for (int col = block.first_col; col < block.end_col; col += PANEL)
            for (int row = block.first_row; row < block.end_row; row += BAND) {
                const int rows = min(BAND, block.end_row - row);
                const int cols = min(PANEL, block.end_col - col);
                floatv sums[BAND][VECTORS];
                __global const uintv *panel =
                    (__global const uintv *)(b + col / PANEL * panel_size);
                if (all_rows == 1)
                    SHARED(lone_row)(sums[0], groups, depth, panel, block_terms, zero);
                else
                    SHARED(band)(sums, groups + row * GROUP_WORDS, all_rows * GROUP_WORDS, rows,
                                 depth, panel, block_terms, zero);
                STORE_SUMS(sums, row, rows, col, cols);
            }
    }
}
