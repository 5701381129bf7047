// A matrix product on a GPU, which matmul/gpu.cl and conv/direct_gpu.cl each complete.
//
// A group computes one block of the result. It has SLICES teams of DOWN x ACROSS work-items, and
// each work-item keeps ROWS x VECTORS vectors in registers. The group stages SLICES * STEP terms
// in local memory at a time, and each team sums STEP of them, so that a small block still occupies
// a compute unit. With two BUFFERS, a stage is written while the last may still be read.
// The right operand is packed in panels of PANEL columns, whatever the block.
//
// The file before this one defines:
//   PRODUCT_PARAMETERS
//   BEGIN_OPERANDS(outer, row)  declares `panels`, and what LEFT_TERMS needs
//   LEFT_TERMS(first)           four terms of that row, with zeros past `depth`
//   BEGIN_RESULTS(outer), STORE_RESULT(value, row, col, count)
// Unless the panels hold plain vectors, it also defines BEGIN_RIGHT and RIGHT_TERM.

#ifndef BEGIN_RIGHT
#define BEGIN_RIGHT(vector)          \
    __global const X_VECTOR *right = \
        panels + ((long)(vector / PANEL_VECTORS) * depth * PANEL_VECTORS + vector % PANEL_VECTORS)
#define RIGHT_TERM(term) right[(long)(term) * PANEL_VECTORS]
#endif

#define TEAM (DOWN * ACROSS)
#define THREADS (SLICES * TEAM)
#define STAGE (SLICES * STEP)
#define BLOCK_ROWS (DOWN * ROWS)
#define BLOCK_VECTORS (ACROSS * VECTORS)
#define PANEL_VECTORS (PANEL / 4)

// The left operand is staged transposed. The spare vector spreads its stores over the banks.
#define LEFT_PITCH (BLOCK_ROWS / 4 + 1)
#define LEFT_SIZE (STAGE * LEFT_PITCH)
#define STAGE_SIZE (LEFT_SIZE + STAGE * BLOCK_VECTORS)
#define LOCAL_SIZE (BUFFERS * STAGE_SIZE > 4 * THREADS ? BUFFERS * STAGE_SIZE : 4 * THREADS)
// Each work-item fetches from one row on the left and one column of vectors on the right.
#define LEFT_STRIDE (4 * THREADS / BLOCK_ROWS)
#define LEFT_LOADS (STAGE / LEFT_STRIDE)
#define RIGHT_STRIDE (THREADS / BLOCK_VECTORS)
#define RIGHT_LOADS (STAGE / RIGHT_STRIDE)
#define NEIGHBOURS (THREADS > BLOCK_ROWS ? 2 : 1)

// In this order, each four work-items share their loads from local memory in pairs.
#define DOWN_OF(member) ((member) / (2 * ACROSS) * 2 + (member) % 2)
#define ACROSS_OF(member) ((member) / 2 % ACROSS)

#define FETCH(first)                                                         \
    UNROLL for (int n = 0; n < LEFT_LOADS; n++)                              \
        next_left[n] = LEFT_TERMS(first + left_term + n * LEFT_STRIDE);      \
    UNROLL for (int n = 0; n < RIGHT_LOADS; n++) {                           \
        const int term = first + right_term + n * RIGHT_STRIDE;              \
        next_right[n] = 0;                                                   \
        if (term < depth) next_right[n] = RIGHT_TERM(term);                  \
    }

