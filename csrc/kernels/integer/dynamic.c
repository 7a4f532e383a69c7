// Dynamic quantisation in two steps: the range of each part of a tensor, then all of it on the grid that spans them.
#include "bytes.h"

static struct schedule schedule_ranges(struct dynamic_quantize *args, const struct sharing *sharing) {
    return (struct schedule){.tasks = min_word(tasks_for(sharing, args->size / 2, 1), sharing->threads), .rounds = 1};
}

KERNEL(find_range, struct dynamic_quantize, schedule_ranges) {
    struct span part = share(task, args->size);
    const float *x = args->x;
    vfloat low[2] = {{0}}, high[2] = {{0}};  // A range always holds zero, so the zeros of a partial load do no harm.
    vint is_nan = {0};
    word i = part.begin;
    for (; i + 2 * LANES <= part.end; i += 2 * LANES)
        UNROLL for (int v = 0; v < 2; v++) {
            vfloat value = load(x + i + v * LANES);
            low[v] = at_most(value, low[v]);
            high[v] = at_least(value, high[v]);
            is_nan |= value != value;
        }
    for (; i < part.end; i += LANES) {
        vfloat value = load_upto(x + i, part.end - i);
        low[0] = at_most(value, low[0]);
        high[0] = at_least(value, high[0]);
        is_nan |= value != value;
    }
    vfloat lowest = at_most(low[0], low[1]), highest = at_least(high[0], high[1]);
    struct range range = {0, 0};
    for (int lane = 0; lane < LANES; lane++) {
        if (lowest[lane] < range.low) range.low = lowest[lane];
        if (highest[lane] > range.high) range.high = highest[lane];
        if (is_nan[lane]) range.high = __builtin_nanf("");
    }
    args->ranges[task->index] = range;
}

KERNEL(quantize_to_range, struct dynamic_quantize, schedule_ranges) {
    struct range whole = {0, 0};
    for (const struct range *part = args->ranges; part < args->ranges + task->count; part++) {
        if (part->low < whole.low) whole.low = part->low;
        if (part->high > whole.high || part->high != part->high) whole.high = part->high;
    }
    float scale = whole.low == whole.high ? 1 : (whole.high - whole.low) / 255, below_zero = -whole.low;
    uint8_t zero;
    quantize_floats(&zero, &below_zero, 1, scale, 0, 0);
    if (task->index == 0) *args->scale = scale, *args->zero = zero;
    struct span part = share(task, args->size);
    quantize_floats(args->y + part.begin, args->x + part.begin, part.end - part.begin, scale, zero, 0);
}
