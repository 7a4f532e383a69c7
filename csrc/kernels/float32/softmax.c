// Softmax over the middle axis of [outer][size][inner].
#include "softmax.h"

// Rows this short are turned on their side, so that each lane has a row of its own.
enum { SHORT_ROW = LANES / 2 };

static void along_row(const float *x, float *y, word size, bool log) {
    float largest = largest_of(x, size), total = exponentiate(x, y, size, largest, false);
    if (!log) {
        scale_row(y, size, 1 / total);
        return;
    }
    float logarithm = __builtin_logf(total);
    for (word i = 0; i < size; i += LANES)
        store_upto(y + i, load_upto(x + i, size - i) - largest - logarithm, size - i);
}

// One softmax in each of `count` lanes.
static void down_columns(const float *x, float *y, word size, word pitch, word count, bool log) {
    vfloat largest = splat(-INFINITE), total = splat(0), piece = splat(0);
    for (word i = 0; i < size; i++) largest = at_least(load_upto(x + i * pitch, count), largest);
    for (word i = 0; i < size; i++) {
        vfloat shifted = load_upto(x + i * pitch, count) - largest, power = vexp_bounded(shifted);
        store_upto(y + i * pitch, log ? shifted : power, count);
        piece += power;
        // Adding up in pieces keeps the rounding error of a long sum small.
        if (i % 32 == 31 || i == size - 1) {
            total += piece;
            piece = splat(0);
        }
    }
    if (log)
        for (int lane = 0; lane < LANES; lane++) total[lane] = __builtin_logf(total[lane]);
    for (word i = 0; i < size; i++) {
        vfloat value = load_upto(y + i * pitch, count);
        store_upto(y + i * pitch, log ? value - total : value / total, count);
    }
}

static void short_rows(const float *x, float *y, word size, word count, bool log) {
    float turned[SHORT_ROW * LANES] = {0};
    for (word i = 0; i < size; i++)
        for (word row = 0; row < count; row++) turned[i * LANES + row] = x[row * size + i];
    down_columns(turned, turned, size, LANES, count, log);
    for (word i = 0; i < size; i++)
        for (word row = 0; row < count; row++) y[row * size + i] = turned[i * LANES + row];
}

static struct schedule schedule_softmax(struct softmax *args, const struct sharing *sharing) {
    const word lines = args->outer * divide_up(args->inner, LANES);
    return in_tasks(sharing, lines, 2 * args->size * min_word(args->inner, LANES));
}

KERNEL(softmax, struct softmax, schedule_softmax) {
    const word size = args->size, inner = args->inner;
    if (inner > 1) {
        word vectors = divide_up(inner, LANES);
        struct span part = share(task, args->outer * vectors);
        for (word i = part.begin; i < part.end; i++) {
            word column = i % vectors * LANES, start = i / vectors * size * inner + column;
            down_columns(args->x + start, args->y + start, size, inner, inner - column, args->log);
        }
        return;
    }
    struct span rows = share(task, args->outer);
    if (size <= SHORT_ROW) {
        for (word row = rows.begin; row < rows.end; row += LANES)
            short_rows(args->x + row * size, args->y + row * size, size, min_word(LANES, rows.end - row), args->log);
    } else {
        for (word row = rows.begin; row < rows.end; row++)
            along_row(args->x + row * size, args->y + row * size, size, args->log);
    }
}
