// Depthwise convolution of bytes over one or two axes, with channels as the lanes.
//
// A lane holds TERMS pixels of a column, BITS apart, so one product covers that many lines of the
// window; BANDS such words cover them all. The window slides along a line in registers, and takes
// FRESH new columns for each pixel. Weights are packed as [TAPS][BANDS][channels].
//
// An item is a strip of a line, for a span of channels. The last span takes what is left over. On a
// CPU, a vector that would pass the last channel ends there instead.
#include "integers/finish.cl"
#include "ops/dot_products.cl"

#define EACH_BYTE (BITS == 8 ? 0x01010101 : 0x00010001)
#define EACH_BAND UNROLL for (int band = 0; band < BANDS; band++)
#define EACH_TERM UNROLL for (int term = 0; term < TERMS; term++)

INLINE intv OWN(word)(__global const uchar *const *lines, long offset, int count) {
    intv word = 0;
    EACH_TERM word |= CONVERT(int, load_uchar(lines[term] + offset, 1, count)) << term * BITS;
    return IS_SIGNED ? word ^ as_int(128u * EACH_BYTE) : word;
}

#define READ_COLUMN(tap)                                                                   \
    do {                                                                                   \
        const int at = left + (tap) * across.s2;                                           \
        if ((uint)at < (uint)across.s0) {                                                  \
            EACH_BAND window[tap][band] =                                                  \
                OWN(word)(lines[band], (long)at * across.s5 + column, count);              \
        } else {                                                                           \
            EACH_BAND window[tap][band] = padding;                                         \
        }                                                                                  \
    } while (0)

#define SLIDE(FINISH)                                                                          \
    NO_UNROLL for (int row = first_row; row < end_row; row++, left += across.s1) {             \
        UNROLL for (int tap = 0; tap < TAPS; tap++) {                                          \
            if (tap >= TAPS - FRESH) READ_COLUMN(tap);                                         \
        }                                                                                      \
        intv sum = channels.start;                                                             \
        UNROLL for (int tap = 0; tap < TAPS; tap++) EACH_BAND {                                \
            sum = PRODUCTS(window[tap][band], factors[tap][band], sum);                        \
            if (tap >= FRESH) window[tap - FRESH][band] = window[tap][band];                   \
        }                                                                                      \
        FINISH;                                                                                \
    }

// `across` and `down` describe an axis: its size, stride, dilation, padding, outputs and step.
// `parts` has the channels in a span, the spans, the pixels in a strip, the strips, and the items.
__kernel GROUP_OF(GROUP) void KERNEL(
    __global const uchar *x, int x_offset, int image_step, __global const int *weights,
    int weights_pitch, int8 across, int8 down, int8 parts, INTEGER_PARAMETERS CHAIN_PARAMETERS)
{
    const int all_channels = COL_COUNT(chain_shape);
    const intv padding = as_int((uint)X_ZERO * EACH_BYTE);
    CHAIN_BEGIN(0);
    FOR_EACH_ITEM(item, parts.s4) {
        const uint strips = (uint)item / parts.s1, span = item - strips * parts.s1;
        const uint line = strips / parts.s3, image = line / down.s4;
        const int first_x = (strips - line * parts.s3) * parts.s2;
        const int first_row = line * across.s4 + first_x;
        const int end_row = first_row + min(parts.s2, across.s4 - first_x);
        const int top = (int)(line - image * down.s4) * down.s1 - down.s3;

        // A line of padding reads the nearest real one, whose weights it drops.
        __global const uchar *lines[BANDS][TERMS];
        uint dropped[BANDS], any_dropped = 0;
        EACH_BAND {
            dropped[band] = 0;
            EACH_TERM {
                const int at = top + (band * TERMS + term) * down.s2;
                const int nearest = min(max(at, 0), down.s0 - 1);
                lines[band][term] = x + (x_offset + (int)image * image_step + nearest * down.s5);
                if (at != nearest) dropped[band] |= ((1u << BITS) - 1) << term * BITS;
            }
            any_dropped |= dropped[band];
        }

        const int end = span + 1 < parts.s1 ? (span + 1) * parts.s0 : all_channels;
        NO_UNROLL for (int first = span * parts.s0; first < end; first += W) {
            const int column = IS_WHOLE_VECTORS ? min(first, end - W) : first;
            const int count = IS_WHOLE_VECTORS ? W : min(W, end - first);
            Channels channels = CHANNELS_AT(column);
            intv factors[TAPS][BANDS], window[TAPS][BANDS];
            UNROLL for (int tap = 0; tap < TAPS; tap++) EACH_BAND
                factors[tap][band] = VLOAD(weights + ((tap * BANDS + band) * weights_pitch + column));
            if (any_dropped)
                UNROLL for (int tap = 0; tap < TAPS; tap++) EACH_BAND {
                    const intv lost = factors[tap][band] & as_int(dropped[band]);
                    channels.start = PRODUCTS(padding, lost, channels.start);
                    factors[tap][band] ^= lost;
                }
            int left = first_x * across.s1 - across.s3;
            UNROLL for (int tap = 0; tap < TAPS - FRESH; tap++) READ_COLUMN(tap);
            if (IS_PLAIN && IS_WHOLE_VECTORS) {
                SLIDE(REQUANTIZE(sum, channels, row, column, W, 0); PLAIN_STORE(sum, row, column))
            } else {
                SLIDE(FINISH_SUM(sum, channels, row, 0, column, count))
            }
        }
    }
}
