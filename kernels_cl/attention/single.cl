// The attention of attention/cpu.cl for so few queries that its lanes would idle, as in decoding.
// A work-item takes one query. The chain's rows are queries and its columns keys.

#define KEY_BLOCK 64

__kernel GROUP_OF(1) void KERNEL(
    __global const float *q, int8 q_layout, __global const float *k, int8 k_layout,
    __global const float *v, int8 v_layout, __global OUT_STORED *out, int8 out_layout,
    int8 q_shape, int keys, int value_depth, int items CHAIN_PARAMETERS)
{
    floatv asked[MAX_DEPTH / W], mixed[MAX_DEPTH / W];
    float scores[KEY_BLOCK];
    const int depth = COL_COUNT(q_shape);

    FOR_EACH_ITEM(item, items) {
        const int outer = item / ROW_COUNT(q_shape), query = item % ROW_COUNT(q_shape);
        const int8 at = unravel(outer, q_shape);
        __global const float *q_row = ELEMENT(q + locate(at, q_layout), q_layout, query, 0);
        __global const float *k_matrix = k + locate(at, k_layout);
        __global const float *v_matrix = v + locate(at, v_layout);
        CHAIN_BEGIN(outer);

        NO_UNROLL for (int d = 0; d < depth; d += W) {
            const int count = min(W, depth - d);
            const floatv part =
                load_float(q_row + d * COL_STRIDE(q_layout), COL_STRIDE(q_layout), count);
            asked[d / W] = LANES < count ? part : FLOATS(0);
        }
        NO_UNROLL for (int d = 0; d < MAX_DEPTH / W; d++) mixed[d] = FLOATS(0);
        // A finite start keeps a block of fully masked keys from making NaN.
        float peak = -FLT_MAX, total = 0;

        for (int first_key = 0; first_key < keys; first_key += KEY_BLOCK) {
            const int block_keys = min(KEY_BLOCK, keys - first_key);
            NO_UNROLL for (int n = 0; n < block_keys; n++) {
                floatv sums = FLOATS(0);
                NO_UNROLL for (int d = 0; d < depth; d += W) {
                    __global const float *part = ELEMENT(k_matrix, k_layout, d, first_key + n);
                    const floatv key = load_float(part, ROW_STRIDE(k_layout), min(W, depth - d));
                    sums = MULADD(asked[d / W], key, sums);
                }
                scores[n] = sum_float(sums);
            }

            floatv highest = FLOATS(peak), sums = FLOATS(0);
            NO_UNROLL for (int n = 0; n < block_keys; n += W) {
                const int count = min(W, block_keys - n);
                floatv score = LANES < count ? VLOAD(scores + n) : FLOATS(0);
                CHAIN_UPDATE(score, query, first_key + n, count);
                score = LANES < count ? score : FLOATS(-INFINITY);
                VSTORE(score, scores + n);
                highest = score > highest ? score : highest;
            }
            const float new_peak = FOLD(fmax, highest);
            NO_UNROLL for (int n = 0; n < block_keys; n += W) {
                const floatv weights = decay_float(VLOAD(scores + n) - new_peak);
                VSTORE(weights, scores + n);
                sums += weights;
            }
            const float keep = decay_float(FLOATS(peak - new_peak)).s0;
            total = total * keep + sum_float(sums);
            peak = new_peak;

            NO_UNROLL for (int d = 0; d < value_depth; d += W) mixed[d / W] *= keep;
            NO_UNROLL for (int n = 0; n < block_keys; n++)
                NO_UNROLL for (int d = 0; d < value_depth; d += W) {
                    __global const float *part = ELEMENT(v_matrix, v_layout, first_key + n, d);
                    const floatv value =
                        load_float(part, COL_STRIDE(v_layout), min(W, value_depth - d));
                    mixed[d / W] = MULADD(FLOATS(scores[n]), value, mixed[d / W]);
                }
        }

        __global OUT_STORED *out_matrix = out + locate(at, out_layout);
        NO_UNROLL for (int d = 0; d < value_depth; d += W)
            OUT_STORE(NORMALIZED(mixed[d / W], total), ELEMENT(out_matrix, out_layout, query, d),
                      COL_STRIDE(out_layout), min(W, value_depth - d));
    }
}
