// What usually follows a convolution: a scale and shift for each channel, a residual, and a clamp.
// Arguments steer it, so that most of a network's layers share one kernel.

// The scales and the shifts are each followed by a panel of padding. No residual has a step of -1.
#define FINISH_PARAMETERS                                                                  \
    __global const X_TYPE *scales, int shift_offset, __global const X_TYPE *residual,      \
        int residual_offset, int residual_step, X_TYPE lowest, X_TYPE highest

#define RESIDUAL_AT(row, column) (residual + (residual_offset + (row) * residual_step + (column)))

#define SCALED(value, column) \
    MULADD(value, VLOAD(scales + (column)), VLOAD(scales + shift_offset + (column)))
#define CLAMP(value) \
    (value = X_AT_LEAST(value, (X_VECTOR)lowest), value = X_AT_MOST(value, (X_VECTOR)highest))

// Updates `count` lanes of the variable `value`.
#define FINISH(value, row, column, count)                                            \
    do {                                                                             \
        value = SCALED(value, column);                                               \
        if (residual_step >= 0) value += X_LOAD(RESIDUAL_AT(row, column), 1, count); \
        CLAMP(value);                                                                \
    } while (0)
