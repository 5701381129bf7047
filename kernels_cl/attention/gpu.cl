// softmax(chain(Q K')) V on a GPU, without storing the scores.
//
// A group of DOWN x 8 work-items takes DOWN * ROWS queries, and meets the keys 64 at a time. Eight
// work-items share ROWS queries: each scores eight of the keys, and keeps an eighth of the results.
// Keys and values pass through local memory in stages of 64 keys by 32 of their depth; there are
// KEY_STAGES and VALUE_STAGES of those, padded with zeros.

#define ACROSS 8
#define KEYS 64
#define THREADS (DOWN * ACROSS)
#define QUERIES (DOWN * ROWS)
#define LOADS (KEYS / DOWN)
// Each row has a spare vector, which spreads a column over the memory banks.
#define QUERY_PITCH (KEY_STAGES * ACROSS + 1)
#define STAGE_PITCH (ACROSS + 1)
#define WEIGHT_PITCH (KEYS / 4 + 1)
// A work-item's keys are neighbours, and neighbouring work-items read neighbouring rows.
#define ROW_OF(key) ((key) % 4 * (KEYS / 4) + (key) / 4)

#define FETCH(matrix, key_stride, stride, length, first_key, part)                       \
    UNROLL for (int n = 0; n < LOADS; n++) {                                             \
        const int key = first_key + n * DOWN + down, d = ((part) * ACROSS + across) * 4; \
        next[n] = OWN(padded)(matrix + (key * key_stride + d * stride), stride,          \
                              key < end_key ? length - d : 0);                           \
    }
#define FETCH_KEYS(first_key, part)                                                     \
    FETCH(k_matrix, COL_STRIDE(k_layout), ROW_STRIDE(k_layout), depth, first_key, part)
#define FETCH_VALUES(first_key, part)                                                         \
    FETCH(v_matrix, ROW_STRIDE(v_layout), COL_STRIDE(v_layout), value_depth, first_key, part)

#define STAGE_FETCHED()                                                   \
    barrier(CLK_LOCAL_MEM_FENCE);                                         \
    UNROLL for (int n = 0; n < LOADS; n++)                                \
        staged[ROW_OF(n * DOWN + down) * STAGE_PITCH + across] = next[n]; \
    barrier(CLK_LOCAL_MEM_FENCE)

#define QUERY(i) ((i) * DOWN + down)
#define PARTIAL(i) ((__local float *)partials)[QUERY(i) * ACROSS + across]
#define OF_PARTIALS(op, i) FOLD(op, op(partials[2 * QUERY(i)], partials[2 * QUERY(i) + 1]))

INLINE floatv OWN(padded)(__global const X_STORED *p, int stride, int count) {
    if (sizeof(X_STORED) == 4) return padded_float((__global const float *)p, stride, count);
    return from_half_bits(padded_ushort((__global const ushort *)p, stride, count));
}

INLINE float OWN(plus_dot)(float sum, floatv a, floatv b) {
    return MULADD(a.w, b.w, MULADD(a.z, b.z, MULADD(a.y, b.y, MULADD(a.x, b.x, sum))));
}

