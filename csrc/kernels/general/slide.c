// Pooling in any dtype, one axis at a time: from [outer, size, inner] to [outer, new_size, inner].
#include "types.h"

static struct schedule schedule_slide(struct slide *args, const struct sharing *sharing) {
    return in_rounds(sharing, args->outer * args->new_size, (int64_t)args->window * (8 + args->inner / 8));
}

KERNEL(slide, struct slide, schedule_slide) {
    struct span part = share(task, args->outer * args->new_size);
    word bytes = args->inner * args->width;
    for (word row = part.begin; row < part.end; row++) {
        const char *slice = args->source + row / args->new_size * args->size * bytes, *so_far = NULL;
        char *to = args->target + row * bytes;
        word at = row % args->new_size * args->stride - args->before;
        for (word tap = 0; tap < args->window && at < args->size; tap++, at += args->dilation) {
            if (at < 0) continue;
            if (so_far) args->combine(args->inner, to, (const void *[]){so_far, slice + at * bytes});
            so_far = so_far ? to : slice + at * bytes;
        }
        if (!so_far)
            for (word i = 0; i < bytes; i += args->width) memcpy(to + i, args->empty, (size_t)args->width);
        else if (so_far != to) memcpy(to, so_far, (size_t)bytes);
    }
}
