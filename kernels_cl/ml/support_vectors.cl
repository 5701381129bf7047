// Weighs the likeness of rows to support vectors. These lie along the lanes, in panels of VECTORS
// vectors, and a span is a run of panels of one class. An item takes ROWS rows through one span,
// and gives its sum against each other class, as sums[span][other][row].

INLINE floatv OWN(likeness)(floatv sum, float gamma, float constant_term, float degree) {
#if defined(KIND_RBF)
    return gamma < 0 ? exp_float(-gamma * sum) : decay_float(-gamma * sum);
#elif defined(KIND_SIGMOID)
    return tanh_float(gamma * sum + constant_term);
#elif defined(KIND_POLY) && WHOLE_DEGREE
    floatv power = FLOATS(1);
    for (int i = 0; i < WHOLE_DEGREE; i++) power *= gamma * sum + constant_term;
    return power;
#elif defined(KIND_POLY)
    return pow(gamma * sum + constant_term, FLOATS(degree));
#else
    return sum;
#endif
}

__kernel GROUP_OF(GROUP) void KERNEL(
    __global const float *x, int x_offset, int features, int rows,
    __global const float *panels, __global const float *weights, int others,
    __global const int *span_starts, int spans, float gamma, float constant_term, float degree,
    __global float *sums)
{
    const int tiles = (rows + ROWS - 1) / ROWS;
    FOR_EACH_ITEM(item, tiles * spans) {
        const int span = item / tiles, first = (item - span * tiles) * ROWS;
        __global const float *samples[ROWS];
        UNROLL for (int i = 0; i < ROWS; i++)
            samples[i] = x + x_offset + min(first + i, rows - 1) * features;

        NO_UNROLL for (int panel = span_starts[span]; panel < span_starts[span + 1]; panel++) {
            floatv tile[ROWS][VECTORS];
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++) tile[i][j] = FLOATS(0);
            __global const float *column = panels + panel * features * (VECTORS * W);
            NO_UNROLL for (long feature = 0; feature < features; feature++) {
                UNROLL for (int i = 0; i < ROWS; i++) {
                    const floatv value = FLOATS(samples[i][feature]);
                    UNROLL for (int j = 0; j < VECTORS; j++) {
                        const floatv support = WHOLE_LOAD(float, (column + j * W));
#ifdef KIND_RBF
                        // A product would be quicker, but loses all precision far from the origin.
                        const floatv gap = value - support;
                        tile[i][j] = MULADD(gap, gap, tile[i][j]);
#else
                        tile[i][j] = MULADD(value, support, tile[i][j]);
#endif
                    }
                }
                column += VECTORS * W;
            }
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < VECTORS; j++)
                    tile[i][j] = OWN(likeness)(tile[i][j], gamma, constant_term, degree);

            const bool is_first = panel == span_starts[span];
            NO_UNROLL for (int other = 0; other < others; other++) {
                __global const float *weight = weights + (panel * others + other) * (VECTORS * W);
                __global float *sum = sums + (span * others + other) * rows + first;
                UNROLL for (int i = 0; i < ROWS; i++) {
                    floatv terms = FLOATS(0);
                    UNROLL for (int j = 0; j < VECTORS; j++)
                        terms = MULADD(tile[i][j], WHOLE_LOAD(float, (weight + j * W)), terms);
                    if (first + i < rows) sum[i] = (is_first ? 0 : sum[i]) + sum_float(terms);
                }
            }
        }
    }
}
