// Four unsigned bytes of A and four signed bytes of B to a term. With SMALL, those of B are within
// -64..64. matmul/cpu_tiles.cl follows.

#include "ops/dot_products.cl"

#if !defined(HAS_QUAD_INSTRUCTION) && !(SMALL && defined(HAS_SMALL_QUAD_INSTRUCTION))
#define WIDENS
#define SPLITS_QUADS
#endif
