// Weights that are levels in blocks, multiplied as floats. matmul/cpu_tiles.cl follows.

#include "matmul/cpu_panels.cl"
#include "matmul/narrow.cl"

#define WIDENS
#define HAS_OWN_READING

#if IS_FIRST_OF_KIND
// `first` starts a word. The last word is widened whole.
INLINE void SHARED(widen)(
    floatv *wide, __global const uint *panel, int first, int count, int block_terms, float zero)
{
    for (int k = first, end = first + count; k < end;) {
        const int block = k / block_terms, stop = min(end, (block + 1) * block_terms);
        __global const uintv *lines = (__global const uintv *)panel;
        __global const uintv *head = lines + HEAD_LINE(block, block_terms) * VECTORS;
        __global const uintv *words = lines + (long)TERM_LINE(block, k) * VECTORS;
        FETCH_STREAM(head, HEAD_LINES * PANEL * 4);
        NO_UNROLL for (; k < stop; k += WORD_TERMS, words += VECTORS, wide += WORD_TERMS * VECTORS) {
            FETCH_STREAM(words, PANEL * 4);
            NO_UNROLL for (int j = 0; j < VECTORS; j++) {
                const uintv word = words[j];
                const floatv scales = BLOCK_SCALES(head + j, block);
                const floatv zeros = RAISED(BLOCK_ZEROS(head + j, block, VECTORS, zero));
                UNROLL for (int n = 0; n < WORD_TERMS; n++)
                    wide[n * VECTORS + j] = centred_level(word, n, BITS, zeros) * scales;
            }
        }
    }
}

INLINE void SHARED(lone_row)(
    floatv *row, __global const float *a, int depth, __global const uint *panel, int block_terms,
    float zero)
{
    EACH_VECTOR(j) row[j] = FLOATS(0);
    __global const uintv *words = (__global const uintv *)panel, *head = words;
    for (int k = 0, block = 0; k < depth; block++) {
        PASS_HEAD(head, words, block);
        floatv sums[VECTORS], zeros[VECTORS];
        EACH_VECTOR(j) {
            sums[j] = FLOATS(0);
            zeros[j] = RAISED(BLOCK_ZEROS(head + j, block, VECTORS, zero));
        }
        const int stop = k + min(block_terms, depth - k);
        NO_UNROLL for (; k + WORD_TERMS <= stop; k += WORD_TERMS, words += VECTORS) {
            FETCH_STREAM(words, PANEL * 4);
            __global const float *terms = a + k;
            UNROLL for (int n = 0; n < WORD_TERMS; n++)
                EACH_VECTOR(j)
                    sums[j] = MULADD(FLOATS(terms[n]), centred_level(words[j], n, BITS, zeros[j]),
                                     sums[j]);
        }
        NO_UNROLL for (int shift = 0; k < stop; k++, shift += BITS)
            EACH_VECTOR(j)
                sums[j] = MULADD(FLOATS(a[k]), centred_level(words[j] >> shift, 0, BITS, zeros[j]),
                                 sums[j]);
        EACH_VECTOR(j) row[j] = MULADD(sums[j], BLOCK_SCALES(head + j, block), row[j]);
    }
}
#endif
