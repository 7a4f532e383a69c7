// Integer products with vpmaddubsw, for weights that are small enough never to saturate it.
#if defined(__AVX2__)
#define PAIRS
#include "dense.h"

KERNEL(integer_dense_pairs, struct integer_layer, schedule_dense) { run_dense(args, task); }
#endif
