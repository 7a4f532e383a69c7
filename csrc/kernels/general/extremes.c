// The largest or smallest of runs of float32, and where they lie.
#include "../vector.h"
#include "types.h"

enum { STRIDE = 4 * LANES, LEAST_PART = 64 };

INLINE float extreme_of_few(const float *x, word size, bool is_max) {
    vfloat best = splat(x[0]);
    vint is_nan = {0};
    for (word done = 0; done < size; done += LANES) {
        const vfloat value = choose(lane_numbers() < (int32_t)(size - done), load_upto(x + done, size - done), best);
        best = is_max ? at_least(value, best) : at_most(value, best);
        is_nan |= value != value;
    }
    return any_lane(is_nan) ? __builtin_nanf("") : is_max ? largest_lane(best) : -largest_lane(-best);
}

INLINE float extreme_of(const float *x, word size, bool is_max) {
    if (size < STRIDE) return extreme_of_few(x, size, is_max);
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
    if (any_lane(nan_signs < 0)) return __builtin_nanf("");
    if (is_max) return largest_lane(at_least(at_least(best[0], best[1]), at_least(best[2], best[3])));
    return -largest_lane(-at_most(at_most(best[0], best[1]), at_most(best[2], best[3])));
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
    const word parts = min_word(tasks_for(sharing, args->size / LEAST_PART, LEAST_PART / 2), sharing->threads);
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

// The first place of a row's extreme, which is NaN if the row has one.
INLINE word place_of_extreme(const float *x, word size, bool is_max) {
    if (size < LANES) {
        word place = 0;
        float best = x[0];
        for (word i = 1; i < size; i++) {
            const bool wins = (best == best) & !(is_max ? x[i] <= best : x[i] >= best);
            place = wins ? i : place, best = wins ? x[i] : best;
        }
        return place;
    }
    const float best = extreme_of(x, size, is_max);
    const vfloat lanes = __builtin_convertvector(lane_numbers(), vfloat);
    for (word place = 0;; place += LANES) {
        const word start = min_word(place, size - LANES);
        const vfloat values = load(x + start);
        const vint is_extreme = (values == best) | (values != values);
        if (any_lane(is_extreme) || start == size - LANES)
            return start + (word)-largest_lane(choose(is_extreme, -lanes, splat(1 - LANES)));
    }
}

static struct schedule schedule_places(struct along *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer, 8 + args->size / 2);
}

INLINE void find_places(const struct along *args, const struct task *task, bool is_max) {
    const struct span rows = share(task, args->outer);
    const float *x = args->source;
    for (word row = rows.begin; row < rows.end; row++)
        ((int64 *)args->target)[row] = place_of_extreme(x + row * args->size, args->size, is_max);
}

KERNEL(place_of_max, struct along, schedule_places) { find_places(args, task, true); }
KERNEL(place_of_min, struct along, schedule_places) { find_places(args, task, false); }
