// Products with weights in blocks, with AVX-512 VNNI, AVX-VNNI or Arm's dot product.
// Older compilers' assemblers lack AVX-VNNI.
#if defined(__AVX512F__) || defined(__aarch64__) || (defined(__AVX2__) && (__GNUC__ >= 11 || __clang_major__ >= 12))
#define QUADS
#include "product.h"

KERNEL(block_matmul_quads, struct strip_product, schedule_product) { run_product(args, task); }
#endif
