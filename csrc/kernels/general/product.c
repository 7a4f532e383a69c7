// Plain matrix products, for the dtypes that have no tuned kernel.
#include "types.h"

static struct schedule schedule_product(struct plain_product *args, const struct sharing *sharing) {
    return in_rounds(sharing, args->batches * args->rows, 1 + args->depth * args->columns / 4);
}

#define PRODUCT(type)                                                                                  \
    KERNEL(product_##type, struct plain_product, schedule_product) {                                   \
        struct span part = share(task, args->batches * args->rows);                                    \
        word depth = args->depth, columns = args->columns;                                             \
        for (word row = part.begin; row < part.end; row++) {                                           \
            const type *a = (const type *)args->left + row * depth;                                    \
            const type *b = (const type *)args->right + row / args->rows * depth * columns;            \
            type *restrict y = (type *)args->target + row * columns;                                   \
            if (args->bias) memcpy(y, args->bias, (size_t)columns * sizeof(type));                     \
            else memset(y, 0, (size_t)columns * sizeof(type));                                         \
            for (word k = 0; k < depth; k++)                                                           \
                INDEPENDENT for (word i = 0; i < columns; i++) y[i] += a[k] * b[k * columns + i];      \
        }                                                                                              \
    }
EACH_UNSIGNED(PRODUCT)
EACH_FLOAT(PRODUCT)
