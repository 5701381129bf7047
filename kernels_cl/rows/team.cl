// A team of TEAM work-items shares each row: one work-item on a CPU, a work-group on a GPU.
// These macros expect `x`, `layout`, `shape`, `lines_each` and X_* from the kernel.

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

#ifdef FAMILY_CPU
#define DECLARE_TEAM(type)
#define ACROSS_TEAM(op, value)
#define FOR_EACH_LINE(line)                                               \
    for (int line = get_group_id(0) * lines_each,                         \
             end = line + min(lines_each, OUTER_COUNT(shape) - line);     \
         line < end; line++)
#else
#define DECLARE_TEAM(type) __local type partial[TEAM]
// Replaces `value` in every member with `op` over all members' values.
#define ACROSS_TEAM(op, value)                                                        \
    partial[get_local_id(0)] = value;                                                 \
    barrier(CLK_LOCAL_MEM_FENCE);                                                     \
    for (int gap = TEAM / 2; gap > 0; gap /= 2) {                                     \
        const int member = get_local_id(0);                                           \
        if (member < gap) partial[member] = op(partial[member], partial[member + gap]); \
        barrier(CLK_LOCAL_MEM_FENCE);                                                 \
    }                                                                                 \
    value = partial[0];                                                               \
    barrier(CLK_LOCAL_MEM_FENCE)
#define FOR_EACH_LINE(line) const int line = get_group_id(0);
#endif

// Runs `statement` with `value`, `col` and `count` for each of this member's vectors in `row`.
// Whole contiguous vectors get a loop of their own, whose sums can stay in registers.
#define FOR_EACH_VECTOR(row, statement)                                                          \
    do {                                                                                         \
        int col = get_local_id(0) * W;                                                           \
        const int whole = COL_STRIDE(layout) == 1 ? COL_COUNT(shape) - W : -1;                   \
        NO_UNROLL for (; col <= whole; col += TEAM * W) {                                        \
            const int count = W;                                                                 \
            const X_VECTOR value = X_LOAD(row + col, 1, W);                                      \
            statement;                                                                           \
        }                                                                                        \
        NO_UNROLL for (; col < COL_COUNT(shape); col += TEAM * W) {                              \
            const int count = min(W, COL_COUNT(shape) - col), stride = COL_STRIDE(layout);       \
            const X_VECTOR value = X_LOAD(row + col * stride, stride, count);                    \
            statement;                                                                           \
        }                                                                                        \
    } while (0)

// Declares `total` as the sum of `term`, an expression in `value`, over the row. Two levels of
// sums keep a long row accurate.
#define SUM_ROW(total, row, term)                                                                \
    X_TYPE total;                                                                                \
    {                                                                                            \
        X_VECTOR earlier = (X_VECTOR)(0), recent = (X_VECTOR)(0);                                \
        FOR_EACH_VECTOR(row,                                                                     \
            X_VECTOR added = term;                                                               \
            if (count < W) added = CONVERT(X_TYPE, LANES - count) < 0 ? added : (X_VECTOR)(0);   \
            recent += added;                                                                     \
            if ((uint)col / (TEAM * W) % 512 == 511) { earlier += recent; recent = 0; });        \
        total = FOLD(PLUS, earlier + recent);                                                    \
    }                                                                                            \
    ACROSS_TEAM(PLUS, total)
