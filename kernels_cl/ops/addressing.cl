// Index tuples, for gathers and scatters. These macros expect ADDRESSING_PARAMETERS.
// Each element of the work has a place in `data` and a tuple in `indices`, both by strides. The
// tuple's `length` indices, which are adjacent, move it along axes of these `sizes` and `strides`.

#define ADDRESSING_PARAMETERS                                                                  \
    int8 shape, __global DATA_STORED *data, int8 layout, __global const INDEX_STORED *indices, \
    int8 index_layout, int length, int8 sizes, int8 strides, __global int *flag, int flag_offset

#define NOWHERE (-1)

// Sets `place` to the element's offset in `data`, or to NOWHERE, which fails the run.
#define FIND_PLACE(place, at, row, col)                                                           \
    int place = ELEMENT(locate(at, layout), layout, row, col);                                    \
    NO_UNROLL for (int n = 0; n < length; n++) {                                                  \
        const INDEX_TYPE index =                                                                  \
            ELEMENT(indices + locate(at, index_layout), index_layout, row, col)[n];               \
        const int size = ((const int *)&sizes)[n];                                                \
        if (index < -size || index >= size) {                                                     \
            atomic_or(flag + flag_offset, 1);                                                     \
            place = NOWHERE;                                                                      \
            break;                                                                                \
        }                                                                                         \
        place += (int)(index < 0 ? index + size : index) * ((const int *)&strides)[n];            \
    }

// Whether a row's columns all have the same tuple, so that they move as vectors.
#define SHARES_TUPLES (COL_STRIDE(index_layout) == 0)
