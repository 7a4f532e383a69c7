// Products with weights in blocks, with Arm's i8mm. Older compilers come with assemblers that lack it.
#if defined(__aarch64__) && (__GNUC__ >= 10 || __clang_major__ >= 12)
#define QUADS
#define MATRIX
#include "product.h"

KERNEL(block_matmul_matrix, struct strip_product, schedule_product) { run_product(args, task); }
#endif
