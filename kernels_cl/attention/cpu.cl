// softmax(chain(Q K')) V on a CPU, a block of keys at a time, without storing the scores.
// The lanes of a vector are queries, so the softmax needs no sum across lanes, and the chain's rows
// are keys and its columns queries. A work-item takes QUERY_VECTORS vectors of queries, a pair at
// a time. MAX_DEPTH is a multiple of W that covers both depths.
//
// A pair skips the keys outside its band. If the chain IS_RISING, so that a higher score never gives a
// lower result, it also skips a block's last keys where no score could earn them any weight.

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
// Returns a length that no row exceeds.
OUT_OF_LINE float OWN(stage)(
    float *staged, int wanted, __global const X_STORED *first, int rows, int row_stride,
    int depth, int stride)
{
    floatv squares = FLOATS(0);
    NO_UNROLL for (int n = 0; n < wanted; n++) {
        __global const X_STORED *row = first + min(n, rows - 1) * row_stride;
        floatv *copy = (floatv *)(staged + n * MAX_DEPTH), own = FLOATS(0);
        if (stride == 1 && depth == MAX_DEPTH) {
            UNROLL for (int d = 0; d < MAX_DEPTH; d += 16) PREFETCH(row + 16L * row_stride + d);
            UNROLL for (int d = 0; d < MAX_DEPTH; d += W) {
                copy[d / W] = X_LOAD(row + d, 1, W);
                if (IS_RISING) own = MULADD(copy[d / W], copy[d / W], own);
            }
        } else {
            NO_UNROLL for (int d = 0; d < depth; d += W) {
                copy[d / W] = X_LOAD(row + d * stride, stride, min(W, depth - d));
                if (IS_RISING) own = MULADD(copy[d / W], copy[d / W], own);
            }
        }
        squares += own;
    }
    // The margins are for rounding, and for squares too small to hold.
    return 1.001f * sqrt(sum_float(squares)) + 1e-17f;
}

#define ALIGNED __attribute__((aligned(4 * W)))
#define LAST_LANE(v) ((const int *)&(v))[W - 1]
#define BOTH(a, b) ((a) & (b))
#define ACROSS_ROWS(lane) rows[(lane) * MAX_DEPTH + d]
#define ACROSS_DEPTH(lane) column[(lane) * 2 * W]

