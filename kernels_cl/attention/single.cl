// The attention of attention/cpu.cl for so few queries that its lanes would idle, as in decoding.
// The chain's rows are queries and its columns keys. A work-item takes `matrices` matrices, which
// have the same keys and values, and their queries take turns at a block while it is in the cache.
// With EXTENDS those are all that share a head, and it first does attention/cache.cl's work for them.

#define KEY_BLOCK 64
#define TURNS 8
#define VECTORS (MAX_DEPTH / W)
#define SUMS_OF_PAIRS(a, b) ((floatv)((a).even + (a).odd, (b).even + (b).odd))

// Leaves the products of a query with `count` keys in the lanes of the first vectors of `scores`.
OUT_OF_LINE void OWN(score)(
    floatv *scores, const floatv *asked, __global const X_STORED *first, int count, int key_stride,
    int depth, int stride)
{
    const int whole = stride == 1 ? depth / W : 0, padded = (count + W - 1) / W * W;
    NO_UNROLL for (int n = 0; n < padded; n += 4) {
        __global const X_STORED *rows[4];
        floatv sums[4];
        UNROLL for (int i = 0; i < 4; i++) {
            rows[i] = first + min(n + i, count - 1) * key_stride;
            sums[i] = FLOATS(0);
        }
        NO_UNROLL for (long d = 0; d < whole; d++)
            UNROLL for (int i = 0; i < 4; i++) {
                PREFETCH(rows[i] + 16L * key_stride + d * W);
                sums[i] = MULADD(asked[d], X_LOAD(rows[i] + d * W, 1, W), sums[i]);
            }
        NO_UNROLL for (int d = whole * W; d < depth; d += W)
            UNROLL for (int i = 0; i < 4; i++) {
                const floatv key = X_LOAD(rows[i] + d * stride, stride, min(W, depth - d));
                sums[i] += LANES < depth - d ? asked[d / W] * key : FLOATS(0);
            }
        const floatv low = SUMS_OF_PAIRS(sums[0], sums[1]), high = SUMS_OF_PAIRS(sums[2], sums[3]);
        scores[n / 4] = SUMS_OF_PAIRS(low, high);
    }
    NO_UNROLL for (int vectors = padded / 4; vectors * W > padded; vectors /= 2)
        NO_UNROLL for (int n = 0; n < vectors / 2; n++)
            scores[n] = SUMS_OF_PAIRS(scores[2 * n], scores[2 * n + 1]);
}

// mixed = mixed * keep + the sum of `count` values, each times its weight
OUT_OF_LINE void OWN(mix)(
    floatv *mixed, float keep, const float *weights, __global const X_STORED *first, int count,
    int key_stride, int depth, int stride)
{
    int d = 0;
    NO_UNROLL for (; stride == 1 && d + 4 * W <= depth; d += 4 * W) {
        floatv sums[4];
        UNROLL for (int j = 0; j < 4; j++) sums[j] = mixed[d / W + j] * keep;
        __global const X_STORED *row = first + d;
        NO_UNROLL for (long n = 0; n < count; n++, row += key_stride)
            UNROLL for (int j = 0; j < 4; j++) {
                PREFETCH(row + 16L * key_stride + j * W);
                sums[j] = MULADD(FLOATS(weights[n]), X_LOAD(row + j * W, 1, W), sums[j]);
            }
        UNROLL for (int j = 0; j < 4; j++) mixed[d / W + j] = sums[j];
    }
    NO_UNROLL for (; d < depth; d += W) {
        floatv sum = mixed[d / W] * keep;
        NO_UNROLL for (int n = 0; n < count; n++) {
            const floatv value =
                X_LOAD(first + (n * key_stride + d * stride), stride, min(W, depth - d));
            sum = MULADD(FLOATS(weights[n]), value, sum);
        }
        mixed[d / W] = sum;
    }
}

