// From the spans' sums to the margin of each pair of classes and the wins of each class, and with
// COUPLES to the classes' probabilities. A lane is a row. `work` is [slot][row], with whole
// vectors of rows; its slots are the wins, the pairs, and then what the coupling needs.

#define GET(slot) WHOLE_LOAD(float, (work + (slot) * pitch + first))
#define PUT(slot, value) store_float(value, work + (slot) * pitch + first, 1, W)
#define WINS(i) (i)
#define PAIR(i, j) (classes + (i) * (2 * classes - (i) - 1) / 2 + (j) - (i) - 1)
#define CHANCE(i) (classes + pairs + (i))
#define SLOPE(i) (2 * classes + pairs + (i))
#define DIAGONAL(i) (3 * classes + pairs + (i))
#define Q(i, j) GET((i) == (j) ? DIAGONAL(i) : PAIR(min(i, j), max(i, j)))
#define EACH_CLASS(i) NO_UNROLL for (int i = 0; i < classes; i++)

// Wu, Lin and Weng's second method: it minimises p'Qp one class at a time. A row stops exactly
// where it does in libsvm, which is early.
INLINE void OWN(couple)(__global float *work, int pitch, int first, int classes, int pairs) {
    EACH_CLASS(i) PUT(CHANCE(i), FLOATS(1.0f / classes));
    NO_UNROLL for (int turn = 0; turn < ROUNDS; turn++) {
        floatv level = FLOATS(0);
        EACH_CLASS(i) {
            floatv slope = FLOATS(0);
            EACH_CLASS(j) slope += Q(i, j) * GET(CHANCE(j));
            PUT(SLOPE(i), slope);
            level += slope * GET(CHANCE(i));
        }
        intv is_settled = (intv)(-1);
        EACH_CLASS(i) is_settled &= fabs(GET(SLOPE(i)) - level) < FLOATS(TOLERANCE / classes);
        if (all(is_settled)) break;
        EACH_CLASS(i) {
            const floatv slope = GET(SLOPE(i)), diagonal = GET(DIAGONAL(i));
            const floatv move = is_settled ? FLOATS(0) : (level - slope) / diagonal;
            const floatv shrink = 1 / (1 + move);
            PUT(CHANCE(i), GET(CHANCE(i)) + move);
            level = (level + move * (move * diagonal + 2 * slope)) * shrink * shrink;
            EACH_CLASS(j) {
                PUT(SLOPE(j), (GET(SLOPE(j)) + move * Q(i, j)) * shrink);
                PUT(CHANCE(j), GET(CHANCE(j)) * shrink);
            }
        }
    }
}

// `terms` holds each pair's offset and then, with COUPLES, the slopes and shifts of their sigmoids.
__kernel GROUP_OF(GROUP) void KERNEL(
    __global const float *sums, int rows, __global const int *class_starts, int classes,
    __global const float *terms, __global float *work, int pitch)
{
    const int pairs = classes * (classes - 1) / 2;
    FOR_EACH_ITEM(item, pitch / W) {
        const int first = item * W, count = min(W, rows - first);
        EACH_CLASS(i) {
            PUT(WINS(i), FLOATS(0));
            if (COUPLES) PUT(DIAGONAL(i), FLOATS(0));
        }
        int pair = 0;
        EACH_CLASS(i) NO_UNROLL for (int j = i + 1; j < classes; j++, pair++) {
            floatv margin = FLOATS(0);
            NO_UNROLL for (int side = 0; side < 2; side++) {
                const int own = side ? j : i, other = side ? i : j - 1;
                NO_UNROLL for (int span = class_starts[own]; span < class_starts[own + 1]; span++)
                    margin += load_float(sums + (span * (classes - 1) + other) * rows + first, 1, count);
            }
            margin += terms[pair];
            const floatv win = margin > FLOATS(0) ? FLOATS(1) : FLOATS(0);
            PUT(WINS(i), GET(WINS(i)) + win);
            PUT(WINS(j), GET(WINS(j)) + (1 - win));
#if COUPLES
            floatv beats = sigmoid_float(-(margin * terms[pairs + pair] + terms[2 * pairs + pair]));
            beats = AT_LEAST(beats, FLOATS(LEAST));
            beats = AT_MOST(beats, FLOATS(1 - LEAST));
            PUT(DIAGONAL(i), GET(DIAGONAL(i)) + (1 - beats) * (1 - beats));
            PUT(DIAGONAL(j), GET(DIAGONAL(j)) + beats * beats);
            margin = -beats * (1 - beats);
#endif
            PUT(classes + pair, margin);
        }
        if (COUPLES) OWN(couple)(work, pitch, first, classes, pairs);
    }
}
