// Products with weights in blocks on any processor.
#include "product.h"

KERNEL(block_matmul, struct strip_product, schedule_product) { run_product(args, task); }
