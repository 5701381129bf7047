// softmax(chain(Q K')) V on a GPU, without storing the scores. Each work-item keeps one query and
// its result in registers, and the group stages KEY_BLOCK keys and values in local memory.
// MAX_DEPTH is a multiple of W that covers both depths; the padding holds zeros.

#define DEPTH_VECTORS (MAX_DEPTH / W)

__kernel GROUP_OF(TEAM) void KERNEL(
    __global const float *q, int8 q_layout, __global const float *k, int8 k_layout,
    __global const float *v, int8 v_layout, __global OUT_STORED *out, int8 out_layout,
    int8 q_shape, int keys, int value_depth, int items CHAIN_PARAMETERS)
{
    __local float k_tile[MAX_DEPTH * KEY_BLOCK];
    __local float v_tile[KEY_BLOCK * MAX_DEPTH];

    const int depth = COL_COUNT(q_shape), blocks = items / OUTER_COUNT(q_shape);
    const int member = get_local_id(0), outer = get_group_id(0) / blocks;
    const int wanted = get_group_id(0) % blocks * TEAM + member;
    // Spare work-items repeat the last query, since they must reach the barriers.
    const int query = min(wanted, ROW_COUNT(q_shape) - 1);
    const int8 at = unravel(outer, q_shape);
    __global const float *q_matrix = q + locate(at, q_layout);
    __global const float *k_matrix = k + locate(at, k_layout);
    __global const float *v_matrix = v + locate(at, v_layout);
    CHAIN_BEGIN(outer);

    float asked[MAX_DEPTH];
    floatv mixed[DEPTH_VECTORS];
    UNROLL for (int d = 0; d < MAX_DEPTH; d++)
        asked[d] = d < depth ? *ELEMENT(q_matrix, q_layout, query, d) : 0;
    UNROLL for (int d = 0; d < DEPTH_VECTORS; d++) mixed[d] = FLOATS(0);
    // A finite start keeps a block of fully masked keys from making NaN.
    float peak = -FLT_MAX, total = 0;

    for (int first_key = 0; first_key < keys; first_key += KEY_BLOCK) {
        for (int n = member; n < KEY_BLOCK * MAX_DEPTH; n += TEAM) {
            const int key = first_key + n / MAX_DEPTH, d = n % MAX_DEPTH;
            k_tile[d * KEY_BLOCK + n / MAX_DEPTH] =
                key < keys && d < depth ? *ELEMENT(k_matrix, k_layout, d, key) : 0;
            v_tile[n] = key < keys && d < value_depth ? *ELEMENT(v_matrix, v_layout, key, d) : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        NO_UNROLL for (int n = 0; n < KEY_BLOCK && first_key + n < keys; n += W) {
            const int count = min(W, keys - first_key - n);
            floatv score = FLOATS(0);
            UNROLL for (int d = 0; d < MAX_DEPTH; d++)
                score = MULADD(FLOATS(asked[d]), VLOAD(k_tile + d * KEY_BLOCK + n), score);
            CHAIN_UPDATE(score, query, first_key + n, count);
            score = LANES < count ? score : FLOATS(-INFINITY);

            const float highest = fmax(peak, FOLD(fmax, score));
            const float keep = decay_float(FLOATS(peak - highest)).s0;
            float weights[W];
            VSTORE(decay_float(score - highest), weights);
            total = total * keep + sum_float(VLOAD(weights));
            peak = highest;
            UNROLL for (int d = 0; d < DEPTH_VECTORS; d++) {
                mixed[d] *= keep;
                UNROLL for (int lane = 0; lane < W; lane++)
                    mixed[d] = MULADD(FLOATS(weights[lane]),
                                      VLOAD(v_tile + (n + lane) * MAX_DEPTH + d * W), mixed[d]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    __global OUT_STORED *out_matrix = out + locate(at, out_layout);
    UNROLL for (int d = 0; d < MAX_DEPTH; d += W)
        if (wanted == query && d < value_depth)
            OUT_STORE(NORMALIZED(mixed[d / W], total), ELEMENT(out_matrix, out_layout, query, d),
                      COL_STRIDE(out_layout), min(W, value_depth - d));
}
