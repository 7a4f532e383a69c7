// What float32/tile.c is to other processors.
#if defined(__aarch64__)
#include "floats.h"

// The tiles read and write only whole vectors, so these results go through a buffer.
static __attribute__((noinline)) void run_ragged_tiles(tile_table *table, struct tile_job *job,
                                                       const struct strip *strip, word rows) {
    enum { ROWS = 40 };
    const word vectors = divide_up(strip->columns, LANES);
    vfloat starts[MOST_VECTORS], sums[ROWS][MOST_VECTORS];
    for (word j = 0; j < vectors; j++) starts[j] = bias_of(strip, (int)j, (int)vectors);
    job->starts = starts;
    job->addend = NULL;
    job->activation = IDENTITY;
    job->c_pitch = sizeof sums[0];
    for (word top = 0; top < rows; top += ROWS) {
        const word height = min_word(ROWS, rows - top);
        job->c = sums;
        run_tiles(table, job, height, vectors);
        for (word i = 0; i < height; i++) {
            if (vectors == 1) store_results(strip, top + i, 1, 1, sums[i]);
            else if (vectors == 2) store_results(strip, top + i, 1, 2, sums[i]);
            else if (vectors == 3) store_results(strip, top + i, 1, 3, sums[i]);
            else store_results(strip, top + i, 1, 4, sums[i]);
        }
    }
}

void run_float_tiles(tile_table *table, struct tile_job *job, const struct strip *strip, word rows) {
    static const vfloat zeros[MOST_VECTORS];
    if (strip->columns % LANES) return run_ragged_tiles(table, job, strip, rows);
    const struct activation *activation = strip->activation;
    vfloat bounds[5];
    job->activation = activation ? activation->kind : IDENTITY;
    if (job->activation != IDENTITY) {
        const word numbers[] = {activation->low, activation->high, activation->slope, activation->offset,
                                activation->shift};
        UNROLL for (int i = 0; i < 5; i++) bounds[i] = splat(word_float(numbers[i]));
    }
    job->bounds = bounds;
    job->starts = strip->bias ? (const void *)strip->bias : zeros;
    job->addend = strip->addend;
    job->addend_pitch = strip->addend_pitch * (word)sizeof(float);
    job->c = strip->c;
    job->c_pitch = strip->c_pitch * (word)sizeof(float);
    run_tiles(table, job, rows, strip->columns / LANES);
}

void multiply_strip(const struct strip *strip, word rows) {
    const word bytes = strip->depth * (word)sizeof(float);
    struct tile_job job;
    job.a = strip->a;
    job.a_pitch = strip->a_pitch * (word)sizeof(float);
    job.rows = strip->rows;
    job.offsets = strip->offsets;
    job.ungrouped = strip->offsets && !strip->has_quads ? bytes : bytes % VECTOR_BYTES;
    job.grouped = bytes - job.ungrouped;
    job.panel = strip->b;
    job.fetch = strip->upcoming_bytes ? (word)((uintptr_t)strip->upcoming - (uintptr_t)strip->b) : 0;
    if (strip->offsets) run_float_tiles(core_in_order ? &gathered_tiles_in_order : &gathered_tiles, &job, strip, rows);
    else run_float_tiles(core_in_order ? &float_tiles_in_order : &float_tiles, &job, strip, rows);
}
#endif
