// softmax(chain(Q K')) V on a CPU, a block of keys at a time, without storing the scores.
// The lanes of a vector are queries. K and V are then read one element at a time in any layout,
// and the softmax needs no sum across lanes. The chain's rows are keys and its columns queries.

#define KEY_BLOCK 128

// tile[i] += sum over n of lines[i][n * step] * vectors[n], for ROWS lines of a matrix.
INLINE void OWN(multiply)(
    floatv (*tile)[VECTORS], __global const float *matrix, int line_stride, int lines, long step,
    floatv (*vectors)[VECTORS], int terms, const floatv *keep)
{
    __global const float *line[ROWS];
    floatv sums[ROWS][VECTORS];
    UNROLL for (int i = 0; i < ROWS; i++) {
        line[i] = matrix + min(i, lines - 1) * line_stride;
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = keep ? tile[i][j] * keep[j] : FLOATS(0);
    }
    _Pragma("unroll 2") for (long n = 0; n < terms; n++)
        UNROLL for (int i = 0; i < ROWS; i++) {
            const floatv factor = FLOATS(line[i][n * step]);
            UNROLL for (int j = 0; j < VECTORS; j++)
                sums[i][j] = MULADD(factor, vectors[n][j], sums[i][j]);
        }
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] = sums[i][j];
}

__kernel GROUP_OF(1) void KERNEL(
    __global const float *q, int8 q_layout, __global const float *k, int8 k_layout,
    __global const float *v, int8 v_layout, __global OUT_STORED *out, int8 out_layout,
    int8 q_shape, int keys, int value_depth, int items CHAIN_PARAMETERS)
{
    floatv queries[MAX_DEPTH][VECTORS];
    floatv scores[KEY_BLOCK + ROWS][VECTORS];
    floatv mixed[MAX_DEPTH + ROWS][VECTORS];
    const int depth = COL_COUNT(q_shape), blocks = items / OUTER_COUNT(q_shape);

    FOR_EACH_ITEM(item, items) {
        const int outer = item / blocks, first_query = item % blocks * VECTORS * W;
        const int8 at = unravel(outer, q_shape);
        __global const float *q_matrix = q + locate(at, q_layout);
        __global const float *k_matrix = k + locate(at, k_layout);
        __global const float *v_matrix = v + locate(at, v_layout);
        __global OUT_STORED *out_matrix = out + locate(at, out_layout);
        CHAIN_BEGIN(outer);

        // A vector past the last query repeats it, and is not stored.
        int query[VECTORS], count[VECTORS];
        floatv peak[VECTORS], total[VECTORS], keep[VECTORS];
        NO_UNROLL for (int j = 0; j < VECTORS; j++) {
            query[j] = min(first_query + j * W, ROW_COUNT(q_shape) - 1);
            count[j] = min(W, ROW_COUNT(q_shape) - query[j]);
            // A finite start keeps a block of fully masked keys from making NaN.
            peak[j] = FLOATS(-FLT_MAX);
            total[j] = FLOATS(0);
            NO_UNROLL for (int d = 0; d < depth; d++)
                queries[d][j] =
                    load_float(ELEMENT(q_matrix, q_layout, query[j], d), ROW_STRIDE(q_layout), count[j]);
            NO_UNROLL for (int d = 0; d < value_depth + ROWS; d++) mixed[d][j] = FLOATS(0);
        }

        for (int first_key = 0; first_key < keys; first_key += KEY_BLOCK) {
            const int block_keys = min(KEY_BLOCK, keys - first_key);
            for (int n = 0; n < block_keys; n += ROWS)
                OWN(multiply)(scores + n, ELEMENT(k_matrix, k_layout, 0, first_key + n),
                              COL_STRIDE(k_layout), block_keys - n, ROW_STRIDE(k_layout),
                              queries, depth, 0);

            NO_UNROLL for (int j = 0; j < VECTORS; j++) {
                const int first = query[j], lanes = count[j];
                floatv highest = peak[j], sum = FLOATS(0);
                NO_UNROLL for (int n = 0; n < block_keys; n++) {
                    floatv score = scores[n][j];
                    CHAIN_UPDATE(score, first_key + n, first, lanes);
                    scores[n][j] = score;
                    highest = score > highest ? score : highest;
                }
                _Pragma("unroll 2") for (int n = 0; n < block_keys; n++)
                    sum += scores[n][j] = decay_float(scores[n][j] - highest);
                keep[j] = decay_float(peak[j] - highest);
                total[j] = total[j] * keep[j] + sum;
                peak[j] = highest;
            }

            for (int d = 0; d < value_depth; d += ROWS)
                OWN(multiply)(mixed + d, ELEMENT(v_matrix, v_layout, first_key, d),
                              COL_STRIDE(v_layout), value_depth - d, ROW_STRIDE(v_layout),
                              scores, block_keys, keep);
        }

        NO_UNROLL for (int j = 0; j < VECTORS && first_query + j * W < ROW_COUNT(q_shape); j++) {
            const floatv scale = 1.0f / total[j];
            NO_UNROLL for (int d = 0; d < value_depth; d++) mixed[d][j] *= scale;
            // Each query's row is written whole: rows can be so far apart that they share cache sets.
            NO_UNROLL for (int lane = 0; lane < count[j]; lane++)
                NO_UNROLL for (int d = 0; d < value_depth; d += W) {
                    const float *column = (const float *)&mixed[d][j] + lane;
#define COLUMN_LANE(n) column[min(n, value_depth - d - 1) * VECTORS * W]
                    OUT_STORE((floatv)(EACH_LANE(COLUMN_LANE)),
                              ELEMENT(out_matrix, out_layout, query[j] + lane, d),
                              COL_STRIDE(out_layout), min(W, value_depth - d));
                }
        }
    }
}
