// softmax(chain(Q K')) V on a CPU, a block of keys at a time, without storing the scores.
// The lanes of a vector are queries, so the softmax needs no sum across lanes, and the chain's rows
// are keys and its columns queries. A work-item takes QUERY_VECTORS vectors of queries, a pair at
// a time. MAX_DEPTH is a multiple of W that covers both depths.

#define PAIRS (QUERY_VECTORS / 2)
#define KEY_BLOCK 64

// tile[i] = tile[i] * keep + the sum over n of factors[i * line_step + n * step] * pairs[n]
INLINE void OWN(multiply)(
    floatv (*tile)[2], const floatv *keep, const float *factors, int line_step, int step,
    floatv (*pairs)[2], int terms)
{
    floatv sums[ROWS][2];
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < 2; j++) sums[i][j] = keep ? tile[i][j] * keep[j] : FLOATS(0);
    _Pragma("unroll 4") for (long n = 0; n < terms; n++)
        UNROLL for (int i = 0; i < ROWS; i++) {
            const floatv factor = FLOATS(factors[i * line_step + n * step]);
            UNROLL for (int j = 0; j < 2; j++) sums[i][j] = MULADD(factor, pairs[n][j], sums[i][j]);
        }
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < 2; j++) tile[i][j] = sums[i][j];
}

// Copies rows, which may lie so far apart that they compete for cache sets. The last one repeats.
OUT_OF_LINE void OWN(stage)(
    float *staged, int wanted, __global const float *first, int rows, int row_stride,
    int depth, int stride)
{
    NO_UNROLL for (int n = 0; n < wanted; n++) {
        __global const float *row = first + min(n, rows - 1) * row_stride;
        floatv *copy = (floatv *)(staged + n * MAX_DEPTH);
        if (stride == 1 && depth == MAX_DEPTH) {
            UNROLL for (int d = 0; d < MAX_DEPTH; d += 16) PREFETCH(row + 16L * row_stride + d);
            UNROLL for (int d = 0; d < MAX_DEPTH; d += W) copy[d / W] = VLOAD(row + d);
        } else {
            NO_UNROLL for (int d = 0; d < depth; d += W)
                copy[d / W] = load_float(row + d * stride, stride, min(W, depth - d));
        }
    }
}

#define ALIGNED __attribute__((aligned(4 * W)))
#define ACROSS_ROWS(lane) rows[(lane) * MAX_DEPTH + d]
#define ACROSS_DEPTH(lane) column[(lane) * 2 * W]

__kernel GROUP_OF(1) void KERNEL(
    __global const float *q, int8 q_layout, __global const float *k, int8 k_layout,
    __global const float *v, int8 v_layout, __global OUT_STORED *out, int8 out_layout,
    int8 q_shape, int keys, int value_depth, int items CHAIN_PARAMETERS)
{
    // A last tile may reach past the end, into spare entries.
    floatv queries[PAIRS][MAX_DEPTH][2], mixed[PAIRS][MAX_DEPTH + ROWS][2];
    floatv scores[KEY_BLOCK + ROWS][2], peak[QUERY_VECTORS], total[QUERY_VECTORS];
    float rows[(KEY_BLOCK + ROWS) * MAX_DEPTH] ALIGNED;
    float values[KEY_BLOCK * MAX_DEPTH + ROWS] ALIGNED;
    const int depth = COL_COUNT(q_shape), blocks = items / OUTER_COUNT(q_shape);

    FOR_EACH_ITEM(item, items) {
        const int outer = item / blocks, first_query = item % blocks * QUERY_VECTORS * W;
        const int own_queries = min(QUERY_VECTORS * W, ROW_COUNT(q_shape) - first_query);
        const int pairs = (own_queries + 2 * W - 1) / (2 * W);
        const int8 at = unravel(outer, q_shape);
        __global const float *q_matrix = q + locate(at, q_layout);
        __global const float *k_matrix = k + locate(at, k_layout);
        __global const float *v_matrix = v + locate(at, v_layout);
        CHAIN_BEGIN(outer);

        // Lanes past the last query repeat it, and are not stored.
        NO_UNROLL for (int j = 0; j < 2 * pairs; j++) {
            const int query = min(j * W, own_queries - 1);
            OWN(stage)(rows, W, ELEMENT(q_matrix, q_layout, first_query + query, 0),
                       own_queries - query, ROW_STRIDE(q_layout), depth, COL_STRIDE(q_layout));
            NO_UNROLL for (int d = 0; d < depth; d++)
                queries[j / 2][d][j % 2] = (floatv)(EACH_LANE(ACROSS_ROWS));
            NO_UNROLL for (int d = 0; d < MAX_DEPTH; d++) mixed[j / 2][d][j % 2] = FLOATS(0);
            // A finite start keeps a block of fully masked keys from making NaN.
            peak[j] = FLOATS(-FLT_MAX);
            total[j] = FLOATS(0);
        }

        for (int first_key = 0; first_key < keys; first_key += KEY_BLOCK) {
            const int block_keys = min(KEY_BLOCK, keys - first_key);
            const int padded_keys = (block_keys + ROWS - 1) / ROWS * ROWS;
            OWN(stage)(rows, padded_keys, ELEMENT(k_matrix, k_layout, 0, first_key), block_keys,
                       COL_STRIDE(k_layout), depth, ROW_STRIDE(k_layout));
            OWN(stage)(values, block_keys, ELEMENT(v_matrix, v_layout, first_key, 0), block_keys,
                       ROW_STRIDE(v_layout), value_depth, COL_STRIDE(v_layout));

            NO_UNROLL for (int pair = 0; pair < pairs; pair++) {
                NO_UNROLL for (int n = 0; n < block_keys; n += ROWS)
                    OWN(multiply)(scores + n, 0, rows + n * MAX_DEPTH, MAX_DEPTH, 1,
                                  queries[pair], depth);

                floatv keep[2];
                NO_UNROLL for (int side = 0; side < 2; side++) {
                    const int j = 2 * pair + side, query = min(j * W, own_queries - 1);
                    floatv highest = peak[j], sum = FLOATS(0);
                    NO_UNROLL for (int n = 0; n < block_keys; n++) {
                        floatv score = scores[n][side];
                        CHAIN_UPDATE(score, first_key + n, first_query + query,
                                     min(W, own_queries - query));
                        scores[n][side] = score;
                        highest = score > highest ? score : highest;
                    }
                    _Pragma("unroll 2") for (int n = 0; n < block_keys; n++)
                        sum += scores[n][side] = decay_float(scores[n][side] - highest);
                    keep[side] = decay_float(peak[j] - highest);
                    total[j] = total[j] * keep[side] + sum;
                    peak[j] = highest;
                }

                NO_UNROLL for (int d = 0; d < value_depth; d += ROWS)
                    OWN(multiply)(mixed[pair] + d, keep, values + d, 1, MAX_DEPTH,
                                  scores, block_keys);
            }
        }

        __global OUT_STORED *out_matrix = out + locate(at, out_layout);
        NO_UNROLL for (int query = 0; query < own_queries; query++) {
            const int j = query / W;
            const float own_total = ((const float *)total)[query];
            NO_UNROLL for (int d = 0; d < value_depth; d += W) {
                const float *column = (const float *)&mixed[j / 2][d][j % 2] + query % W;
                OUT_STORE(NORMALIZED(((floatv)(EACH_LANE(ACROSS_DEPTH))), own_total),
                          ELEMENT(out_matrix, out_layout, first_query + query, d),
                          COL_STRIDE(out_layout), min(W, value_depth - d));
            }
        }
    }
}
