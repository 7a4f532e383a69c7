// A plain copy, for a result that cannot share the memory of its source.
#include "kernel.h"

struct copy {
    const char *source;
    char *target;
    word bytes;
};

KERNEL(copy, struct copy) {
    struct span part = share(task, args->bytes);
    memcpy(args->target + part.begin, args->source + part.begin, (size_t)(part.end - part.begin));
}
