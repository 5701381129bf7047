// Depthwise convolution of one or two axes on a CPU.
//
// An item is a patch of the result, VECTORS vectors of channels deep. Its input is first copied,
// with the padding, to STAGED pixels of private memory, so that the taps need no tests. Weights are
// packed as [panel][tap][VECTORS * W].
#include "conv/window.cl"
#include "conv/finish.cl"

#define PANEL (VECTORS * W)

#if IS_FIRST_OF_KIND
// Copies `size` pixels from `corner` on. `count` channels of each pixel exist.
OUT_OF_LINE void SHARED(stage)(X_VECTOR (*staged)[VECTORS], __global const X_TYPE *image,
                               const Window *window, int2 corner, int2 size, int count) {
    const int begin = clamp(-corner.x, 0, size.x);
    const int end = clamp(window->input.x - corner.x, begin, size.x);
    const long step = window->input_step.x;
    NO_UNROLL for (int y = corner.y; y < corner.y + size.y; y++, staged += size.x) {
        long x = 0;
        if (IS_WITHIN(y, window->input.y)) {
            NO_UNROLL for (; x < begin; x++)
                UNROLL for (int j = 0; j < VECTORS; j++) staged[x][j] = 0;
            __global const X_TYPE *line = image + (y * window->input_step.y + corner.x * step);
            if (count == PANEL)
                NO_UNROLL for (; x < end; x++)
                    UNROLL for (int j = 0; j < VECTORS; j++)
                        staged[x][j] = VLOAD(line + x * step + j * W);
            NO_UNROLL for (; x < end; x++)
                UNROLL for (int j = 0; j < VECTORS; j++)
                    staged[x][j] = j * W < count
                        ? X_LOAD(line + x * step + j * W, 1, min(W, count - j * W)) : (X_VECTOR)(0);
        }
        NO_UNROLL for (; x < size.x; x++)
            UNROLL for (int j = 0; j < VECTORS; j++) staged[x][j] = 0;
    }
}

// Sums the windows of `width` pixels of a line, ROWS at a time. Staged lines are `pitch` apart.
OUT_OF_LINE void SHARED(sum)(X_VECTOR (*line)[VECTORS], int width, X_VECTOR (*staged)[VECTORS],
                             long pitch, const Window *window, __global const X_VECTOR *weights) {
    const long stride = window->stride.x, across = window->dilation.x;
    const long down = window->dilation.y * pitch;
    const int2 taps = window->taps.xy;
    NO_UNROLL for (int first = 0; first < width; first += ROWS, staged += ROWS * stride) {
        X_VECTOR sums[ROWS][VECTORS];
        UNROLL for (int i = 0; i < ROWS; i++)
            UNROLL for (int j = 0; j < VECTORS; j++) sums[i][j] = 0;
        __global const X_VECTOR *weight = weights;
        NO_UNROLL for (int y = 0; y < taps.y; y++) {
            X_VECTOR (*source)[VECTORS] = staged + y * down;
            NO_UNROLL for (int x = 0; x < taps.x; x++, source += across, weight += VECTORS)
                UNROLL for (int j = 0; j < VECTORS; j++)
                    UNROLL for (int i = 0; i < ROWS; i++)
                        sums[i][j] = MULADD(source[i * stride][j], weight[j], sums[i][j]);
        }
        UNROLL for (int i = 0; i < ROWS; i++)
            UNROLL for (int j = 0; j < VECTORS; j++) line[first + i][j] = sums[i][j];
    }
}
#endif

// `patches` holds a patch's width and height, then how many there are across, down and deep, how
// many of those deep make one item, and the number of items. The width is a multiple of ROWS.
__kernel GROUP_OF(1) void KERNEL(
    __global const X_TYPE *x, int x_offset, __global const X_VECTOR *weights, WINDOW_PARAMETERS,
    int first_row, int channels, int8 patches, FINISH_PARAMETERS CHAIN_PARAMETERS)
{
    const Window window = WINDOW_ARGUMENTS;
    const int runs = (patches.s4 + patches.s5 - 1) / patches.s5;
    X_VECTOR staged[STAGED][VECTORS], line[WIDEST][VECTORS];
    CHAIN_BEGIN(0);
    FOR_EACH_ITEM(item, patches.s6) {
        const int4 at = window_unravel(item, (int4)(runs, patches.s2, patches.s3, 0));
        const int2 first = at.yz * patches.s01, size = min(patches.s01, window.output.xy - first);
        const int2 whole_tiles = (int2)((size.x + ROWS - 1) / ROWS * ROWS, size.y);
        const int2 covered =
            (whole_tiles - 1) * window.stride.xy + (window.taps.xy - 1) * window.dilation.xy + 1;
        const int end_panel = min((at.x + 1) * patches.s5, patches.s4);
        NO_UNROLL for (int panel = at.x * patches.s5; panel < end_panel; panel++) {
            const int channel = panel * PANEL, count = min(PANEL, channels - channel);
            SHARED(stage)(staged, x + (x_offset + at.w * window.input_step.w + channel), &window,
                          first * window.stride.xy - window.pad.xy, covered, count);
            NO_UNROLL for (int y = 0; y < size.y; y++) {
                SHARED(sum)(line, size.x, staged + y * window.stride.y * covered.x, covered.x,
                            &window, weights + panel * window.taps.w * VECTORS);
                const int4 position = (int4)(first.x, first.y + y, 0, at.w);
                const int start = first_row + window_offset(position, window.row_step);
                NO_UNROLL for (int j = 0; j * W < count; j++) {
                    const int column = channel + j * W, lanes = min(W, count - j * W);
                    NO_UNROLL for (int i = 0; i < size.x; i++) {
                        const int row = start + i * window.row_step.x;
                        X_VECTOR value = line[i][j];
                        FINISH(value, row, column, lanes);
                        CHAIN_STORE(value, row, column, lanes);
                    }
                }
            }
        }
    }
}
