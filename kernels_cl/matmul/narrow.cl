// How panels hold narrow weights. A panel is a run of lines, with an element for each column.
//
// With 16-bit floats, each term has a line. With levels of BITS bits, a line has 32-bit words, and
// each word holds WORD_TERMS terms of its column, the first in the lowest bits. The terms come in
// blocks, each after a head: a line of scales and, if HAS_ZEROS, a line of zero points. Otherwise
// one zero point serves them all. Where those fit 16-bit floats exactly, HEAD_BLOCKS is 2 and a head
// serves two blocks, the first from the low half of each word.

#define WORD_TERMS (32 / BITS)
#define HEAD_LINES (1 + HAS_ZEROS)
#define STARTS_HEAD(block) ((block) % HEAD_BLOCKS == 0)
// The line of a block's head, and that of one of its terms, which count from the panel's first.
#define HEAD_LINE(block, terms) \
    ((long)((block) / HEAD_BLOCKS) * (HEAD_LINES + HEAD_BLOCKS * ((terms) / WORD_TERMS)))
#define TERM_LINE(block, term) (((block) / HEAD_BLOCKS + 1) * HEAD_LINES + (term) / WORD_TERMS)

// `head` points to a vector in a head's first line, and lines are `pitch` vectors apart.
#define BLOCK_SCALES(head, block)                       \
    (HEAD_BLOCKS == 1 ? REINTERPRET(float, *(head))     \
                      : HEAD_FROM_BITS(CONVERT(ushort, *(head) >> (uint)(block) % 2 * 16)))
#define BLOCK_ZEROS(head, block, pitch, zero) \
    (HAS_ZEROS ? BLOCK_SCALES((head) + (pitch), block) : FLOATS(zero))

// A level at the top of the mantissa of 2^bits adds itself to that number, so it needs no
// conversion. The zero point is raised to match.
#define RAISED(zeros) ((zeros) + (float)(1 << BITS))

INLINE floatv centred_level(uintv words, int field, int bits, floatv raised_zeros) {
    const int shift = 23 - bits - field * bits;
    const uintv moved = shift >= 0 ? words << shift : words >> -shift;
    const uint mantissa = ((1u << bits) - 1) << (23 - bits), exponent = (127u + bits) << 23;
    return REINTERPRET(float, moved & mantissa | exponent) - raised_zeros;
}

INLINE floatv from_bfloat_bits(ushortv bits) {
    return REINTERPRET(float, CONVERT(uint, bits) << 16);
}
