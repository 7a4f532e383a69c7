// What integer/tiles.h is to other processors.
#pragma once

#include "../integer/panel.h"
#include "tile_vectors.h"

INLINE tile_table *integer_tiles(void) {
#if defined(MATRIX)
    return &square_tiles;
#elif defined(QUADS)
    return core_in_order ? &quad_tiles_in_order : &quad_tiles;
#else
    return &short_tiles;
#endif
}

// The tiles write only whole vectors, so these results go through a buffer.
static __attribute__((noinline)) void run_ragged_tiles(const struct panel *panel, struct tile_job *job, word vectors) {
    const size_t size = panel->gives_floats ? sizeof(float) : 1;
    char *y = job->c;
    const word pitch = job->c_pitch;
    vfloat results[8 * ROWS][VECTORS];
    job->c_pitch = sizeof results[0];
    for (word top = 0; top < panel->rows; top += 8 * ROWS) {
        const word height = min_word(8 * ROWS, panel->rows - top);
        job->c = results;
        run_tiles(integer_tiles(), job, height, vectors);
        for (word i = 0; i < height; i++, y += pitch) memcpy(y, results[i], (size_t)panel->columns * size);
    }
}

static void multiply_panel(const struct panel *panel) {
    const word vectors = divide_up(panel->columns, LANES), size = panel->gives_floats ? sizeof(float) : 1;
    struct tile_vectors terms;
    take_vectors(&terms, panel->scalings, vectors);
    const vfloat float_bounds[3] = {splat(word_float(panel->grid.low)), splat(word_float(panel->grid.high))};
    const word bytes = panel->pitch * (word)sizeof(input);
    struct tile_job job;
    job.a = panel->patches;
    job.a_pitch = bytes;
    job.ungrouped = PANEL_DEPTH == 8 ? 0 : bytes % VECTOR_BYTES;
    job.grouped = bytes - job.ungrouped;
    job.panel = panel->weights;
    // After a layer's last panel comes the next layer's first.
    job.fetch = vectors * LANES * panel->pitch;
    job.c = (char *)panel->y + panel->y_start * size;
    job.c_pitch = panel->y_pitch * size;
    aim_at_vectors(&job, &terms);
    job.row_terms = panel->weight_zeros == NO_ZERO ? NULL : panel->patch_sums;
    job.gives_floats = panel->gives_floats;
    job.bounds = panel->gives_floats ? (const void *)float_bounds : &panel->rounding;
    if (panel->columns % LANES) run_ragged_tiles(panel, &job, vectors);
    else run_tiles(integer_tiles(), &job, panel->rows, vectors);
}
