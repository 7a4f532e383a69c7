// Integer products with vpmaddubsw, for weights that are small enough never to saturate it.
#if defined(__AVX2__)
#define PAIRS
#include "dense.h"

KERNEL(integer_dense_pairs, struct layer) { run_dense(args, task); }
#endif
