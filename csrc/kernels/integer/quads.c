// The integer layers with AVX-512 VNNI, or with Arm's dot product.
#if defined(__AVX512F__) || defined(__aarch64__)
#define QUADS
#include "dense.h"
#include "depthwise.h"

KERNEL(integer_dense_quads, struct layer) { run_dense(args, task); }
KERNEL(integer_depthwise_quads, struct layer) { run_depthwise(args, task); }
#endif
