// What the products on a CPU share. A panel of B has PANEL columns, which are VECTORS vectors.

#define EACH_VECTOR(j) UNROLL for (int j = 0; j < VECTORS; j++)

// Elsewhere the loop may hold calls, and the compiler then warns that it cannot.
#if defined(__x86_64__) || defined(__aarch64__)
#define PARTLY_UNROLL _Pragma("unroll 2")
#else
#define PARTLY_UNROLL
#endif

// How far ahead of its loads a stream from main memory is fetched, in bytes.
#define STREAM_LEAD 4096
#define FETCH_BYTES(p, count) \
    UNROLL for (int at = 0; at < (int)(count); at += 64) PREFETCH((__global const char *)(p) + at)
#define FETCH_STREAM(p, count) FETCH_BYTES((__global const char *)(p) + STREAM_LEAD, count)

// For levels (see matmul/narrow.cl): moves `words` past the head that a block may start with.
#define PASS_HEAD(head, words, block)               \
    if (STARTS_HEAD(block)) {                       \
        head = words;                               \
        FETCH_STREAM(head, HEAD_LINES * PANEL * 4); \
        words += HEAD_LINES * VECTORS;              \
    }

// Where the next fetch is, and how many bytes on the one after it will be.
typedef struct {
    __global const char *next;
    long step;
} Ahead;

#define STORE_SUMS(sums, row, rows, col, cols)   \
    NO_UNROLL for (int j = 0; j * W < cols; j++) \
        NO_UNROLL for (int i = 0; i < rows; i++) \
            CHAIN_STORE(sums[i][j], row + i, col + j * W, min(W, cols - j * W))
