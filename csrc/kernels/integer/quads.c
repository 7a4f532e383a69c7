// The integer layers with AVX-512 VNNI, AVX-VNNI or Arm's dot product. Older compilers' assemblers lack AVX-VNNI.
#if defined(__AVX512F__) || defined(__aarch64__) || (defined(__AVX2__) && (__GNUC__ >= 11 || __clang_major__ >= 12))
#define QUADS
#include "dense.h"
#include "depthwise.h"

KERNEL(integer_dense_quads, struct integer_layer, schedule_dense) { run_dense(args, task); }
KERNEL(integer_depthwise_quads, struct integer_layer, schedule_depthwise) { run_depthwise(args, task); }
#endif