__kernel GROUP_OF(1) void KERNEL(ATTENTION_PARAMETERS CHAIN_PARAMETERS) {
    // A last tile may reach past the end, into spare entries.
    floatv queries[PAIRS][MAX_DEPTH][2], mixed[PAIRS][MAX_DEPTH + ROWS][2];
    floatv scores[KEY_BLOCK + ROWS][2], peak[QUERY_VECTORS], total[QUERY_VECTORS];
    intv firsts[QUERY_VECTORS], ends[QUERY_VECTORS];
    float query_lengths[QUERY_VECTORS];
    float rows[(KEY_BLOCK + ROWS) * MAX_DEPTH] ALIGNED;
    float values[KEY_BLOCK * MAX_DEPTH + ROWS] ALIGNED;
    const int depth = COL_COUNT(q_shape), blocks = items / OUTER_COUNT(q_shape);

    FOR_EACH_ITEM(item, items) {
        const int outer = item / blocks, first_query = item % blocks * QUERY_VECTORS * W;
        const int own_queries = min(QUERY_VECTORS * W, ROW_COUNT(q_shape) - first_query);
        const int pairs = (own_queries + 2 * W - 1) / (2 * W);
        const int8 at = unravel(outer, q_shape);
        __global const X_STORED *q_matrix = q + locate(at, q_layout);
        __global const X_STORED *k_matrix = KEYS_AT(at, outer), *v_matrix = VALUES_AT(at, outer);
        __global const int *band_matrix = band + locate(at, band_layout);
        CHAIN_BEGIN(outer);

        // Lanes past the last query repeat it, and are not stored.
        NO_UNROLL for (int j = 0; j < 2 * pairs; j++) {
            const int query = min(j * W, own_queries - 1);
            query_lengths[j] = OWN(stage)(
                rows, W, ELEMENT(q_matrix, q_layout, first_query + query, 0), own_queries - query,
                ROW_STRIDE(q_layout), depth, COL_STRIDE(q_layout));
            __global const int *seen = ELEMENT(band_matrix, band_layout, first_query + query, 0);
            const int count = min(W, own_queries - query);
            firsts[j] = load_int(seen, ROW_STRIDE(band_layout), count);
            ends[j] = min(load_int(seen + 1, ROW_STRIDE(band_layout), count), (intv)(keys));
            NO_UNROLL for (int d = 0; d < depth; d++)
                queries[j / 2][d][j % 2] = (floatv)(EACH_LANE(ACROSS_ROWS));
            NO_UNROLL for (int d = 0; d < MAX_DEPTH; d++) mixed[j / 2][d][j % 2] = FLOATS(0);
            // A finite start keeps a block of fully masked keys from making NaN.
            peak[j] = FLOATS(-FLT_MAX);
            total[j] = FLOATS(0);
        }

        const int end_key = LAST_LANE(ends[2 * pairs - 1]);
        for (int first_key = firsts[0].s0; first_key < end_key; first_key += KEY_BLOCK) {
            const int block_keys = min(KEY_BLOCK, end_key - first_key);
            const int padded_keys = (block_keys + ROWS - 1) / ROWS * ROWS;
            const float key_length = OWN(stage)(
                rows, padded_keys, ELEMENT(k_matrix, k_layout, 0, first_key), block_keys,
                COL_STRIDE(k_layout), depth, ROW_STRIDE(k_layout));
            OWN(stage)(values, block_keys, ELEMENT(v_matrix, v_layout, first_key, 0), block_keys,
                       ROW_STRIDE(v_layout), value_depth, COL_STRIDE(v_layout));

            NO_UNROLL for (int pair = 0; pair < pairs; pair++) {
                int seen = min(block_keys, LAST_LANE(ends[2 * pair + 1]) - first_key);
#if IS_RISING
                NO_UNROLL for (; seen > 0; seen--) {
                    intv is_weightless = (intv)(-1);
                    NO_UNROLL for (int j = 2 * pair; j < 2 * pair + 2; j++) {
                        const int query = min(j * W, own_queries - 1);
                        floatv best = FLOATS(query_lengths[j] * key_length);
                        CHAIN_UPDATE(best, first_key + seen - 1, first_query + query,
                                     min(W, own_queries - query));
                        is_weightless &= best - peak[j] < FLOATS(-88.0f);
                    }
                    if (!FOLD(BOTH, is_weightless)) break;
                }
#endif
                if (seen <= 0 || firsts[2 * pair].s0 >= first_key + seen) continue;
                const bool is_cut = LAST_LANE(firsts[2 * pair + 1]) > first_key ||
                                    ends[2 * pair].s0 < first_key + seen;

                NO_UNROLL for (int n = 0; n < seen; n += ROWS)
                    OWN(multiply)(scores + n, 0, rows + n * MAX_DEPTH, MAX_DEPTH, 1,
                                  queries[pair], depth);

                floatv keep[2];
                NO_UNROLL for (int side = 0; side < 2; side++) {
                    const int j = 2 * pair + side, query = min(j * W, own_queries - 1);
                    floatv highest = peak[j], sum = FLOATS(0);
                    NO_UNROLL for (int n = 0; n < seen; n++) {
                        const int key = first_key + n;
                        floatv score = scores[n][side];
                        CHAIN_UPDATE(score, key, first_query + query, min(W, own_queries - query));
                        const intv is_seen = (firsts[j] <= key) & (key < ends[j]);
                        if (is_cut) score = is_seen ? score : FLOATS(-INFINITY);
                        scores[n][side] = score;
                        highest = score > highest ? score : highest;
                    }
                    _Pragma("unroll 2") for (int n = 0; n < seen; n++)
                        sum += scores[n][side] = decay_float(scores[n][side] - highest);
                    keep[side] = decay_float(peak[j] - highest);
                    total[j] = total[j] * keep[side] + sum;
                    peak[j] = highest;
                }

                NO_UNROLL for (int d = 0; d < value_depth; d += ROWS)
                    OWN(multiply)(mixed[pair] + d, keep, values + d, 1, MAX_DEPTH, scores, seen);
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
