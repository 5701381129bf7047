// Starts every program. The host defines W (lanes in a vector), GROUP (work-items in a group),
// FAMILY_CPU or FAMILY_GPU, and where they hold, HAS_DOUBLE, EXPLICIT_FMA and HAS_BYTE_DOT.

#pragma OPENCL FP_CONTRACT ON
#ifdef HAS_DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b) a##b
#define CAT(a, b) PASTE(a, b)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define INLINE static inline __attribute__((always_inline))
// A CPU driver then compiles one copy, and starts sooner.
#if defined(FAMILY_CPU) && defined(__clang__) && defined(__AVX512F__)
// Without this, a function that is passed no wide vector has its own split in halves.
#define OUT_OF_LINE static __attribute__((noinline, min_vector_width(512)))
#elif defined(FAMILY_CPU)
#define OUT_OF_LINE static __attribute__((noinline))
#else
#define OUT_OF_LINE INLINE
#endif
// For a kernel that memory bounds and that has many instances: it compiles a third sooner.
#if defined(FAMILY_CPU) && defined(__clang__)
#define COMPACT __attribute__((minsize))
#else
#define COMPACT
#endif
#define GROUP_OF(size) __attribute__((reqd_work_group_size(size, 1, 1)))

// Several kernels share a program, so a kernel's helpers carry its name.
#define OWN(name) CAT(KERNEL, CAT(_, name))
// Instances that differ only in their chains can share a helper, defined if IS_FIRST_OF_KIND.
#define SHARED(name) CAT(KIND, CAT(_, name))

#if defined(FAMILY_CPU) && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
// PoCL's vstore writes a vector in three pieces, and bytes and shorts one at a time.
#define VECTOR_AT(p) __typeof__(CAT(vload, W)(0, p))
#define VLOAD(p) ({ VECTOR_AT(p) moved_; __builtin_memcpy(&moved_, p, sizeof moved_); moved_; })
#define VSTORE(v, p) ({ VECTOR_AT(p) moving_ = v; __builtin_memcpy(p, &moving_, sizeof moving_); })
#else
#define VLOAD(p) CAT(vload, W)(0, p)
#define VSTORE(v, p) CAT(vstore, W)(v, 0, p)
#endif
#define CONVERT(type, v) CAT(CAT(convert_, type), W)(v)
#ifndef REINTERPRET
#define REINTERPRET(type, v) CAT(CAT(as_, type), W)(v)
#endif

// For floating types only. Which form becomes one instruction depends on the driver.
#if defined(EXPLICIT_FMA) && (defined(__FMA__) || !defined(__x86_64__))
#define MULADD(a, b, c) fma(a, b, c)
#else
#define MULADD(a, b, c) ((a) * (b) + (c))
#endif

// OpenCL's own prefetch() does nothing on PoCL. The address need not be valid.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(p) __builtin_prefetch(p, 0, 2)
#define PREFETCH_NEAR(p) __builtin_prefetch(p, 0, 3)
#else
#define PREFETCH(p)
#define PREFETCH_NEAR(p)
#endif

#define EACH_LANE_4(f) f(0), f(1), f(2), f(3)
#define EACH_LANE_8(f) EACH_LANE_4(f), f(4), f(5), f(6), f(7)
#define EACH_LANE_16(f) EACH_LANE_8(f), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#define EACH_LANE(f) CAT(EACH_LANE_, W)(f)
#define LANE_NUMBER(lane) lane
#define LANES ((CAT(int, W))(EACH_LANE(LANE_NUMBER)))

