// Any row function over broadcast operands, a block at a time.
#include "copies.h"

enum { BLOCK_BYTES = 4096 };

static const char *element_at(const char *source, const struct map_operand *operand, word position) {
    for (word axis = 0; position && axis < operand->rank; position /= operand->axes[axis++].size)
        source += position % operand->axes[axis].size * operand->axes[axis].stride;
    return source;
}

// The `count` elements from `start` on, in place if they are contiguous there, else copied to `buffer`.
static const char *fetch(const char *source, const struct map_operand *operand, word start, word count, char *buffer) {
    if (operand->rank == 0) return source;
    struct map_axis inner = operand->axes[0], outer = operand->rank > 1 ? operand->axes[1] : (struct map_axis){1, 0};
    word width = operand->width, column = start % inner.size, row = start / inner.size % outer.size;
    const char *line = element_at(source, operand, start - column);
    if (inner.stride == width && column + count <= inner.size) return line + column * width;
    for (word done = 0;; column = 0) {
        word run = min_word(inner.size - column, count - done);
        if (inner.stride == width) copy_bytes(buffer + done * width, line + column * width, run * width);
        else copy_run(buffer + done * width, width, line + column * inner.stride, inner.stride, run, width);
        if ((done += run) == count) return buffer;
        if (++row < outer.size) {
            line += outer.stride;
        } else {
            row = 0;
            line = element_at(source, operand, start + done);
        }
    }
}

static struct schedule schedule_map_rows(struct map_rows *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->size / 4, args->cost);
}

KERNEL(map_rows, struct map_rows, schedule_map_rows) {
    _Alignas(64) char buffers[MOST_OPERANDS][BLOCK_BYTES];
    const void *rows[MOST_OPERANDS];
    struct span part = share(task, args->size);
    word block = BLOCK_BYTES / args->widest;
    for (word start = part.begin; start < part.end; start += block) {
        word count = min_word(block, part.end - start);
        const struct map_operand *operand = (const struct map_operand *)args->operands;
        for (int i = 0; i < MOST_OPERANDS && args->sources[i]; i++) {
            // A scalar fills its buffer once, for every block.
            bool is_filled = start > part.begin && operand->rank == 1 && operand->axes[0].stride == 0;
            if (!is_filled) rows[i] = fetch(args->sources[i], operand, start, count, buffers[i]);
            operand = (const struct map_operand *)(operand->axes + operand->rank);
        }
        args->function(count, args->target + start * args->width, rows);
    }
}
