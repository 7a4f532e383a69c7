// A matrix product, cut into blocks that suit the caches.
//
// The right-hand matrix is packed as panels of `panel` columns, one after another, each with all its rows. The last
// panel is only as wide as it needs to be, in whole vectors.
#pragma once

#include "tile.h"

struct product {
    const float *a;  // The left-hand matrix, in either of the forms of `struct strip`.
    word a_pitch;
    const float *const *rows;
    const int32_t *offsets;
    const float *b;
    float *c;
    word c_pitch;
    word m, n, k, panel;
    const struct epilogue *epilogue;
    word row, column;  // Where `c` is in what the epilogue sees.
    bool distant;      // As in `struct strip`.
};

// Computes the columns of some panels.
void multiply(const struct product *product, struct span panels);

// Packs some panels of a `k` by `n` matrix with any strides.
void pack_panels(float *packed, const float *b, word k, word n, word k_stride, word n_stride, word panel,
                 struct span panels);

INLINE word packed_floats(word k, word n) { return k * round_up(n, LANES); }
