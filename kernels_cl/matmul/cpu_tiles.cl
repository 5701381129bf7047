// Multiplies a band of rows by one panel, in tiles of ROWS x VECTORS vectors that stay in
// registers. The rows of A are contiguous: with a stride to follow, compilers run out of registers.
//
// For narrow weights, a file before this one defines WIDENS. A chunk of terms is then widened once
// for the whole band, and a lone row widens in registers. That file gives one of:
//   RIGHT_AT(panel, n)                    vector n of the panel
//   SHARED(widen) and SHARED(lone_row)    with HAS_OWN_READING
// With SPLITS_QUADS, each term is a quad, which becomes two pairs on both sides.

#include "matmul/cpu_panels.cl"
#include "ops/dot_products.cl"

#ifndef RIGHT_AT
#define RIGHT_AT(panel, n) ((__global const X_VECTOR *)(panel))[n]
#endif
#ifdef WIDENS
#define BAND ((128 + ROWS - 1) / ROWS * ROWS)
#define RIGHT_SPACE __private
#else
#define BAND ROWS
#define RIGHT_SPACE __global
#endif
#ifdef SPLITS_QUADS
#define CHUNK 128
#define PARTS 2
#define LEFT_SPACE __private
#define TILE_MULADD pair_products
#else
#define CHUNK 256
#define PARTS 1
#define LEFT_SPACE __global
#define TILE_MULADD X_MULADD
#endif
#define STREAMS (ROWS < 4 ? ROWS : 4)
// How many terms ahead B moves from the second-level cache to the first.
#define NEAR_LEAD 8

#if IS_FIRST_OF_KIND
// Sets `height` rows of a tile, or with `adds` adds to them. Rows past A's last repeat it.
INLINE void SHARED(rows)(
    const int height, X_VECTOR tile[][VECTORS], bool adds, LEFT_SPACE const X_TYPE *a,
    long row_stride, int rows, RIGHT_SPACE const X_VECTOR *right, long depth, Ahead *ahead)
{
    LEFT_SPACE const X_TYPE *a_rows[ROWS];
    X_VECTOR sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        a_rows[i] = a + min(i, rows - 1) * row_stride;
        EACH_VECTOR(j) sums[i][j] = adds && i < height ? tile[i][j] : (X_VECTOR)(0);
    }
    __global const char *next = ahead->next;
    const long step = ahead->step;
    PARTLY_UNROLL for (long k = 0; k < depth; k++) {
        PREFETCH(next);
        next += step;
        X_VECTOR weights[VECTORS];
        EACH_VECTOR(j) {
            weights[j] = right[k * VECTORS + j];
            if (sizeof(X_VECTOR) >= 64) PREFETCH_NEAR(right + (k + NEAR_LEAD) * VECTORS + j);
        }
        UNROLL for (int i = 0; i < ROWS; i++) {
            if (i >= height) continue;
            const X_VECTOR factor = (X_VECTOR)(a_rows[i][k]);
            EACH_VECTOR(j) sums[i][j] = TILE_MULADD(factor, weights[j], sums[i][j]);
        }
    }
    ahead->next = next;
    UNROLL for (int i = 0; i < ROWS; i++) EACH_VECTOR(j) if (i < height) tile[i][j] = sums[i][j];
}

OUT_OF_LINE void SHARED(tile)(
    X_VECTOR tile[][VECTORS], bool adds, LEFT_SPACE const X_TYPE *a, long row_stride, int rows,
    RIGHT_SPACE const X_VECTOR *right, long depth, Ahead *ahead)
{
    if (rows > ROWS / 2) SHARED(rows)(ROWS, tile, adds, a, row_stride, rows, right, depth, ahead);
    else SHARED(rows)(ROWS / 2, tile, adds, a, row_stride, rows, right, depth, ahead);
}

