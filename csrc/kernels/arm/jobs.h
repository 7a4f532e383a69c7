// What the routines of csrc/assembly take. That reads this file, so every member is a pointer or a word.
#pragma once

#include "../vector.h"

enum { MOST_HEIGHT = 8, MOST_VECTORS = 4, VECTOR_BYTES = 16 };

enum { CLAMPING = 2 };
_Static_assert(IDENTITY == 0 && FLOORED == 1 && (int)CLAMPED == CLAMPING && GATED == 3, "the tiles branch on these");

// The terms that are summed in half precision, before their sum is added to a float.
enum { HALF_RUN = 64 };

// Tiles of a product with one panel, one below another. Pitches and lengths are in bytes.
// `a`, `rows`, `c`, `addend` and `row_terms` are moved past the rows that are done.
struct tile_job {
    const void *a;
    word a_pitch;
    const float *const *rows;  // With `offsets`, as in `struct strip`.
    const int32_t *offsets;
    word second_line, third_line;  // Of a depthwise window, from `a`.
    word grouped, ungrouped;  // Of each row: what is loaded in whole vectors, and the rest.
    const void *panel;
    word fetch;  // How far from the panel the memory is that a later job will read.
    void *c;
    word c_pitch;
    // These have a vector for each of the tile's.
    const void *starts, *scales, *biases, *zeros;
    const void *row_terms;  // A float that scales each row, or the sum of its integers. The latter may be NULL.
    const float *addend;
    word addend_pitch;
    word activation, gives_floats;
    const void *bounds;  // Vectors: an activation's five numbers, or the bounds and the zero point of `narrow`.
};

// By vectors and then height, each less 1. Tiles that do not fit the registers are NULL.
typedef void tile_routine(struct tile_job *job, word count);
typedef tile_routine *const tile_table[MOST_VECTORS][MOST_HEIGHT];

enum { DEPTHWISE_PIXELS = 4, ROUNDED_BYTES = 48 };

// Adds chunks of rounded rows, times codes with their meanings, to the totals. See kernels/blocks.
struct block_job {
    const void *rows;  // A pointer for each.
    const void *codes, *meanings;
    void *totals;
    word chunks;
};

typedef void block_routine(const struct block_job *job);

// Transforms every channel of a 6x6 patch, as `scatter_patch` does. Offsets are in bytes.
struct patch_job {
    const float *const *pixels;
    word last;  // The offset of the last vector of channels.
    float *points;
    word stride;
};

#pragma GCC visibility push(hidden)
// c = activation(starts + a * panel + addend)
extern tile_table float_tiles, float_tiles_in_order, gathered_tiles, gathered_tiles_in_order, bfloat_tiles;
// c = a * panel, in halves. A vector of them gives two of floats, and the rows of `c` have no gaps.
extern tile_table half_tiles, half_tiles_in_order;
// c = activation(starts + a * scales * row_terms + addend)
extern tile_table scaling_tiles;
// c = (starts + a * panel - zeros * row_terms) * scales + biases, as bytes or as floats
extern tile_table quad_tiles, quad_tiles_in_order, short_tiles, square_tiles;
// The same for pixels that are `a_pitch` apart in lines. By the core's order, then the stride and the pixels, less 1.
extern tile_routine *const quad_depthwise[2][2][DEPTHWISE_PIXELS], *const short_depthwise[2][2][DEPTHWISE_PIXELS];
// Four rows by a `struct byte_panel`, by the stretches in a chunk, less 1.
extern block_routine *const block_tiles[2];
// One row by one strip, by its bits and then as above. These set the total, and do not add to it.
extern block_routine *const block_rows[9][2];
extern void (*const winograd_patches[1])(const struct patch_job *job);
#pragma GCC visibility pop

// Tiles differ in height by one at most: a short last tile would have too few sums to hide their latency.
INLINE void run_tiles(tile_table *table, struct tile_job *job, word rows, word vectors) {
    tile_routine *const *by_height = (*table)[vectors - 1];
    word tallest = vectors == 4 ? 5 : vectors == 3 ? 6 : MOST_HEIGHT;
    if (!by_height[tallest - 1]) tallest--;
    const word count = divide_up(rows, tallest), height = rows / count, taller = rows % count;
    if (taller) by_height[height](job, taller);
    by_height[height - 1](job, count - taller);
}
