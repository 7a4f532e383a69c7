// A plain copy, for a result that cannot share the memory of its source.
#include "../kernel.h"

static struct schedule schedule_copy(struct copy *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->bytes / 16, 1);
}

KERNEL(copy, struct copy, schedule_copy) {
    struct span part = share(task, args->bytes);
    memcpy(args->target + part.begin, args->source + part.begin, (size_t)(part.end - part.begin));
}
