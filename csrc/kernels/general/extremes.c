// The largest or smallest of long runs of float32.
#include "../vector.h"
#include "types.h"

enum { STRIDE = 4 * LANES };
_Static_assert(STRIDE <= (int)LONG_RUN, "each part has at least STRIDE values");

INLINE float extreme_of(const float *x, word size, bool is_max) {
    vfloat best[4];
    vint nan_signs = {0};  // Infinity minus a magnitude, as integers, is negative only for NaN.
    UNROLL for (int v = 0; v < 4; v++) best[v] = load(x);
    for (word done = 0; done < size; done += STRIDE) {
        const float *from = x + min_word(done, size - STRIDE);  // The last block overlaps the one before.
        UNROLL for (int v = 0; v < 4; v++) {
            vfloat value = load(from + v * LANES);
            best[v] = is_max ? at_least(value, best[v]) : at_most(value, best[v]);
            nan_signs |= 0x7f800000 - ((vint)value & INT32_MAX);
        }
    }
    vfloat all = is_max ? maximum(maximum(best[0], best[1]), maximum(best[2], best[3]))
                        : minimum(minimum(best[0], best[1]), minimum(best[2], best[3]));
    float result = all[0];
    for (int lane = 0; lane < LANES; lane++) {
        if (nan_signs[lane] < 0) return __builtin_nanf("");
        if (is_max ? all[lane] > result : all[lane] < result) result = all[lane];
    }
    return result;
}

// From [rows, size] to [rows, parts].
INLINE void find_extremes(const struct extremes *args, const struct task *task, float *target, bool is_max) {
    struct span mine = share(task, args->rows * args->parts);
    for (word i = mine.begin; i < mine.end; i++) {
        struct span run = part_of(args->size, i % args->parts, args->parts);
        const float *row = args->source + i / args->parts * args->size;
        target[i] = extreme_of(row + run.begin, run.end - run.begin, is_max);
    }
}

INLINE void finish_extremes(const struct extremes *args, const struct task *task, bool is_max) {
    if (args->parts == 1) return find_extremes(args, task, args->target, is_max);
    for (word row = 0; row < args->rows; row++) {
        const float *partials = args->partials + row * args->parts;
        float best = partials[0];
        for (word i = 1; i < args->parts; i++) best = is_max ? LARGER(best, partials[i]) : SMALLER(best, partials[i]);
        args->target[row] = best;
    }
}

// With few rows, each thread looks at the part that it is likely to have written.
static struct schedule cut_rows(struct extremes *args, const struct sharing *sharing) {
    const word parts = min_word(tasks_for(sharing, args->size / LONG_RUN, LONG_RUN / 2), sharing->threads);
    args->parts = args->rows < sharing->threads ? parts : 1;
    return in_tasks(sharing, args->rows * args->parts, args->size / args->parts / 2);
}

static struct schedule schedule_parts(struct extremes *args, const struct sharing *sharing) {
    const struct schedule schedule = cut_rows(args, sharing);
    return args->parts > 1 ? schedule : (struct schedule){0};
}

static struct schedule schedule_rows(struct extremes *args, const struct sharing *sharing) {
    const struct schedule schedule = cut_rows(args, sharing);
    if (args->parts > 1) return (struct schedule){.tasks = 1, .rounds = 1};
    args->partials = (float *)UNUSED_POINTER;
    return schedule;
}

KERNEL(long_max_parts, struct extremes, schedule_parts) { find_extremes(args, task, args->partials, true); }
KERNEL(long_min_parts, struct extremes, schedule_parts) { find_extremes(args, task, args->partials, false); }
KERNEL(long_max, struct extremes, schedule_rows) { finish_extremes(args, task, true); }
KERNEL(long_min, struct extremes, schedule_rows) { finish_extremes(args, task, false); }
