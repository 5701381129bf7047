// What both forms of the tree kernel share. A node is four ints: its feature, its split, and the
// offsets of its children for a failed and a passed test. Leaves lie before `nodes`, so their
// offsets are negative, and each leads to itself.
//
// A test is the set of outcomes that pass it: less, equal, greater and missing, as four bits.
// Those in ALWAYS pass at every node, and those in SOMETIMES lie above the node's feature.

#define FEATURE_BITS 27
#define IS_LEAF(at) ((at) < 0)
#define LEAF_NUMBER(at) (~(at) >> 2)

INLINE int OWN(step)(__global const int *nodes, long at, __global const float *row) {
    __global const int *node = nodes + at;
    const uint word = node[0];
    const float value = row[SOMETIMES ? word & ((1u << FEATURE_BITS) - 1) : word];
    const float split = ((__global const float *)node)[1];
    const uint outcome = (value < split) | (value == split) << 1 | (value > split) << 2 |
                         (value != value) << 3;
#if SOMETIMES == 0 && ALWAYS == 3
    const bool passes = value <= split;
#elif SOMETIMES == 0 && ALWAYS == 1
    const bool passes = value < split;
#else
    const bool passes = ((ALWAYS | (word >> FEATURE_BITS & SOMETIMES)) & outcome) != 0;
#endif
    return node[2 + (long)passes];
}

// Where zero would count as a vote, NaN stands for none.
#if defined(AGGREGATE_MIN)
#define COMBINE(a, b) fmin(a, b)
#define NO_VOTE NAN
#elif defined(AGGREGATE_MAX)
#define COMBINE(a, b) fmax(a, b)
#define NO_VOTE NAN
#else
#define COMBINE(a, b) ((a) + (b))
#define NO_VOTE 0.0f
#endif

// A leaf has VOTES weights. Where it does not name their targets, they are the targets in order.
#define FOREST_PARAMETERS                                                                      \
    __global const float *x, int x_offset, int features, int rows, __global const int *nodes,  \
    int nodes_offset, __global const int *roots, int trees, __global const float *weights,     \
    __global const int *targets, __global float *scores, int pitch
