// Integer products with Arm's i8mm.
#if defined(__aarch64__)
#define QUADS
#define MATRIX
#include "dense.h"

KERNEL(integer_dense_matrix, struct integer_layer, schedule_dense) { run_dense(args, task); }
#endif
