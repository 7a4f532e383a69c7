// Sums, means and normalisation.
#include "../vector.h"

// Long sums are added up in pieces, which keeps their rounding error small.
enum { PIECE = 256 };
// So few are added sooner than a vector's lanes.
enum { FEW_TERMS = 7 };

// The sum of x - shift, or of its square.
INLINE float sum_row(const float *x, word size, float shift, bool squared) {
    vfloat total = splat(0);
    for (word start = 0; start < size; start += PIECE * LANES) {
        word end = min_word(size, start + PIECE * LANES), i = start;
        vfloat sums[4] = {0};
        for (; i + 4 * LANES <= end; i += 4 * LANES) {
            UNROLL for (int j = 0; j < 4; j++) {
                vfloat value = load(x + i + j * LANES) - shift;
                sums[j] = squared ? multiply_add(value, value, sums[j]) : sums[j] + value;
            }
        }
        for (; i < end; i += LANES) {
            vfloat value = choose(lane_numbers() < (int32_t)(end - i), load_upto(x + i, end - i) - shift, splat(0));
            sums[0] = squared ? multiply_add(value, value, sums[0]) : sums[0] + value;
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    return sum_lanes(total);
}

// Floats near their limit can overflow a sum whose quotient is finite.
static float divided_sum(const float *x, word size, float divisor) {
    float sum = sum_row(x, size, 0, false);
    if (__builtin_isfinite(sum)) return sum / divisor;
    double wide = 0;
    for (word i = 0; i < size; i++) wide += x[i];
    return (float)(wide / divisor);
}

static void sum_columns(const float *x, float *y, word rows, word pitch, struct span columns, float divisor) {
    const word piece = max_word(16, min_word(PIECE, 4096 / (columns.end - columns.begin)));
    for (word top = 0; top < rows; top += piece) {
        word end = min_word(rows, top + piece);
        for (word column = columns.begin; column < columns.end; column += LANES) {
            word left = columns.end - column, row = top;
            vfloat even = splat(0), odd = splat(0);
            for (; row + 1 < end; row += 2) {
                even += load_upto(x + row * pitch + column, left);
                odd += load_upto(x + (row + 1) * pitch + column, left);
            }
            if (row < end) even += load_upto(x + row * pitch + column, left);
            vfloat total = top ? load_upto(y + column, left) + (even + odd) : even + odd;
            store_upto(y + column, end == rows ? total / divisor : total, left);
        }
    }
}

// From [outer][size][inner] to [outer][parts][inner].
static void sum_parts(const struct sum *args, const struct task *task, const float *source, float *target, word size,
                      word parts, float divisor) {
    const word inner = args->inner, vectors = divide_up(inner, LANES);
    const struct span part = share(task, args->outer * parts * vectors);
    if (inner == 1 && parts == 1 && size <= FEW_TERMS) {
        for (word result = part.begin; result < part.end; result++) {
            double sum = 0;
            for (word i = 0; i < size; i++) sum += source[result * size + i];
            target[result] = (float)(sum / divisor);
        }
        return;
    }
    for (word result = part.begin / vectors; result * vectors < part.end; result++) {
        struct span rows = part_of(size, result % parts, parts);
        const float *x = source + (result / parts * size + rows.begin) * inner;
        if (inner == 1) {
            target[result] = divided_sum(x, rows.end - rows.begin, divisor);
            continue;
        }
        struct span columns = {max_word(part.begin - result * vectors, 0) * LANES,
                               min_word((part.end - result * vectors) * LANES, inner)};
        if (columns.begin < columns.end)
            sum_columns(x, target + result * inner, rows.end - rows.begin, inner, columns, divisor);
    }
}

static word sum_tasks(const struct sum *args, const struct sharing *sharing) {
    return tasks_for(sharing, args->outer * args->size, divide_up(args->inner, 8));
}

// With few results, each thread sums the rows that it is likely to have written, and then one adds up the sums.
static word count_parts(const struct sum *args, const struct sharing *sharing) {
    return args->outer < sum_tasks(args, sharing) && args->size >= 4 * sharing->threads ? sharing->threads : 1;
}

static struct schedule schedule_partial_sums(struct sum *args, const struct sharing *sharing) {
    args->parts = count_parts(args, sharing);
    return (struct schedule){.tasks = args->parts > 1 ? args->parts : 0, .rounds = 1};
}

KERNEL(partial_sums, struct sum, schedule_partial_sums) {
    sum_parts(args, task, args->x, args->partials, args->size, args->parts, 1);
}

static struct schedule schedule_sum(struct sum *args, const struct sharing *sharing) {
    args->parts = count_parts(args, sharing);
    if (args->parts > 1) return (struct schedule){.tasks = 1, .rounds = 1};
    args->partials = (float *)UNUSED_POINTER;
    const word results = args->outer * divide_up(args->inner, LANES);
    return (struct schedule){.tasks = min_word(sum_tasks(args, sharing), results), .rounds = 1};
}

KERNEL(sum, struct sum, schedule_sum) {
    if (args->parts > 1) sum_parts(args, task, args->partials, args->y, args->parts, 1, (float)args->divisor);
    else sum_parts(args, task, args->x, args->y, args->size, 1, (float)args->divisor);
}

static struct schedule schedule_norm(struct norm *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->rows, args->size);
}

KERNEL(norm, struct norm, schedule_norm) {
    const word size = args->size;
    const struct span rows = share(task, args->rows);
    for (word row = rows.begin; row < rows.end; row++) {
        const float *x = args->x + row * size, *scale = args->scale, *bias = args->bias;
        float *y = args->y + row * size;
        float mean = args->center ? divided_sum(x, size, (float)size) : 0;
        float factor = 1 / __builtin_sqrtf(sum_row(x, size, mean, true) / (float)size + word_float(args->epsilon));
        for (word i = 0; i < size; i += LANES) {
            vfloat value = (load_upto(x + i, size - i) - mean) * factor;
            if (scale) value = multiply_add(value, load_upto(scale + i, size - i), load_upto(bias + i, size - i));
            store_upto(y + i, value, size - i);
        }
    }
}
