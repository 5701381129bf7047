// Vector functions. Drivers' own exp, erf and tanh are several times slower on CPUs.
// The polynomials are minimax fits, within 4e-7 relative error in float arithmetic.

#define FLOATS(value) ((floatv)(value))

// These keep a NaN in `x`, which fmin, fmax and clamp drop.
#define AT_LEAST(x, low) ((x) < (low) ? (low) : (x))
#define AT_MOST(x, high) ((x) > (high) ? (high) : (x))

// The same for floats. x86 has an instruction for each, which its compilers do not find.
#if defined(FAMILY_CPU) && defined(__clang__) && W == 16 && defined(__AVX512F__)
#define at_least_float(x, low) REINTERPRET(float, __builtin_ia32_maxps512(low, x, 4))
#define at_most_float(x, high) REINTERPRET(float, __builtin_ia32_minps512(high, x, 4))
#elif defined(FAMILY_CPU) && defined(__clang__) && W == 8 && defined(__AVX__)
#define at_least_float(x, low) REINTERPRET(float, __builtin_ia32_maxps256(low, x))
#define at_most_float(x, high) REINTERPRET(float, __builtin_ia32_minps256(high, x))
#else
#define at_least_float AT_LEAST
#define at_most_float AT_MOST
#endif

// Added to a small number, this leaves the nearest integer, biased as an exponent, in the low bits.
#define ROUNDER (12582912.0f + 127.0f)

// The nearest integer, ties to even, where |x| < 2^22. Larger numbers may be off by a few.
INLINE floatv nearest_small(floatv x) {
    const floatv shifted = x + 12582912.0f;
    return shifted - 12582912.0f;
}

// Each lane's entry in an aligned table of 256.
INLINE ucharv looked_up(__global const uchar *table, ucharv places) {
#if W == 16 && defined(__AVX512F__) && __clang_major__ >= 7
    typedef int Words __attribute__((vector_size(64)));
    __global const Words *words = (__global const Words *)table;
    const intv at = CONVERT(int, places);
    const Words word = __builtin_astype(at >> 2, Words);
    const intv low = as_int16(__builtin_ia32_vpermi2vard512(words[0], word, words[1]));
    const intv high = as_int16(__builtin_ia32_vpermi2vard512(words[2], word, words[3]));
    return CONVERT(uchar, (at < 128 ? low : high) >> (at & 3) * 8);
#else
    const union { ucharv whole; uchar lane[W]; } at = {places};
#define ENTRY(n) table[at.lane[n]]
    return (ucharv)(EACH_LANE(ENTRY));
#undef ENTRY
#endif
}

// exp(x) for |x| <= ln(2) / 2.
INLINE floatv exp_near_zero(floatv x) {
    floatv sum = MULADD(x, FLOATS(0.00138146167f), FLOATS(0.00836871502f));
    sum = MULADD(sum, x, FLOATS(0.0416683877f));
    sum = MULADD(sum, x, FLOATS(0.166665206f));
    sum = MULADD(sum, x, FLOATS(0.499999934f));
    sum = MULADD(sum, x, FLOATS(1.0f));
    return MULADD(sum, x, FLOATS(1.0f));
}

INLINE floatv power_of_two(intv power) { return REINTERPRET(float, (power + 127) << 23); }

// exp(x) over the power of two that `shifted` holds, which is x / ln(2) + ROUNDER.
INLINE floatv exp_fraction(floatv x, floatv shifted) {
    const floatv whole = shifted - ROUNDER;
    // ln(2) in two parts, the first with few enough bits that its multiples are exact.
    x = MULADD(whole, FLOATS(-0.693145752f), x);
    return exp_near_zero(MULADD(whole, FLOATS(-1.42860677e-6f), x));
}

INLINE floatv exp_float(floatv x) {
    x = at_least_float(x, FLOATS(-150.0f));
    x = at_most_float(x, FLOATS(90.0f));
    const floatv shifted = MULADD(x, FLOATS(M_LOG2E_F), FLOATS(ROUNDER));
    // Two steps reach both the subnormal numbers and infinity.
    const intv power = REINTERPRET(int, shifted) - as_int(ROUNDER), first = power >> 1;
    return exp_fraction(x, shifted) * power_of_two(first) * power_of_two(power - first);
}

// A quicker exp(x) for x <= 0. It is zero where tiny, because subnormals slow many CPUs down.
INLINE floatv decay_float(floatv x) {
    const floatv shifted = MULADD(x, FLOATS(M_LOG2E_F), FLOATS(ROUNDER));
    const floatv factor = exp_near_zero(MULADD(shifted - ROUNDER, FLOATS(-M_LN2_F), x));
    const floatv power = REINTERPRET(float, REINTERPRET(int, shifted) << 23);
    return x < FLOATS(-87.0f) ? FLOATS(0.0f) : factor * power;
}

