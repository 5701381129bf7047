// What the attention kernels share. They all compute softmax(chain(Q K')) V over stacks of matrices.
//
// Each row of `band` holds the first key that a query sees and the key after its last. Neither falls
// from one query to the next. Keys and values that are a cache, as attention/cache.cl describes
// it, may have spare rows after each head, which `group` matrices in a row share.

#define ATTENTION_PARAMETERS                                                                    \
    __global X_STORED *q, int8 q_layout, __global X_STORED *k, int8 k_layout,                   \
    __global X_STORED *v, int8 v_layout, __global OUT_STORED *out, int8 out_layout,             \
    __global const int *band, int8 band_layout, __global int *caches, int cache,                \
    int8 q_shape, int keys, int value_depth, int group, int items

// The state of this kernel's cache, which lowering/caches.py fills in for each run.
#define PAST_SPARE caches[cache]
#define PRESENT_SPARE caches[cache + 1]
#define IS_IN_PLACE caches[cache + 2]
#define IS_WATCHED caches[cache + 3]
#define IS_RAGGED caches[cache + 4]

#define KEYS_AT(at, outer) \
    (k + (locate(at, k_layout) + (outer) / group * PRESENT_SPARE * COL_COUNT(q_shape)))
#define VALUES_AT(at, outer) \
    (v + (locate(at, v_layout) + (outer) / group * PRESENT_SPARE * value_depth))

#define FIRST_SEEN(band_matrix, query) (*ELEMENT(band_matrix, band_layout, query, 0))
#define END_SEEN(band_matrix, query) min(*ELEMENT(band_matrix, band_layout, query, 1), keys)