__kernel GROUP_OF(THREADS) void KERNEL(ATTENTION_PARAMETERS CHAIN_PARAMETERS) {
    __local floatv asked[QUERIES * QUERY_PITCH], staged[KEYS * STAGE_PITCH];
    __local floatv weights[QUERIES * WEIGHT_PITCH], partials[QUERIES * 2];

    const int depth = COL_COUNT(q_shape), last_query = ROW_COUNT(q_shape) - 1;
    const int blocks = items / OUTER_COUNT(q_shape), outer = get_group_id(0) / blocks;
    const int first_query = (get_group_id(0) - outer * blocks) * QUERIES;
    // In this order, each four work-items share their loads from local memory in pairs.
    const int me = get_local_id(0), across = me / 2 % ACROSS, down = me / (2 * ACROSS) * 2 + me % 2;
    const int8 at = unravel(outer, q_shape);
    __global const X_STORED *q_matrix = q + locate(at, q_layout);
    __global const X_STORED *k_matrix = KEYS_AT(at, outer), *v_matrix = VALUES_AT(at, outer);
    __global const int *band_matrix = band + locate(at, band_layout);
    CHAIN_BEGIN(outer);

    floatv next[LOADS], mixed[ROWS][VALUE_STAGES];
    float peaks[ROWS], totals[ROWS];
    int firsts[ROWS], ends[ROWS];
    // The group skips the keys that none of its queries sees.
    const int start_key = FIRST_SEEN(band_matrix, first_query);
    const int end_key = END_SEEN(band_matrix, min(first_query + QUERIES - 1, last_query));
    FETCH_KEYS(start_key, 0);
    UNROLL for (int i = 0; i < ROWS; i++) {
        // Spare work-items repeat the last query, since they must reach the barriers.
        const int query = min(first_query + QUERY(i), last_query);
        UNROLL for (int part = 0; part < KEY_STAGES; part++) {
            const int d = (part * ACROSS + across) * 4;
            asked[QUERY(i) * QUERY_PITCH + part * ACROSS + across] = OWN(padded)(
                ELEMENT(q_matrix, q_layout, query, d), COL_STRIDE(q_layout), depth - d);
        }
        UNROLL for (int part = 0; part < VALUE_STAGES; part++) mixed[i][part] = 0;
        // A finite start keeps a block of fully masked keys from making NaN.
        peaks[i] = -FLT_MAX;
        totals[i] = 0;
        firsts[i] = FIRST_SEEN(band_matrix, query);
        ends[i] = END_SEEN(band_matrix, query);
    }

    NO_UNROLL for (int first_key = start_key; first_key < end_key; first_key += KEYS) {
        floatv scores[ROWS][2];
        UNROLL for (int i = 0; i < ROWS; i++) scores[i][0] = scores[i][1] = 0;
        NO_UNROLL for (int part = 0; part < KEY_STAGES; part++) {
            STAGE_FETCHED();
            if (part + 1 < KEY_STAGES) {
                FETCH_KEYS(first_key, part + 1);
            } else {
                FETCH_VALUES(first_key, 0);
            }
            _Pragma("unroll 2") for (int d = 0; d < ACROSS; d++)
                UNROLL for (int j = 0; j < 2; j++) {
                    __local const floatv *four = staged + (j * ACROSS + across) * STAGE_PITCH + d;
                    const floatv k0 = four[0], k1 = four[ROW_OF(1) * STAGE_PITCH];
                    const floatv k2 = four[ROW_OF(2) * STAGE_PITCH];
                    const floatv k3 = four[ROW_OF(3) * STAGE_PITCH];
                    UNROLL for (int i = 0; i < ROWS; i++) {
                        const floatv query = asked[QUERY(i) * QUERY_PITCH + part * ACROSS + d];
                        scores[i][j].x = OWN(plus_dot)(scores[i][j].x, query, k0);
                        scores[i][j].y = OWN(plus_dot)(scores[i][j].y, query, k1);
                        scores[i][j].z = OWN(plus_dot)(scores[i][j].z, query, k2);
                        scores[i][j].w = OWN(plus_dot)(scores[i][j].w, query, k3);
                    }
                }
        }

        UNROLL for (int i = 0; i < ROWS; i++) {
            UNROLL for (int j = 0; j < 2; j++) {
                const int key = first_key + (j * ACROSS + across) * 4, count = min(4, ends[i] - key);
                floatv score = scores[i][j];
                if (count > 0)
                    CHAIN_UPDATE(score, min(first_query + QUERY(i), last_query), key, count);
                const intv is_seen = (LANES < count) & (LANES >= firsts[i] - key);
                scores[i][j] = is_seen ? score : FLOATS(-INFINITY);
            }
            PARTIAL(i) = FOLD(fmax, fmax(scores[i][0], scores[i][1]));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < ROWS; i++) {
            const float peak = fmax(peaks[i], OF_PARTIALS(fmax, i));
            const float keep = decay_float(FLOATS(peaks[i] - peak)).s0;
            peaks[i] = peak;
            totals[i] *= keep;
            UNROLL for (int part = 0; part < VALUE_STAGES; part++) mixed[i][part] *= keep;
            UNROLL for (int j = 0; j < 2; j++) {
                const floatv weight = decay_float(scores[i][j] - peak);
                weights[QUERY(i) * WEIGHT_PITCH + j * ACROSS + across] = weight;
                totals[i] += sum_float(weight);
            }
        }

        UNROLL for (int part = 0; part < VALUE_STAGES; part++) {
            STAGE_FETCHED();
            if (part + 1 < VALUE_STAGES) {
                FETCH_VALUES(first_key, part + 1);
            } else {
                FETCH_KEYS(first_key + KEYS, 0);
            }
            _Pragma("unroll 4") for (int n = 0; n < KEYS / 4; n++) {
                __local const floatv *four = staged + n * STAGE_PITCH + across;
                const floatv v0 = four[0], v1 = four[ROW_OF(1) * STAGE_PITCH];
                const floatv v2 = four[ROW_OF(2) * STAGE_PITCH], v3 = four[ROW_OF(3) * STAGE_PITCH];
                UNROLL for (int i = 0; i < ROWS; i++) {
                    const floatv weight = weights[QUERY(i) * WEIGHT_PITCH + n];
                    mixed[i][part] = MULADD(weight.xxxx, v0, mixed[i][part]);
                    mixed[i][part] = MULADD(weight.yyyy, v1, mixed[i][part]);
                    mixed[i][part] = MULADD(weight.zzzz, v2, mixed[i][part]);
                    mixed[i][part] = MULADD(weight.wwww, v3, mixed[i][part]);
                }
            }
        }
    }

    UNROLL for (int i = 0; i < ROWS; i++) PARTIAL(i) = totals[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    __global OUT_STORED *out_matrix = out + locate(at, out_layout);
    UNROLL for (int i = 0; i < ROWS; i++) {
        const int query = first_query + QUERY(i);
        const float total = OF_PARTIALS(PLUS, i);
        UNROLL for (int part = 0; part < VALUE_STAGES; part++) {
            const int d = (part * ACROSS + across) * 4;
            if (query <= last_query && d < value_depth)
                OUT_STORE(NORMALIZED(mixed[i][part], total),
                          ELEMENT(out_matrix, out_layout, query, d), COL_STRIDE(out_layout),
                          min(4, value_depth - d));
        }
    }
}
