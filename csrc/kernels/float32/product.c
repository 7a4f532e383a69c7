#include "product.h"

// A panel of this depth, the next one and the rows that they multiply fit any second-level cache.
enum { MOST_DEPTH = 512, FEW_ROWS = 48 };

static word rows_per_block(const struct product *p, word depth, word columns) {
    // Small weights stay in the cache, so take few rows at a time, and read and write each row once.
    if (p->k * columns * (word)sizeof(float) <= cache_bytes / 4) return p->m < 2 * FEW_ROWS ? p->m : FEW_ROWS;
    word most = max_word(FEW_ROWS, cache_bytes * 3 / 8 / (word)sizeof(float) / depth);
    return divide_up(p->m, divide_up(p->m, most));
}

// aarch64 loads four terms of a row at once.
#if defined(__aarch64__)
enum { TERMS_TOGETHER = 4 };
#else
enum { TERMS_TOGETHER = 1 };
#endif

void multiply(const struct product *p, struct span panels) {
    const struct epilogue *epilogue = p->epilogue;
    const word begin = panels.begin * p->panel, end = min_word(panels.end * p->panel, p->n);
    if (begin >= end || p->m <= 0) return;
#if defined(__AVX512F__)
    if (p->paired_depth) return multiply_paired(p, panels);
#endif
#if defined(__aarch64__) || defined(HAS_X86_BFLOATS)
    if (p->arithmetic != IN_FLOATS) return multiply_narrowed(p, panels);
#endif
    // The cuts in depth decide the rounding, so they must not depend on how rows are shared out.
    const word depth = round_up(divide_up(p->k, divide_up(p->k, MOST_DEPTH)), TERMS_TOGETHER);
    const bool has_quads = TERMS_TOGETHER > 1 && gathers_quads(p);
    const word block = rows_per_block(p, depth, end - begin);
    const bool streamed = p->k * (end - begin) * (word)sizeof(float) > cache_bytes / 4;

    for (word top = 0, rows; top < p->m; top += rows) {
        rows = p->m - top < block + block / 4 ? p->m - top : block;
        for (word k = 0; k < p->k; k += depth) {
            bool last = k + depth >= p->k;
            for (word left = begin; left < end; left += p->panel) {
                word columns = min_word(p->panel, end - left), width = round_up(columns, LANES);
                struct strip strip = strip_of(p, top, left, columns, (struct span){k, min_word(k + depth, p->k)});
                strip.b = p->b + left * p->k + k * width;
                if (p->offsets) {
                    strip.rows = p->rows + top;
                    strip.offsets = p->offsets + k;
                    strip.has_quads = has_quads;
                } else {
                    strip.a = p->a + top * p->a_pitch + k;
                    strip.a_pitch = p->a_pitch;
                }
                if (streamed || top == 0) {
                    // After the last panel of all come those of the next task, which this thread is likely to run.
                    bool wraps = left + p->panel >= end && !(last && top + rows == p->m && end < p->n);
                    word next_left = wraps ? begin : left + p->panel, next_k = wraps ? (last ? 0 : k + depth)
                                                                               : next_left < end ? k
                                                                                                 : 0;
                    word next_width = round_up(min_word(p->panel, p->n - next_left), LANES);
                    strip.upcoming = p->b + next_left * p->k + next_k * next_width;
                    strip.upcoming_bytes = min_word(depth, p->k - next_k) * next_width * (word)sizeof(float);
                } else if (!p->offsets && top + rows < p->m) {
                    // The weights are in the cache, so each panel fetches its share of the next rows.
                    word floats = min_word(block, p->m - top - rows) * p->a_pitch;
                    struct span part = part_of(floats, left / p->panel - panels.begin, panels.end - panels.begin);
                    strip.upcoming = p->a + (top + rows) * p->a_pitch + part.begin;
                    strip.upcoming_bytes = (part.end - part.begin) * (word)sizeof(float);
                }
                multiply_strip(&strip, rows);
                if (last) finish_block(epilogue, strip.c, p->c_pitch, rows, columns, p->row + top, p->column + left);
            }
        }
    }
}

word product_scratch(__attribute__((unused)) word rows, __attribute__((unused)) word paired_depth,
                     __attribute__((unused)) word arithmetic) {
#if defined(__AVX512F__)
    if (paired_depth) return paired_scratch(rows, paired_depth);
#endif
#if defined(__aarch64__) || defined(HAS_X86_BFLOATS)
    if (arithmetic != IN_FLOATS) return narrowed_scratch(rows);
#endif
    return 0;
}

static struct schedule schedule_matmul(struct matmul *args, const struct sharing *sharing) {
    const struct product_shape shape = {
        args->matrices * args->m, 1, args->k, args->n, args->panel, args->paired_depth, args->arithmetic};
    const struct task_grid grid = product_grid(sharing, shape);
    args->column_parts = grid.across;
    return (struct schedule){
        .tasks = grid.down * grid.across,
        .rounds = grid.rounds,
        .scratch = product_scratch(args->m, args->paired_depth, args->arithmetic),
    };
}

KERNEL(matmul, struct matmul, schedule_matmul) {
    const float_mode mode = flush_subnormals(true);
    word across = args->column_parts, down = task->count / across;
    struct span rows = part_of(args->matrices * args->m, task->index / across, down);
    struct span panels = part_of(divide_up(args->n, args->panel), task->index % across, across);
    for (word row = rows.begin; row < rows.end;) {
        word matrix = row / args->m, top = row % args->m;
        word left = args->pairs ? args->pairs[2 * matrix] : matrix,
             right = args->pairs ? args->pairs[2 * matrix + 1] : matrix;
        struct product product = {
            .a = args->a + (left * args->m + top) * args->a_pitch,
            .a_pitch = args->a_pitch,
            .b = args->b + right * packed_floats(args->k, args->n),
            .c = args->c + row * args->c_pitch,
            .c_pitch = args->c_pitch,
            .m = min_word(args->m - top, rows.end - row),
            .n = args->n,
            .k = args->k,
            .panel = args->panel,
            .epilogue = &args->epilogue,
            .row = row,
            .paired_depth = args->paired_depth,
            .arithmetic = args->arithmetic,
            .scratch = task->scratch,
            .distant = args->m * args->n * (word)sizeof(float) > cache_bytes / 2,
        };
        multiply(&product, panels);
        row += product.m;
    }
    restore_mode(mode);
}
