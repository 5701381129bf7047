// The steps of an RNN, GRU or LSTM layer, which have one, three and four GATES.
//
// A group takes one direction of up to ROWS sequences from `first_step` to `end_step`, and its
// work-items share the vectors of hidden units. `projected` holds the inputs' terms and biases, as
// [step][sequence][direction][vector][gate]. `states` is [direction][sequence][slot][vector]:
// steps read slots 0 and 1 in turn, slot 2 is an LSTM's cell, and a GRU that RESETS_FIRST keeps
// its reset state and its update gate in slots 2 and 3.

#define SLOTS 4
#ifdef FAMILY_GPU
#define SYNCHRONIZE() barrier(CLK_GLOBAL_MEM_FENCE)
#else
#define SYNCHRONIZE()
#endif

// Multiplies states by some gates' weights. `rows`, `first_gate` and `end_gate` are constants, and
// sequences past `count` repeat the last. `steps` holds the strides of a term and of a gate.
INLINE void OWN(multiply)(floatv results[ROWS][GATES], int rows, int first_gate, int end_gate,
                          __global const floatv *state, int state_step, int count,
                          __global const floatv *weights, int2 steps, int hidden) {
    __global const float *terms[ROWS];
    floatv sums[ROWS][GATES];
    UNROLL for (int i = 0; i < ROWS; i++) {
        terms[i] = (__global const float *)(state + min(i, count - 1) * state_step);
        UNROLL for (int gate = 0; gate < GATES; gate++) sums[i][gate] = 0;
    }
    _Pragma("unroll 4") for (long k = 0; k < hidden; k++, weights += steps.x)
        UNROLL for (int gate = 0; gate < GATES; gate++)
            UNROLL for (int i = 0; i < ROWS; i++)
                if (i < rows && gate >= first_gate && gate < end_gate)
                    sums[i][gate] =
                        MULADD(FLOATS(terms[i][k]), weights[gate * steps.y], sums[i][gate]);
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int gate = 0; gate < GATES; gate++) results[i][gate] = sums[i][gate];
}

#define MULTIPLY_ROWS(rows, first_gate, end_gate, slot)                                         \
    OWN(multiply)(sums, rows, first_gate, end_gate, states + (slot) * vectors, SLOTS * vectors, \
                  count, weights + v * weight_steps.s1, weight_steps.s23, hidden)
#define MULTIPLY(first_gate, end_gate, slot)                                   \
    floatv sums[ROWS][GATES];                                                  \
    if (ROWS == 1 || count == 1) MULTIPLY_ROWS(1, first_gate, end_gate, slot); \
    else MULTIPLY_ROWS(ROWS, first_gate, end_gate, slot)

#define FOR_EACH_VECTOR_OF_UNITS NO_UNROLL for (int v = get_local_id(0); v < vectors; v += GROUP)
#define FOR_EACH_SEQUENCE NO_UNROLL for (int i = 0; i < count; i++)
#define STATE(slot) states[(i * SLOTS + (slot)) * vectors + v]
#define GIVEN(gate)                                                                                \
    projected[(((time * batch + first + i) * directions + direction) * vectors + v) * GATES + gate]
#define SUM(gate) (sums[i][gate] + GIVEN(gate))
#define LENGTH (has_lengths ? lengths[lengths_offset + first + i] : steps)

// `weight_steps` holds the strides of a direction, a vector, a term and a gate, and `y_steps` those
// of a step, a direction and a sequence. `memory_bias` is for a GRU's last gate.
__kernel GROUP_OF(GROUP) void KERNEL(
    __global const floatv *projected, __global const floatv *weights, int8 weight_steps,
    __global const floatv *memory_bias, __global floatv *states, __global float *y, int y_offset,
    int8 y_steps, __global const int *lengths, int lengths_offset, int has_lengths,
    __global int *flag, int flag_offset, int steps, int batch, int hidden, int directions,
    int first_is_backward, int rows_each, int first_step, int end_step)
{
    const int vectors = (hidden + W - 1) / W, direction = get_group_id(0) % directions;
    const int first = get_group_id(0) / directions * rows_each;
    const int count = min(rows_each, batch - first);
    weights += direction * weight_steps.s0;
    states += (direction * batch + first) * SLOTS * vectors;
    y += y_offset + direction * y_steps.s1 + first * y_steps.s2;

    FOR_EACH_SEQUENCE {
        if (LENGTH < 0 || LENGTH > steps) atomic_or(flag + flag_offset, 1);
        // A sequence of no steps has no last state.
        if (LENGTH == 0) FOR_EACH_VECTOR_OF_UNITS STATE(0) = STATE(2) = 0;
    }
    NO_UNROLL for (int step = first_step; step < end_step; step++) {
        const int time = direction || first_is_backward ? steps - 1 - step : step, slot = step % 2;
        SYNCHRONIZE();
#if RESETS_FIRST
        FOR_EACH_VECTOR_OF_UNITS {
            MULTIPLY(0, 2, slot);
            FOR_EACH_SEQUENCE {
                STATE(2) = sigmoid_float(SUM(1)) * STATE(slot);
                STATE(3) = sigmoid_float(SUM(0));
            }
        }
        SYNCHRONIZE();
#endif
        FOR_EACH_VECTOR_OF_UNITS {
            MULTIPLY(RESETS_FIRST ? 2 : 0, GATES, RESETS_FIRST ? 2 : slot);
            FOR_EACH_SEQUENCE {
                const bool is_running = time < LENGTH;
#if GATES == 1
                const floatv state = tanh_float(SUM(0));
#elif GATES == 3
                const floatv memory = sums[i][2] + memory_bias[direction * vectors + v];
                const floatv update = RESETS_FIRST ? STATE(3) : sigmoid_float(SUM(0));
                const floatv reset = RESETS_FIRST ? FLOATS(1) : sigmoid_float(SUM(1));
                const floatv state =
                    (1 - update) * tanh_float(GIVEN(2) + reset * memory) + update * STATE(slot);
#else
                const floatv cell =
                    sigmoid_float(SUM(2)) * STATE(2) + sigmoid_float(SUM(0)) * tanh_float(SUM(3));
                const floatv state = sigmoid_float(SUM(1)) * tanh_float(cell);
                if (is_running) STATE(2) = cell;
#endif
                STATE(1 - slot) = is_running ? state : STATE(slot);
                store_float(is_running ? state : FLOATS(0),
                            y + (time * y_steps.s0 + i * y_steps.s2 + v * W), 1,
                            min(W, hidden - v * W));
            }
        }
    }
}
