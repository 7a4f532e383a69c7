// Integer products with Intel's AMX. Older compilers come with assemblers that lack it.
#if defined(__AVX512F__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define QUADS
#define AMX
#include "dense.h"

KERNEL(integer_dense_amx, struct integer_layer, schedule_dense) { run_dense(args, task); }
#endif
