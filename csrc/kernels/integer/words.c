// The integer layers with 16-bit products, for any processor and any weights.
#define WORDS
#include "dense.h"
#include "depthwise.h"

#if defined(__aarch64__)
KERNEL(integer_dense_shorts, struct integer_layer, schedule_dense) { run_dense(args, task); }
KERNEL(integer_depthwise_shorts, struct integer_layer, schedule_depthwise) { run_depthwise(args, task); }
#else
KERNEL(integer_dense_words, struct integer_layer, schedule_dense) { run_dense(args, task); }
KERNEL(integer_depthwise_words, struct integer_layer, schedule_depthwise) { run_depthwise(args, task); }
#endif