#ifndef HAS_OWN_READING
// A lone row, as in decoding, waits on memory. Its terms are cut into parts, so that several
// streams of B load at once.
INLINE void SHARED(lone_row)(
    X_VECTOR *row, __global const X_TYPE *a, long depth, __global const B_STORED *panel,
    int block_terms, float zero)
{
    X_VECTOR sums[STREAMS][VECTORS];
    UNROLL for (int i = 0; i < STREAMS; i++) EACH_VECTOR(j) sums[i][j] = (X_VECTOR)(0);
    const long part = depth / STREAMS, lead = 1024 / (PANEL * sizeof(B_STORED));
    NO_UNROLL for (long n = 0; n < part; n++) {
        // Near its end, a stream fetches the start of its part of the next panel.
        const long early = n + lead < part ? lead : lead + depth - part;
        UNROLL for (int i = 0; i < STREAMS; i++) {
            const long k = i * part + n;
            FETCH_BYTES(panel + (k + early) * PANEL, PANEL * sizeof(B_STORED));
            EACH_VECTOR(j)
                sums[i][j] = X_MULADD((X_VECTOR)(a[k]), RIGHT_AT(panel, k * VECTORS + j), sums[i][j]);
        }
    }
    NO_UNROLL for (long k = part * STREAMS; k < depth; k++)
        EACH_VECTOR(j)
            sums[0][j] = X_MULADD((X_VECTOR)(a[k]), RIGHT_AT(panel, k * VECTORS + j), sums[0][j]);
    EACH_VECTOR(j) {
        UNROLL for (int i = 1; i < STREAMS; i++) sums[0][j] += sums[i][j];
        row[j] = sums[0][j];
    }
}

#ifdef WIDENS
INLINE void SHARED(widen)(
    X_VECTOR *wide, __global const B_STORED *panel, long first, int count, int block_terms,
    float zero)
{
    NO_UNROLL for (long k = 0; k < count; k++) {
        FETCH_STREAM(panel + (first + k) * PANEL, PANEL * sizeof(B_STORED));
        EACH_VECTOR(j) {
            const X_VECTOR weights = RIGHT_AT(panel, (first + k) * VECTORS + j);
#ifdef SPLITS_QUADS
            wide[k * VECTORS + j] = signed_even_pair(weights);
            wide[(count + k) * VECTORS + j] = signed_odd_pair(weights);
#else
            wide[k * VECTORS + j] = weights;
#endif
        }
    }
}
#endif
#endif

OUT_OF_LINE void SHARED(band)(
    X_VECTOR sums[][VECTORS], __global const X_TYPE *a, long row_stride, int rows, long depth,
    __global const B_STORED *panel, int block_terms, float zero, Ahead *ahead)
{
    if (rows == 1) {
        SHARED(lone_row)(sums[0], a, depth, panel, block_terms, zero);
        return;
    }
#ifndef WIDENS
    SHARED(tile)(sums, false, a, row_stride, rows, (__global const X_VECTOR *)panel, depth, ahead);
#else
    X_VECTOR wide[PARTS * CHUNK * VECTORS];
    for (long first = 0; first < depth; first += CHUNK) {
        const int count = min(depth - first, (long)CHUNK);
        SHARED(widen)(wide, panel, first, count, block_terms, zero);
        for (int row = 0; row < rows; row += ROWS) {
            const int height = min(ROWS, rows - row);
            __global const X_TYPE *terms = a + row * row_stride + first;
#ifdef SPLITS_QUADS
            int pairs[ROWS][2 * CHUNK];
            NO_UNROLL for (int i = 0; i < height; i++, terms += row_stride) {
                int k = 0;
                NO_UNROLL for (; k + W <= count; k += W) {
                    const intv quads = VLOAD(terms + k);
                    VSTORE(even_pair(quads), pairs[i] + k);
                    VSTORE(odd_pair(quads), pairs[i] + count + k);
                }
                NO_UNROLL for (; k < count; k++) {
                    pairs[i][k] = even_pair((intv)(terms[k])).s0;
                    pairs[i][count + k] = odd_pair((intv)(terms[k])).s0;
                }
            }
            SHARED(tile)(sums + row, first, pairs[0], 2 * CHUNK, height, wide, 2 * count, ahead);
#else
            SHARED(tile)(sums + row, first, terms, row_stride, height, wide, count, ahead);
#endif
        }
    }
#endif
}
#endif
