// How panels hold narrow weights. A panel is a run of lines, with an element for each column.
//
// With 16-bit floats, each term has a line. With levels of BITS bits, a line has 32-bit words, and
// each word holds WORD_TERMS terms of its column, the first in the lowest bits. The terms come in
// blocks, which start with a line of scales and, if HAS_ZEROS, a line of zero points. Otherwise
// one zero point serves them all.

#define WORD_TERMS (32 / BITS)
#define HEAD_LINES (1 + HAS_ZEROS)
#define BLOCK_LINES(block) (HEAD_LINES + (block) / WORD_TERMS)

// `head` points to a vector in a block's first line, and lines are `pitch` vectors apart.
#define BLOCK_SCALES(head) REINTERPRET(float, *(head))
#define BLOCK_ZEROS(head, pitch, zero) (HAS_ZEROS ? REINTERPRET(float, (head)[pitch]) : FLOATS(zero))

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
