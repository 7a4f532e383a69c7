// Movement with an index for each element: between [outer, size, inner] and [outer, count, inner].
#include "copies.h"
#include "indices.h"

// Rows are those of [outer * count], and `columns` a part of `inner`.
INLINE void move_elements(struct elements args, const struct task *task, struct span rows, struct span columns,
                          bool is_gather, word width) {
    word start = rows.begin / args.count * args.size * args.inner, position = rows.begin % args.count;
    for (word row = rows.begin; row < rows.end; row++) {
        for (word column = columns.begin; column < columns.end; column++) {
            const word item = row * args.inner + column;
            const word index = checked_index(task, args.indices, args.is_wide, item, args.size);
            if (index < 0) return;
            const word place = start + index * args.inner + column;
            char *to = args.target + (is_gather ? item : place) * width;
            const char *from = args.source + (is_gather ? place : item) * width;
            if (is_gather || !args.combine) copy_element(to, from, width);
            else args.combine(1, to, (const void *[]){to, from});
        }
        if (++position == args.count) position = 0, start += args.size * args.inner;
    }
}

static struct schedule schedule_gather(struct elements *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer * args->count, 3 * args->inner);
}

KERNEL(gather_elements, struct elements, schedule_gather) {
    const struct span rows = share(task, args->outer * args->count);
    if (args->inner == 1 && args->width == 4) return move_elements(*args, task, rows, (struct span){0, 1}, true, 4);
    WITH_CONSTANT_WIDTH(args->width, move_elements(*args, task, rows, (struct span){0, args->inner}, true, width))
}

// Tasks share out the outer axis, so that the updates stay in order.
static struct schedule schedule_scatter(struct elements *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer, (int64_t)4 * args->count * args->inner);
}

KERNEL(scatter_elements, struct elements, schedule_scatter) {
    const struct span slices = share(task, args->outer), rows = {slices.begin * args->count, slices.end * args->count};
    WITH_CONSTANT_WIDTH(args->width, move_elements(*args, task, rows, (struct span){0, args->inner}, false, width))
}