__kernel GROUP_OF(THREADS) void KERNEL(
    PRODUCT_PARAMETERS, int depth, int8 product_shape, int8 tiling CHAIN_PARAMETERS)
{
    __local X_VECTOR shared[LOCAL_SIZE];

    const uint me = get_local_id(0), slice = me / TEAM, member = me % TEAM;
    const Block block = block_at(get_group_id(0), tiling, product_shape);
    const int left_row = me / NEIGHBOURS % BLOCK_ROWS;
    const int left_term = (me / (NEIGHBOURS * BLOCK_ROWS) * NEIGHBOURS + me % NEIGHBOURS) * 4;
    const int right_term = me / BLOCK_VECTORS;
    // Past the edges, work-items repeat the last row and column.
    BEGIN_OPERANDS(block.outer, min(block.first_row + left_row, block.end_row - 1));
    const uint vector =
        min(block.first_col / 4 + (int)(me % BLOCK_VECTORS), (block.end_col - 1) / 4);
    BEGIN_RIGHT(vector);

    X_VECTOR sums[ROWS][VECTORS], next_left[LEFT_LOADS], next_right[RIGHT_LOADS];
    UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;

    FETCH(0);
    NO_UNROLL for (int first = 0; first < depth; first += STAGE) {
        __local X_VECTOR *stage = shared + (uint)first / STAGE % BUFFERS * STAGE_SIZE;
        UNROLL for (int n = 0; n < LEFT_LOADS; n++) {
            __local X_TYPE *column =
                (__local X_TYPE *)(stage + (left_term + n * LEFT_STRIDE) * LEFT_PITCH) + left_row;
            column[0] = next_left[n].x;
            column[4 * LEFT_PITCH] = next_left[n].y;
            column[8 * LEFT_PITCH] = next_left[n].z;
            column[12 * LEFT_PITCH] = next_left[n].w;
        }
        UNROLL for (int n = 0; n < RIGHT_LOADS; n++)
            stage[LEFT_SIZE + n * THREADS + me] = next_right[n];
        barrier(CLK_LOCAL_MEM_FENCE);

        // The next stage arrives while this one is summed.
        FETCH(first + STAGE);
        __local const X_VECTOR *lefts = stage + slice * STEP * LEFT_PITCH + DOWN_OF(member);
        __local const X_VECTOR *rights =
            stage + LEFT_SIZE + slice * STEP * BLOCK_VECTORS + ACROSS_OF(member);
        UNROLL for (int k = 0; k < STEP; k++)
            UNROLL for (int i = 0; i < ROWS; i += 4) {
                const X_VECTOR factors = lefts[k * LEFT_PITCH + i / 4 * DOWN];
                UNROLL for (int j = 0; j < VECTORS; j++) {
                    const X_VECTOR weights = rights[k * BLOCK_VECTORS + j * ACROSS];
                    sums[i][j] = X_MULADD(factors.xxxx, weights, sums[i][j]);
                    sums[i + 1][j] = X_MULADD(factors.yyyy, weights, sums[i + 1][j]);
                    sums[i + 2][j] = X_MULADD(factors.zzzz, weights, sums[i + 2][j]);
                    sums[i + 3][j] = X_MULADD(factors.wwww, weights, sums[i + 3][j]);
                }
            }
#if BUFFERS == 1
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

    // The sums pass through local memory four rows at a time. That adds up the slices, and lets
    // the chain's code appear once without moving the sums out of registers.
    BEGIN_RESULTS(block.outer);
    NO_UNROLL for (int part = 0; part < ROWS / 4 * VECTORS; part++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int each = 0; each < ROWS / 4 * VECTORS; each++)
            UNROLL for (int i = 0; i < 4; i++)
                if (each == part)
                    shared[i * THREADS + me] = sums[each / VECTORS * 4 + i][each % VECTORS];
        barrier(CLK_LOCAL_MEM_FENCE);
        const int top = block.first_row + (part / VECTORS * DOWN + DOWN_OF(member)) * 4;
        const int col = block.first_col + (part % VECTORS * ACROSS + ACROSS_OF(member)) * 4;
        const int rows = col < block.end_col ? min(4, block.end_row - top) : 0;
        NO_UNROLL for (int i = slice; i < rows; i += SLICES) {
            X_VECTOR total = shared[i * THREADS + member];
            UNROLL for (int other = 1; other < SLICES; other++)
                total += shared[i * THREADS + other * TEAM + member];
            STORE_RESULT(total, top + i, col, min(4, block.end_col - col));
        }
    }
}
