// Movement by indices: gather, scatter, and picking rows and columns from tables.
#include "copies.h"
#include "indices.h"

INLINE void gather_part(struct gather args, const struct task *task, word width) {
    struct span part = share(task, args.outer * args.count);
    const char *block = args.source + part.begin / args.count * args.size * width;
    for (word item = part.begin, position = part.begin % args.count; item < part.end; item++) {
        word index = checked_index(task, args.indices, args.is_wide, position, args.size);
        if (index < 0) return;
        copy_element(args.target + item * width, block + index * width, width);
        if (++position == args.count) {
            position = 0;
            block += args.size * width;
        }
    }
}

static struct schedule schedule_gather(struct gather *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer * args->count, 2 + args->bytes / 16);
}

KERNEL(gather, struct gather, schedule_gather) { WITH_CONSTANT_WIDTH(args->bytes, gather_part(*args, task, width)) }

// Tasks share out the columns, so that the updates stay in order.
static struct schedule schedule_scatter(struct scatter *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->length / 64, (int64_t)16 * args->count);
}

INLINE void set_elements(struct scatter args, const struct task *task, word width) {
    for (word position = 0; position < args.count; position++) {
        word index = checked_index(task, args.indices, args.is_wide, position, args.size);
        if (index < 0) return;
        copy_element(args.target + index * width, args.updates + position * width, width);
    }
}

KERNEL(scatter, struct scatter, schedule_scatter) {
    if (args->length == 1 && !args->combine) {
        WITH_CONSTANT_WIDTH(args->width, set_elements(*args, task, width))
        return;
    }
    struct span part = share(task, args->length);
    word columns = part.end - part.begin;
    for (word position = 0; columns && position < args->count; position++) {
        word index = checked_index(task, args->indices, args->is_wide, position, args->size);
        if (index < 0) return;
        char *row = args->target + (index * args->length + part.begin) * args->width;
        const char *update = args->updates + (position * args->length + part.begin) * args->width;
        if (args->combine) args->combine(columns, row, (const void *[]){row, update});
        else copy_bytes(row, update, columns * args->width);
    }
}

INLINE void pick_row(char *restrict to, word pitch, const char *from, const int32 *columns, word count, word width) {
    for (word x = 0; x < count; x++) copy_element(to + x * pitch, from + columns[x] * width, width);
}

// The commonest resize of all, on a picture whose channels are planes.
static bool doubles_words(const struct pick *args) {
    const struct picked *part = args->parts;
    bool doubles = args->count == 1 && args->pitch == 4 && part->bytes == 4 && args->length % 2 == 0;
    for (word x = 0; doubles && x < args->length; x++) doubles = part->columns[x] == x / 2;
    return doubles;
}

INLINE void double_row(char *restrict to, const char *restrict from, word count) {
    for (word x = 0; x < count; x++) {
        uint32 value;
        memcpy(&value, from + 4 * x, 4);
        const uint64 both = (uint64)value << 32 | value;
        memcpy(to + 8 * x, &both, 8);
    }
}

static struct schedule schedule_pick(struct pick *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer * args->height, args->length * (1 + args->pitch / 16));
}

KERNEL(pick, struct pick, schedule_pick) {
    struct span mine = share(task, args->outer * args->height);
    word row_bytes = args->length * args->pitch;
    const bool doubles = doubles_words(args);
    for (word row = mine.begin; row < mine.end; row++)
        for (const struct picked *part = args->parts; part < args->parts + args->count; part++) {
            word y = row % args->height;
            word source_row = row / args->height * part->height + part->rows[y];
            const char *from = part->source + source_row * part->length * part->bytes;
            char *to = args->target + row * row_bytes + part->offset;
            // An enlarged picture has the same row several times, and this task may have just written it.
            bool fills_row = part->bytes == args->pitch;
            bool repeats = fills_row && row > mine.begin && y > 0 && part->rows[y - 1] == part->rows[y];
            if (repeats) memcpy(to, to - row_bytes, (size_t)row_bytes);
            else if (doubles) double_row(to, from, args->length / 2);
            else WITH_CONSTANT_WIDTH(part->bytes, pick_row(to, args->pitch, from, part->columns, args->length, width))
        }
}
