// The innermost loop of every matrix product: a tile of the result that stays in registers while it is summed.
#pragma once

#include "pointwise.h"

// The widest panel of the right-hand matrix, in vectors.
#define PANEL_VECTORS (REGISTERS == 32 ? 4 : 3)

// Some rows of a product with one panel.
struct strip {
    // Element (i, k) of the left-hand matrix is a[i * a_pitch + k], or rows[i][offsets[k]] if there are offsets.
    const float *a;
    word a_pitch;
    const float *const *rows;
    const int32_t *offsets;
    const float *b;  // `depth` rows of `columns` floats, each padded with zeros to whole vectors.
    float *c;
    word c_pitch;
    word depth, columns;
    // These three may be NULL. The addend is a residual, or the sums over earlier depths.
    const float *bias, *addend;
    const struct activation *activation;
    word addend_pitch;
    bool distant;  // Whether `c` and `addend` are likely to be outside the cache, and so worth fetching early.
    // Memory that a later strip will read. It is fetched a little at each step, so that the wait overlaps the
    // arithmetic.
    const void *upcoming;
    word upcoming_bytes;
};

void multiply_strip(const struct strip *strip, word rows);
