// Weights in 16-bit floats, which FROM_BITS widens. matmul/cpu_tiles.cl follows.

#include "matmul/narrow.cl"

#define WIDENS
#define RIGHT_AT(panel, n) FROM_BITS(((__global const ushortv *)(panel))[n])
