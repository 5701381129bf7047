// From rows of scores to a node's outputs. A lane is a row. A layout is the strides of rows and
// columns, the number of columns, and the offset.

#define COLUMNS(layout) (layout).s2
#define CELLS(p, layout, col) \
    load_float(p + (layout.s3 + first * layout.s0 + (col) * layout.s1), layout.s0, count)

INLINE floatv OWN(counted)(floatv votes, float divisor, float base) {
    if (HAS_GAPS) votes = votes != votes ? FLOATS(0) : votes;
    return (divisor == 1 ? votes : votes / divisor) + base;
}

#if HAS_BASE
#define SCORE(col) OWN(counted)(CELLS(scores, layout, col), divisor, base[col])
#else
#define SCORE(col) CELLS(scores, layout, col)
#endif
#define RANK(col) (HAS_RANKS ? CELLS(ranks, ranks_layout, col) : SCORE(col))
#define SHOWN(col) (!HAS_TOTAL ? SCORE(col) : (col) ? SCORE(0) : total - SCORE(0))

// For a softmax, before the division by the row's sum.
INLINE floatv OWN(transformed)(floatv score, floatv largest) {
#if defined(TRANSFORM_LOGISTIC)
    return sigmoid_float(score);
#elif defined(TRANSFORM_SOFTMAX)
    return exp_float(score - largest);
#elif defined(TRANSFORM_SOFTMAX_ZERO)
    return fabs(score) <= FLOATS(1e-7f) ? FLOATS(0) : exp_float(score - largest);
#elif defined(TRANSFORM_SIGN)
    return score > FLOATS(0) ? FLOATS(1) : FLOATS(-1);
#elif defined(TRANSFORM_PROBIT)
    // Winitzki's inverse of erf, arranged so that nothing cancels near the middle or the ends.
    const floatv centred = 2 * score - 1;
    const floatv logarithm = fabs(centred) < FLOATS(0.5f) ? log1p(-centred * centred)
                                                          : log(4 * score * (1 - score));
    const floatv middle = 2 / (M_PI_F * 0.147f) + logarithm / 2, extra = -logarithm / 0.147f;
    const floatv root = sqrt(middle * middle + extra);
    return copysign(sqrt(2 * (middle > FLOATS(0) ? extra / (root + middle) : root - middle)), centred);
#else
    return score;
#endif
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const float *scores, int8 layout, __global const float *ranks, int8 ranks_layout,
    __global const float *base, float divisor, __global const long *labels, __global long *chosen,
    int lone, float threshold, float total, __global float *out, int rows, int columns)
{
    FOR_EACH_ITEM(item, (rows + W - 1) / W) {
        const int first = item * W, count = min(W, rows - first);
#if HAS_LABELS
        intv best = (intv)(0);
        if (lone >= 0) {
            best = SCORE(lone) > FLOATS(threshold) ? (intv)(columns - 1) : best;
        } else {
            floatv highest = FLOATS(-INFINITY);
            NO_UNROLL for (int col = 0; col < COLUMNS(ranks_layout); col++) {
                const floatv rank = RANK(col);
                best = rank > highest ? (intv)(col) : best;
                highest = rank > highest ? rank : highest;
            }
        }
        const union { intv whole; int lane[W]; } places = {best};
        NO_UNROLL for (int i = 0; i < count; i++) chosen[first + i] = labels[places.lane[i]];
#endif
        floatv largest = FLOATS(-INFINITY), sum = FLOATS(1);
#if defined(TRANSFORM_SOFTMAX) || defined(TRANSFORM_SOFTMAX_ZERO)
        NO_UNROLL for (int col = 0; col < columns; col++) largest = fmax(largest, SHOWN(col));
        sum = FLOATS(0);
        NO_UNROLL for (int col = 0; col < columns; col++)
            sum += OWN(transformed)(SHOWN(col), largest);
#endif
        NO_UNROLL for (int col = 0; col < columns; col++) {
            const floatv value = OWN(transformed)(SHOWN(col), largest) / sum;
            store_float(value, out + first * columns + col, columns, count);
        }
    }
}
