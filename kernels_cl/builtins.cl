// The part of OpenCL C's library that CPU kernels use. It stands in for PoCL 3.1's megabyte of
// declarations, which that driver reads for every program, even for one that is in its cache.
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define IF_DOUBLE(...) __VA_ARGS__
#else
#define IF_DOUBLE(...)
#endif

#define INT_MAX __INT_MAX__
#define INT_MIN (-INT_MAX - 1)
#define FLT_MAX __FLT_MAX__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_LN2_F 0.693147181f
#define M_LOG2E_F 1.44269504f
#define M_PI_F 3.14159265f
#define M_SQRT2_F 1.41421356f
#define M_SQRT1_2_F 0.707106781f
#define CLK_GLOBAL_MEM_FENCE 2

#define REINTERPRET(type, v) __builtin_astype(v, CAT(type, W))
#define as_int(v) __builtin_astype(v, int)
#define as_uint(v) __builtin_astype(v, uint)
#define as_long(v) __builtin_astype(v, long)
#define as_float(v) __builtin_astype(v, float)
#define as_int4(v) __builtin_astype(v, int4)
#define as_int16(v) __builtin_astype(v, int16)
#define as_uint8(v) __builtin_astype(v, uint8)
#define as_float8(v) __builtin_astype(v, float8)

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;

#define CALL __attribute__((overloadable))
#define PURE __attribute__((overloadable, const))

// `n` is a number of lanes, or empty for a scalar. With each type come the integers of its size.
#define EACH_INTEGER(f, n)                                                                  \
    f(char, char, n) f(uchar, char, n) f(short, short, n) f(ushort, short, n) f(int, int, n) \
    f(uint, int, n) f(long, long, n) f(ulong, long, n)
#define EACH_REAL(f, n) f(float, int, n) IF_DOUBLE(f(double, long, n))
#define EACH_NUMBER(f, n) EACH_INTEGER(f, n) EACH_REAL(f, n)

#define TYPE(T, I, n) typedef T T##n __attribute__((ext_vector_type(n)));
#define CHOICES(T, I, n) \
    PURE T##n min(T##n, T##n), max(T##n, T##n), clamp(T##n, T##n, T##n);
#define MOVES(T, I, n)                                                                     \
    CALL T##n vload##n(size_t, const __global T *), vload##n(size_t, const __private T *); \
    CALL void vstore##n(T##n, size_t, __global T *), vstore##n(T##n, size_t, __private T *);
#define CONVERSIONS(T, I, n)                                                              \
    PURE T##n convert_##T##n(char##n), convert_##T##n(uchar##n), convert_##T##n(short##n), \
        convert_##T##n(ushort##n), convert_##T##n(int##n), convert_##T##n(uint##n),       \
        convert_##T##n(long##n), convert_##T##n(ulong##n), convert_##T##n(float##n)       \
        IF_DOUBLE(, convert_##T##n(double##n));
#define LANEWISE(T, I, n) \
    PURE T##n shuffle(T##n, u##I##n), select(T##n, T##n, I##n), select(T##n, T##n, u##I##n);
#define INTEGER_MATH(T, I, n) PURE u##I##n abs(T##n); PURE int any(I##n), all(I##n);
#define MATH(T, Truth)                                                                       \
    PURE T acos(T), acosh(T), asin(T), asinh(T), atan(T), atanh(T), ceil(T), copysign(T, T), \
        cos(T), cosh(T), cospi(T), erf(T), exp(T), expm1(T), fabs(T), floor(T), fma(T, T, T), \
        fmax(T, T), fmin(T, T), fmod(T, T), log(T), log1p(T), pow(T, T), rint(T), sin(T),    \
        sinh(T), sqrt(T), tan(T), tanh(T);                                                   \
    PURE Truth isfinite(T), isinf(T), isnan(T);
#define ROUNDING(T, I, n) IF_DOUBLE(PURE T##n convert_##T##n##_sat_rte(double##n);)
#define VECTOR_MATH(T, I, n) MATH(T##n, I##n)
#define SCALAR_MATH(T, I, n) MATH(T, int)
#define VECTORS(n)                                                                       \
    EACH_NUMBER(TYPE, n) EACH_NUMBER(CHOICES, n) EACH_NUMBER(MOVES, n)                   \
    EACH_NUMBER(CONVERSIONS, n) EACH_NUMBER(LANEWISE, n) EACH_INTEGER(INTEGER_MATH, n)   \
    EACH_INTEGER(ROUNDING, n) EACH_REAL(VECTOR_MATH, n)                                  \
    PURE int##n mul24(int##n, int##n), mad24(int##n, int##n, int##n);                    \
    CALL float##n vload_half##n(size_t, const __private half *);                         \
    CALL void vstore_half##n(float##n, size_t, __private half *);

VECTORS(4)
VECTORS(8)
VECTORS(16)
EACH_NUMBER(TYPE, 2)
MOVES(int, int, 2)
EACH_NUMBER(CHOICES, )
EACH_INTEGER(INTEGER_MATH, )
EACH_REAL(SCALAR_MATH, )
PURE uchar convert_uchar_sat_rte(float);
CALL float vload_half(size_t, const __global half *);
CALL void vstore_half(float, size_t, __global half *);
CALL void mem_fence(uint);
CALL int atomic_or(volatile __global int *, int);
CALL ulong atom_add(volatile __global ulong *, ulong);
CALL ulong atom_cmpxchg(volatile __global ulong *, ulong, ulong);
PURE size_t get_global_id(uint), get_global_size(uint);

// Kernels may want these names.
#undef CALL
#undef PURE
#undef TYPE
#undef CHOICES
#undef MOVES
#undef MATH
#undef VECTORS
