// Pooling in any dtype, one axis at a time: from [outer, size, inner] to [outer, new_size, inner].
#include "copies.h"

enum { SHORT_BYTES = 32, RUN_BYTES = 2048 };

// With few channels, a tap is combined for a run of windows at once: those from `first` on, of one slice.
static void slide_together(const struct slide *args, const char *slice, char *to, word first, word count) {
    _Alignas(64) char gathered[RUN_BYTES];
    const word bytes = args->inner * args->width, stride = args->stride;
    copy_run(to, args->width, args->empty, 0, count * args->inner, args->width);
    word at = first * stride - args->before;
    for (word tap = 0; tap < args->window && at < args->size; tap++, at += args->dilation) {
        const word begin = at < 0 ? divide_up(-at, stride) : 0;
        const word end = min_word(count, divide_up(args->size - at, stride));
        if (begin >= end) continue;
        const char *from = slice + (at + begin * stride) * bytes;
        if (stride > 1) copy_run(gathered, bytes, from, stride * bytes, end - begin, bytes);
        char *results = to + begin * bytes;
        args->combine((end - begin) * args->inner, results, (const void *[]){results, stride > 1 ? gathered : from});
    }
}

static void slide_runs(const struct slide *args, struct span rows) {
    const word bytes = args->inner * args->width;
    for (word row = rows.begin, count; row < rows.end; row += count) {
        const word first = row % args->new_size;
        count = min_word(min_word(rows.end - row, args->new_size - first), RUN_BYTES / bytes);
        const char *slice = args->source + row / args->new_size * args->size * bytes;
        slide_together(args, slice, args->target + row * bytes, first, count);
    }
}

static struct schedule schedule_slide(struct slide *args, const struct sharing *sharing) {
    return in_rounds(sharing, args->outer * args->new_size, (int64_t)args->window * (8 + args->inner / 8));
}

KERNEL(slide, struct slide, schedule_slide) {
    struct span part = share(task, args->outer * args->new_size);
    word bytes = args->inner * args->width;
    if (bytes <= SHORT_BYTES) return slide_runs(args, part);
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