// The lower limit changes no result, and keeps slow subnormals out. At the upper one the power of
// two is infinite, and the result 0.
INLINE floatv sigmoid_float(floatv x) {
    x = at_least_float(-x, FLOATS(-80.0f));
    x = at_most_float(x, FLOATS(89.0f));
    const floatv shifted = MULADD(x, FLOATS(M_LOG2E_F), FLOATS(ROUNDER));
    const floatv power = REINTERPRET(float, REINTERPRET(int, shifted) << 23);
    return 1.0f / MULADD(exp_fraction(x, shifted), power, FLOATS(1.0f));
}

INLINE floatv within(floatv x, float limit) {
    x = at_least_float(x, FLOATS(-limit));
    return at_most_float(x, FLOATS(limit));
}

INLINE floatv erf_float(floatv x) {
    // The fit passes 1 just before this limit, so the result saturates exactly.
    x = within(x, 4.2f);
    const floatv square = x * x;
    floatv above = MULADD(square, FLOATS(2.06646951e-06f), FLOATS(0.000285062997f));
    above = MULADD(above, square, FLOATS(0.00373837654f));
    above = MULADD(above, square, FLOATS(0.0526681766f));
    above = MULADD(above, square, FLOATS(0.189667523f));
    above = MULADD(above, square, FLOATS(1.12837911f));
    floatv below = MULADD(square, FLOATS(3.82700237e-05f), FLOATS(0.00115738378f));
    below = MULADD(below, square, FLOATS(0.0149143385f));
    below = MULADD(below, square, FLOATS(0.113819249f));
    below = MULADD(below, square, FLOATS(0.501421273f));
    below = MULADD(below, square, FLOATS(1.0f));
    return within(x * above / below, 1.0f);
}

INLINE floatv tanh_float(floatv x) {
    const floatv near = within(x, 9.0f);
    const floatv square = near * near;
    floatv above = MULADD(square, FLOATS(1.33546916e-08f), FLOATS(2.06091063e-05f));
    above = MULADD(above, square, FLOATS(0.0034955896f));
    above = MULADD(above, square, FLOATS(0.133810267f));
    above = MULADD(above, square, FLOATS(1.0f));
    floatv below = MULADD(square, FLOATS(7.77657135e-07f), FLOATS(0.000328563736f));
    below = MULADD(below, square, FLOATS(0.0258769877f));
    below = MULADD(below, square, FLOATS(0.467143416f));
    below = MULADD(below, square, FLOATS(1.0f));
    return within(square >= FLOATS(81.0f) ? near : near * above / below, 1.0f);
}

#define FOLD_4(op, v) op(op((v).s0, (v).s2), op((v).s1, (v).s3))
#define FOLD_8(op, v) FOLD_4(op, op((v).lo, (v).hi))
#define FOLD_16(op, v) FOLD_8(op, op((v).lo, (v).hi))
#define FOLD(op, v) CAT(FOLD_, W)(op, v)
#define PLUS(a, b) ((a) + (b))

INLINE float sum_float(floatv v) { return FOLD(PLUS, v); }
INLINE floatv fmod_float(floatv a, floatv b) { return fmod(a, b); }
INLINE floatv pow_float(floatv a, floatv b) { return pow(a, b); }

#ifdef HAS_DOUBLE
// On AVX-512, PoCL 3.1's fmod of eight doubles never returns for some extreme operands, and its pow
// is wrong for subnormal ones.
#define DEFINE_BY_LANE(name, function)                                                     \
    OUT_OF_LINE doublev name(doublev a, doublev b) {                                       \
        union { doublev whole; double lane[W]; } x = {a}, y = {b};                         \
        NO_UNROLL for (int i = 0; i < W; i++) x.lane[i] = function(x.lane[i], y.lane[i]);  \
        return x.whole;                                                                    \
    }
DEFINE_BY_LANE(fmod_double, fmod)
DEFINE_BY_LANE(pow_double, pow)

INLINE doublev exp_double(doublev x) { return exp(x); }
INLINE doublev decay_double(doublev x) { return exp(x); }
INLINE doublev sigmoid_double(doublev x) { return 1.0 / (1.0 + exp(-x)); }
INLINE doublev erf_double(doublev x) { return erf(x); }
INLINE doublev tanh_double(doublev x) { return tanh(x); }
INLINE double sum_double(doublev v) { return FOLD(PLUS, v); }
#endif

// A negative exponent gives the reciprocal, rounded towards zero.
INLINE longv integer_power(longv base, longv exponent) {
    const longv zero = (longv)(0), one = (longv)(1);
    longv product = (exponent < zero && base != one && base != -one) ? zero : one;
    exponent = exponent < zero ? exponent & one : exponent;
    for (; any(exponent != zero); exponent >>= 1) {
        product = (exponent & one) != zero ? product * base : product;
        base *= base;
    }
    return product;
}
