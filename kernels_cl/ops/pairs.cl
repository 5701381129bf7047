// Each lane holds two 16-bit integers. Gives the sum of their products, which x86 has as one
// instruction that compilers do not find by themselves.

#ifdef __has_builtin
#if W == 16 && defined(__AVX512BW__) && __has_builtin(__builtin_ia32_pmaddwd512)
#define PAIR_INSTRUCTION __builtin_ia32_pmaddwd512
#elif W == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddwd256)
#define PAIR_INSTRUCTION __builtin_ia32_pmaddwd256
#elif W == 4 && defined(__SSE2__) && defined(FAMILY_CPU) && __has_builtin(__builtin_ia32_pmaddwd128)
#define PAIR_INSTRUCTION __builtin_ia32_pmaddwd128
#endif
#endif

INLINE intv pair_products(intv a, intv b) {
#ifdef PAIR_INSTRUCTION
    typedef short Halves __attribute__((vector_size(4 * W)));
    const Halves left = __builtin_astype(a, Halves), right = __builtin_astype(b, Halves);
    return __builtin_astype(PAIR_INSTRUCTION(left, right), intv);
#else
    return mad24(a << 16 >> 16, b << 16 >> 16, mul24(a >> 16, b >> 16));
#endif
}
