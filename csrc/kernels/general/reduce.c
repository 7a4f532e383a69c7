// Work along the middle axis of [outer, size, inner]: reductions, the places of extremes, and running totals.
#include "types.h"

enum { COLUMNS = 256, STRANDS = 32 };

// Some adjacent columns of one outer slice.
struct strip {
    word slice, column, columns;
};

INLINE word strips(const struct along *args) { return args->outer * divide_up(args->inner, COLUMNS); }

INLINE struct strip strip_at(const struct along *args, word index) {
    if (args->inner <= COLUMNS) return (struct strip){index, 0, args->inner};
    word across = divide_up(args->inner, COLUMNS), column = index % across * COLUMNS;
    return (struct strip){index / across, column, min_word(COLUMNS, args->inner - column)};
}

static struct schedule schedule_strips(struct along *args, const struct sharing *sharing) {
    return in_tasks(sharing, strips(args), 1 + args->size * min_word(args->inner, COLUMNS) / 4);
}

static struct schedule schedule_lines(struct along *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->outer * args->inner, 2 * args->size);
}

#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))

// A long contiguous run is folded into STRANDS independent totals first, so that the compiler can vectorise it.
#define REDUCE(name, type, total, combine)                                                         \
    INLINE total name##_of_run(const type *x, word size) {                                         \
        total result = x[0], strands[STRANDS];                                                     \
        word done = 1;                                                                             \
        if (size >= 2 * STRANDS) {                                                                 \
            for (word i = 0; i < STRANDS; i++) strands[i] = x[i];                                  \
            for (done = STRANDS; done + STRANDS <= size; done += STRANDS)                          \
                for (word i = 0; i < STRANDS; i++) strands[i] = combine(strands[i], (total)x[done + i]); \
            result = strands[0];                                                                   \
            for (word i = 1; i < STRANDS; i++) result = combine(result, strands[i]);               \
        }                                                                                          \
        for (; done < size; done++) result = combine(result, (total)x[done]);                      \
        return result;                                                                             \
    }                                                                                              \
    KERNEL(name, struct along, schedule_strips) {                                                  \
        struct span part = share(task, strips(args));                                              \
        word size = args->size, inner = args->inner;                                               \
        for (word index = part.begin; index < part.end; index++) {                                 \
            struct strip strip = strip_at(args, index);                                            \
            const type *x = (const type *)args->source + strip.slice * size * inner + strip.column; \
            type *y = (type *)args->target + strip.slice * inner + strip.column;                   \
            if (inner == 1) {                                                                      \
                *y = (type)name##_of_run(x, size);                                                 \
                continue;                                                                          \
            }                                                                                      \
            total totals[COLUMNS];                                                                 \
            for (word i = 0; i < strip.columns; i++) totals[i] = x[i];                             \
            for (word row = 1; row < size; row++)                                                  \
                for (word i = 0; i < strip.columns; i++) totals[i] = combine(totals[i], (total)x[row * inner + i]); \
            for (word i = 0; i < strip.columns; i++) y[i] = (type)totals[i];                       \
        }                                                                                          \
    }

// Where the walk along one of the outer * inner lines begins.
INLINE word line_start(const struct along *args, word line) {
    word size = args->size, inner = args->inner;
    word first = inner == 1 ? line * size : line / inner * size * inner + line % inner;
    return args->is_reversed ? first + (size - 1) * inner : first;
}

#define SCAN(name, type, total, combine, identity)                                               \
    INLINE void name##_of_strip(struct along args, word at, word columns) {                      \
        total running[COLUMNS];                                                                  \
        for (word i = 0; i < columns; i++) running[i] = identity;                                \
        for (word row = 0; row < args.size; row++, at += args.is_reversed ? -args.inner : args.inner) { \
            const type *x = (const type *)args.source + at;                                      \
            type *y = (type *)args.target + at;                                                  \
            INDEPENDENT for (word i = 0; i < columns; i++) {                                     \
                const total next = combine(running[i], x[i]);                                    \
                y[i] = (type)(args.is_exclusive ? running[i] : next);                            \
                running[i] = next;                                                               \
            }                                                                                    \
        }                                                                                        \
    }                                                                                            \
    KERNEL(name, struct along, schedule_strips) {                                                \
        const struct span part = share(task, strips(args));                                      \
        for (word index = part.begin; index < part.end; index++) {                               \
            const struct strip strip = strip_at(args, index);                                    \
            const word at = line_start(args, strip.slice * args->inner + strip.column);          \
            if (args->inner == 1) name##_of_strip(*args, at, 1);                                 \
            else name##_of_strip(*args, at, strip.columns);                                      \
        }                                                                                        \
    }

// `loses` is the comparison by which a value fails to beat the best. A NaN never loses, and ends the search.
#define ARGREDUCE(name, type, loses)                                                    \
    KERNEL(name, struct along, schedule_lines) {                                        \
        struct span part = share(task, args->outer * args->inner);                      \
        word size = args->size, step = args->is_reversed ? -args->inner : args->inner;  \
        for (word line = part.begin; line < part.end; line++) {                         \
            const type *x = (const type *)args->source + line_start(args, line);        \
            type best = x[0];                                                           \
            word found = 0;                                                             \
            for (word i = 1; i < size && best == best; i++)                             \
                if (!(x[i * step] loses best)) best = x[i * step], found = i;           \
            ((int64 *)args->target)[line] = args->is_reversed ? size - 1 - found : found; \
        }                                                                               \
    }

#define TOTALS(type, total)                           \
    REDUCE(reduce_sum_##type, type, total, PLUS)      \
    REDUCE(reduce_prod_##type, type, total, TIMES)    \
    SCAN(scan_sum_##type, type, total, PLUS, 0)       \
    SCAN(scan_prod_##type, type, total, TIMES, 1)
#define WRAPPING_TOTALS(type) TOTALS(type, type)
#define FLOAT_TOTALS(type) TOTALS(type, float64)
EACH_UNSIGNED(WRAPPING_TOTALS)
EACH_FLOAT(FLOAT_TOTALS)

#define EXTREMES(type)                               \
    REDUCE(reduce_max_##type, type, type, LARGER)    \
    REDUCE(reduce_min_##type, type, type, SMALLER)   \
    ARGREDUCE(argreduce_max_##type, type, <=)        \
    ARGREDUCE(argreduce_min_##type, type, >=)
EACH_NUMBER(EXTREMES)