// load_T and store_T move the first `count` lanes, `stride` elements apart. A load repeats its
// last element in the remaining lanes. store_start_T suits hot loops whose vectors are partial.
#define STRIDED_LANE(lane) p[lane < count ? lane * stride : last]
#ifdef FAMILY_CPU
#define IS_WHOLE(type, p, stride, count) (stride == 1 && count == W)
#define WHOLE_LOAD(type, p) VLOAD(p)
#define WHOLE_STORE(type, v, p) VSTORE(v, p)
#define SCATTER(type, v, p, stride, count)                      \
    const union { type##v whole; type lane[W]; } parts = {v};   \
    if (count == W) UNROLL for (long i = 0; i < W; i++) p[i * stride] = parts.lane[i]; \
    else NO_UNROLL for (int i = 0; i < count; i++) p[i * stride] = parts.lane[i]
#else
// A GPU moves a vector in one instruction only through an aligned pointer to it.
#define IS_WHOLE(type, p, stride, count) \
    ((stride == 1) & (count >= W) & ((size_t)p % sizeof(type##v) == 0))
#define WHOLE_LOAD(type, p) (*(__global const type##v *)p)
#define WHOLE_STORE(type, v, p) (*(__global type##v *)p = v)
#define SCATTER(type, v, p, stride, count) \
    if (count > 0) p[0] = v.x;             \
    if (count > 1) p[stride] = v.y;        \
    if (count > 2) p[2 * stride] = v.z;    \
    if (count > 3) p[3 * stride] = v.w
#endif

// padded_T, for GPUs, fills the lanes past `count` with zeros, and takes any count.
#define PADDED_LANE(lane) (lane < count ? p[lane * stride] : 0)
#ifdef FAMILY_CPU
#define DEFINE_PADDED(type)
#else
#define DEFINE_PADDED(type)                                                                 \
    INLINE type##v padded_##type(__global const type *p, int stride, int count) {           \
        if (IS_WHOLE(type, p, stride, count)) return WHOLE_LOAD(type, p);                   \
        return (type##v)(EACH_LANE(PADDED_LANE));                                           \
    }
#endif

// Where a CPU has masks, they move the start of a vector of 32-bit lanes in one instruction.
#if defined(FAMILY_CPU) && defined(__clang__) && W == 16 && defined(__AVX512F__)
#define IS_MASKED(type, stride) (sizeof(type) == 4 && stride == 1)
#define MASKED_LOAD(p, count, rest) __builtin_ia32_loadups512_mask(p, rest, (1 << (count)) - 1)
#define MASKED_STORE(v, p, count) __builtin_ia32_storeups512_mask(p, v, (1 << (count)) - 1)
#elif defined(FAMILY_CPU) && defined(__clang__) && W == 8 && defined(__AVX2__)
#define IS_MASKED(type, stride) (sizeof(type) == 4 && stride == 1)
#define MASKED_LOAD(p, count, rest)                                                              \
    (LANES < (count) ? as_float8(__builtin_ia32_maskloadps256((const void *)p, LANES < (count))) \
                     : rest)
#define MASKED_STORE(v, p, count) __builtin_ia32_maskstoreps256((void *)p, LANES < (count), v)
#endif
#ifdef IS_MASKED
// Only types of four bytes get as far as the casts, but all must compile.
#define RETURN_IF_MASKED_LOAD(type, p, stride, count)                           \
    if (IS_MASKED(type, stride)) {                                              \
        union { type##v own; CAT(float, W) bits; } lanes;                       \
        lanes.own = p[count - 1];                                               \
        lanes.bits = MASKED_LOAD((const float *)(size_t)p, count, lanes.bits);  \
        return lanes.own;                                                       \
    }
#define RETURN_IF_MASKED_STORE(type, v, p, stride, count)                       \
    if (IS_MASKED(type, stride)) {                                              \
        const union { type##v own; CAT(float, W) bits; } lanes = {v};           \
        MASKED_STORE(lanes.bits, (float *)(size_t)p, count);                    \
        return;                                                                 \
    }
#else
#define RETURN_IF_MASKED_LOAD(type, p, stride, count)
#define RETURN_IF_MASKED_STORE(type, v, p, stride, count)
#endif

#define DEFINE_VECTOR(type)                                                                 \
    typedef CAT(type, W) type##v;                                                           \
    OUT_OF_LINE type##v gather_##type(__global const type *p, int stride, int count) {      \
        RETURN_IF_MASKED_LOAD(type, p, stride, count)                                       \
        const int last = (count - 1) * stride;                                              \
        return (type##v)(EACH_LANE(STRIDED_LANE));                                          \
    }                                                                                       \
    OUT_OF_LINE void scatter_##type(type##v v, __global type *p, int stride, int count) {   \
        RETURN_IF_MASKED_STORE(type, v, p, stride, count)                                   \
        SCATTER(type, v, p, stride, count);                                                 \
    }                                                                                       \
    INLINE type##v load_##type(__global const type *p, int stride, int count) {             \
        if (IS_WHOLE(type, p, stride, count)) return WHOLE_LOAD(type, p);                   \
        return stride == 0 ? (type##v)(*p) : gather_##type(p, stride, count);               \
    }                                                                                       \
    INLINE void store_##type(type##v v, __global type *p, int stride, int count) {          \
        if (IS_WHOLE(type, p, stride, count)) WHOLE_STORE(type, v, p);                      \
        else scatter_##type(v, p, stride, count);                                           \
    }                                                                                       \
    INLINE void store_start_##type(type##v v, __global type *p, int count) {                \
        RETURN_IF_MASKED_STORE(type, v, p, 1, count)                                        \
        scatter_##type(v, p, 1, count);                                                     \
    }                                                                                       \
    DEFINE_PADDED(type)

DEFINE_VECTOR(char)
DEFINE_VECTOR(uchar)
DEFINE_VECTOR(short)
DEFINE_VECTOR(ushort)
DEFINE_VECTOR(int)
DEFINE_VECTOR(uint)
DEFINE_VECTOR(long)
DEFINE_VECTOR(ulong)
DEFINE_VECTOR(float)
#ifdef HAS_DOUBLE
DEFINE_VECTOR(double)
#endif

// Halves pass through a private vector, because some drivers' vload_halfn assumes alignment.
INLINE floatv from_half_bits(ushortv bits) { return CAT(vload_half, W)(0, (const half *)&bits); }

INLINE ushortv to_half_bits(floatv v) {
    ushortv bits;
    CAT(vstore_half, W)(v, 0, (half *)&bits);
    return bits;
}

INLINE floatv load_half(__global const half *p, int stride, int count) {
    return from_half_bits(load_ushort((__global const ushort *)p, stride, count));
}

INLINE void store_half(floatv v, __global half *p, int stride, int count) {
    store_ushort(to_half_bits(v), (__global ushort *)p, stride, count);
}

// Kernels see a tensor as a stack of matrices. A shape holds the sizes of up to five outer axes,
// innermost first, then the numbers of rows, columns and matrices. A layout holds the strides of
// the same outer axes, rows and columns, then the offset.
#define ROW_COUNT(shape) (shape).s5
#define COL_COUNT(shape) (shape).s6
#define OUTER_COUNT(shape) (shape).s7
#define ROW_STRIDE(layout) (layout).s5
#define COL_STRIDE(layout) (layout).s6

OUT_OF_LINE int8 unravel_far(int outer, int8 shape) {
    const int over0 = outer / shape.s0, at0 = outer - over0 * shape.s0;
    if (over0 < shape.s1) return (int8)(at0, over0, 0, 0, 0, 0, 0, 0);
    const int over1 = over0 / shape.s1, over2 = over1 / shape.s2, over3 = over2 / shape.s3;
    return (int8)(at0, over0 - over1 * shape.s1, over1 - over2 * shape.s2,
                  over2 - over3 * shape.s3, over3, 0, 0, 0);
}

// The coordinates of matrix number `outer`.
INLINE int8 unravel(int outer, int8 shape) {
    return outer < shape.s0 ? (int8)(outer, 0, 0, 0, 0, 0, 0, 0) : unravel_far(outer, shape);
}

// The offset of the matrix with those coordinates.
INLINE int locate(int8 at, int8 layout) {
    return at.s0 * layout.s0 + at.s1 * layout.s1 + at.s2 * layout.s2 + at.s3 * layout.s3 +
           at.s4 * layout.s4 + layout.s7;
}

#define ELEMENT(p, layout, row, col) \
    ((p) + ((row) * ROW_STRIDE(layout) + (col) * COL_STRIDE(layout)))

// A GPU's grid may be smaller than the work. A CPU's is not, since less looping compiles sooner.
#ifdef FAMILY_CPU
#define FOR_EACH_ITEM(item, count) \
    for (int item = get_global_id(0), is_due = item < (count); is_due; is_due = 0)
#else
#define FOR_EACH_ITEM(item, count) \
    for (int item = get_global_id(0); item < (count); item += get_global_size(0))
#endif

// A tiling cuts each matrix into blocks: (block rows, block columns, blocks down, blocks across,
// blocks in all). One item of work is one block.
#define BLOCK_COUNT(tiling) (tiling).s4

typedef struct {
    int outer, first_row, end_row, first_col, end_col;
} Block;

OUT_OF_LINE Block block_at(int item, int8 tiling, int8 shape) {
    const int band = item / tiling.s3;
    Block block;
    block.outer = band / tiling.s2;
    block.first_row = (band - block.outer * tiling.s2) * tiling.s0;
    block.first_col = (item - band * tiling.s3) * tiling.s1;
    block.end_row = block.first_row + min(tiling.s0, ROW_COUNT(shape) - block.first_row);
    block.end_col = block.first_col + min(tiling.s1, COL_COUNT(shape) - block.first_col);
    return block;
}
