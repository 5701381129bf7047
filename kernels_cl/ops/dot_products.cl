// Exact integer dot products within 32-bit lanes, through the instructions that compilers do not
// find by themselves. Each adds its products to `sum`, and wraps only if that passes 32 bits.
//
//   pair_products        two signed 16-bit integers by two
//   quad_products        four unsigned bytes by four signed ones
//   small_quad_products  the same, where the signed ones are within -64..64
//
// HAS_QUAD_INSTRUCTION says that quad_products is quick. Without it, a kernel that uses its
// operands many times should split them once, with the *_pair functions, and multiply pairs.

#if defined(__has_builtin) && defined(FAMILY_CPU)
#if W == 16 && defined(__AVX512BW__) && __has_builtin(__builtin_ia32_pmaddubsw512)
#define X86(name) __builtin_ia32_##name##512
#elif W == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaddubsw256)
#define X86(name) __builtin_ia32_##name##256
#elif W == 4 && defined(__SSSE3__) && __has_builtin(__builtin_ia32_pmaddubsw128)
#define X86(name) __builtin_ia32_##name##128
#elif W == 4 && defined(__ARM_FEATURE_DOTPROD) && __has_builtin(__builtin_neon_vdotq_v)
#define ARM_DOT __builtin_neon_vdotq_v
#elif W == 4 && defined(__ARM_FEATURE_DOTPROD) && __has_builtin(__builtin_neon_vdotq_s32)
#define ARM_DOT __builtin_neon_vdotq_s32
#endif
#endif

// Assembly, because a driver that compiles for an older processor refuses the built-ins.
#if defined(X86) && defined(HAS_BYTE_DOT)
#define HAS_VNNI
#if W == 16
#define VNNI(name, sum, a, b) __asm__(#name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define VNNI(name, sum, a, b) __asm__("%{vex%} " #name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif
#endif
#if defined(__opencl_c_integer_dot_product_input_4x8bit_packed) && defined(FAMILY_GPU)
#define HAS_PACKED_DOT
#endif
#if defined(HAS_VNNI) || defined(ARM_DOT) || defined(HAS_PACKED_DOT)
#define HAS_QUAD_INSTRUCTION
#endif
#if defined(HAS_QUAD_INSTRUCTION) || defined(X86)
#define HAS_SMALL_QUAD_INSTRUCTION
#endif

#if defined(X86) || defined(ARM_DOT)
typedef char LaneBytes __attribute__((vector_size(4 * W)));
typedef signed char SignedLaneBytes __attribute__((vector_size(4 * W)));
typedef short LaneShorts __attribute__((vector_size(4 * W)));
#define AS(type, v) __builtin_astype(v, type)
#endif

// Bytes 0 and 2 of each lane, or bytes 1 and 3, as a pair.
INLINE intv even_pair(intv bytes) { return bytes & 0x00FF00FF; }
INLINE intv odd_pair(intv bytes) { return even_pair(bytes >> 8); }
#ifdef X86
INLINE intv signed_odd_pair(intv bytes) { return AS(intv, AS(LaneShorts, bytes) >> (short)8); }
INLINE intv signed_even_pair(intv bytes) { return signed_odd_pair(bytes << 8); }
#else
INLINE intv signed_even_pair(intv bytes) {
    return even_pair(bytes) | REINTERPRET(int, REINTERPRET(uint, bytes & 0x00800080) * 0x1FEu);
}
INLINE intv signed_odd_pair(intv bytes) { return signed_even_pair(bytes >> 8); }
#endif

INLINE intv pair_products(intv a, intv b, intv sum) {
#if defined(HAS_VNNI)
    VNNI(vpdpwssd, sum, a, b);
    return sum;
#elif defined(X86)
    return sum + AS(intv, X86(pmaddwd)(AS(LaneShorts, a), AS(LaneShorts, b)));
#else
    return sum + mad24(a << 16 >> 16, b << 16 >> 16, mul24(a >> 16, b >> 16));
#endif
}

INLINE intv quad_products(intv bytes, intv signed_bytes, intv sum) {
#if defined(HAS_VNNI)
    VNNI(vpdpbusd, sum, bytes, signed_bytes);
    return sum;
#elif defined(ARM_DOT)
    // Both its operands are signed, so the bytes lose 128, which the second product puts back.
#define SIGNED_DOT(c, a, b)                                                                   \
    AS(intv, ARM_DOT(AS(SignedLaneBytes, c), AS(SignedLaneBytes, a), AS(SignedLaneBytes, b), \
                     34))  // the compiler's code for four 32-bit lanes
    const intv tops = (intv)(as_int(0x80808080u));
    return SIGNED_DOT(sum, bytes ^ tops, signed_bytes) - SIGNED_DOT((intv)(0), tops, signed_bytes);
#elif defined(HAS_PACKED_DOT)
#define PACKED_DOT(n) dot_4x8packed_us_int(as_uint(bytes.s##n), as_uint(signed_bytes.s##n))
    return sum + (intv)(EACH_LANE_4(PACKED_DOT));
#elif defined(X86)
    sum = pair_products(even_pair(bytes), signed_even_pair(signed_bytes), sum);
    return pair_products(odd_pair(bytes), signed_odd_pair(signed_bytes), sum);
#else
    UNROLL for (int n = 0; n < 32; n += 8)
        sum += mul24(bytes >> n & 255, signed_bytes << (24 - n) >> 24);
    return sum;
#endif
}

// A brief sum starts at zero, and takes quads for as long as the products of each lane's first two
// bytes, and those of its last two, cannot pass 16 bits. brief_total then gives its value.
#if defined(X86) && !defined(HAS_VNNI)
INLINE intv brief_quad_products(intv bytes, intv signed_bytes, intv brief) {
    const LaneShorts products = X86(pmaddubsw)(AS(LaneBytes, bytes), AS(LaneBytes, signed_bytes));
    return AS(intv, AS(LaneShorts, brief) + products);
}

INLINE intv brief_total(intv brief) { return pair_products(brief, (intv)(0x00010001), (intv)(0)); }

INLINE intv small_quad_products(intv bytes, intv signed_bytes, intv sum) {
    return sum + brief_total(brief_quad_products(bytes, signed_bytes, (intv)(0)));
}
#else
#define brief_quad_products quad_products
#define brief_total(brief) (brief)
#define small_quad_products quad_products
#endif