__kernel GROUP_OF(1) void KERNEL(
    ATTENTION_PARAMETERS, int matrices
#if EXTENDS
    , CACHE_PARAMETERS, ROTATION_PARAMETERS
#endif
    CHAIN_PARAMETERS)
{
    floatv asked[TURNS][VECTORS], mixed[TURNS][VECTORS], scores[KEY_BLOCK / 4];
    float peaks[TURNS], totals[TURNS];
    int firsts[TURNS], ends[TURNS];
    const int depth = COL_COUNT(q_shape), queries = ROW_COUNT(q_shape);

    FOR_EACH_ITEM(item, items) {
#if EXTENDS
        OWN(extend)(item, 0, ROWS_TO_WRITE, 0, q, k, v, caches, cache, CACHE_ARGUMENTS,
                    ROTATION_ARGUMENTS);
#endif
        const int8 first_at = unravel(item * matrices, q_shape);
        __global const X_STORED *k_matrix = KEYS_AT(first_at, item * matrices);
        __global const X_STORED *v_matrix = VALUES_AT(first_at, item * matrices);

#define FOR_EACH_TURN                                                                          \
    NO_UNROLL for (int turn = 0, outer = item * matrices + done / queries, query = done % queries; \
                   turn < turns; turn++, outer += query + 1 == queries,                        \
                   query = query + 1 == queries ? 0 : query + 1)

        NO_UNROLL for (int done = 0; done < matrices * queries; done += TURNS) {
            const int turns = min(TURNS, matrices * queries - done);
            int first_seen = keys, end_seen = 0;
            FOR_EACH_TURN {
                const int8 at = unravel(outer, q_shape);
                __global const X_STORED *row = ELEMENT(q + locate(at, q_layout), q_layout, query, 0);
                NO_UNROLL for (int d = 0; d < depth; d += W)
                    asked[turn][d / W] = X_LOAD(row + d * COL_STRIDE(q_layout), COL_STRIDE(q_layout),
                                                min(W, depth - d));
                NO_UNROLL for (int d = 0; d < value_depth; d += W) mixed[turn][d / W] = FLOATS(0);
                // A finite start keeps a block of fully masked keys from making NaN.
                peaks[turn] = -FLT_MAX;
                totals[turn] = 0;
                firsts[turn] = FIRST_SEEN(band + locate(at, band_layout), query);
                ends[turn] = END_SEEN(band + locate(at, band_layout), query);
                first_seen = min(first_seen, firsts[turn]);
                end_seen = max(end_seen, ends[turn]);
            }

            NO_UNROLL for (int block = first_seen; block < end_seen; block += KEY_BLOCK) {
                FOR_EACH_TURN {
                    const int first = max(block, firsts[turn]);
                    const int seen = min(block + KEY_BLOCK, ends[turn]) - first;
                    if (seen <= 0) continue;
                    OWN(score)(scores, asked[turn], ELEMENT(k_matrix, k_layout, 0, first), seen,
                               COL_STRIDE(k_layout), depth, ROW_STRIDE(k_layout));

                    CHAIN_BEGIN(outer);
                    floatv highest = FLOATS(peaks[turn]), sums = FLOATS(0);
                    NO_UNROLL for (int n = 0; n < seen; n += W) {
                        floatv score = scores[n / W];
                        CHAIN_UPDATE(score, query, first + n, min(W, seen - n));
                        scores[n / W] = score = LANES < seen - n ? score : FLOATS(-INFINITY);
                        highest = score > highest ? score : highest;
                    }
                    const float peak = FOLD(fmax, highest);
                    NO_UNROLL for (int n = 0; n < seen; n += W)
                        sums += scores[n / W] = decay_float(scores[n / W] - peak);
                    const float keep = decay_float(FLOATS(peaks[turn] - peak)).s0;
                    totals[turn] = totals[turn] * keep + sum_float(sums);
                    peaks[turn] = peak;

                    OWN(mix)(mixed[turn], keep, (const float *)scores,
                             ELEMENT(v_matrix, v_layout, first, 0), seen, ROW_STRIDE(v_layout),
                             value_depth, COL_STRIDE(v_layout));
                }
            }

            FOR_EACH_TURN {
                __global OUT_STORED *matrix = out + locate(unravel(outer, q_shape), out_layout);
                NO_UNROLL for (int d = 0; d < value_depth; d += W)
                    OUT_STORE(NORMALIZED(mixed[turn][d / W], totals[turn]),
                              ELEMENT(matrix, out_layout, query, d), COL_STRIDE(out_layout),
                              min(W, value_depth - d));
            }
        }
    }
}
