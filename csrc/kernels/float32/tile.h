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
    bool has_quads;  // Whether each four offsets, from the first on, are those of neighbours. Only aarch64 asks.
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

// The rest is for a tile of `height` rows from `top` on, and `vectors` wide. Both sizes are known at compile time.

enum { CACHE_LINE = 64 };

INLINE vfloat bias_of(const struct strip *strip, int vector, int vectors) {
    const word left = vector < vectors - 1 ? LANES : strip->columns - vector * LANES;
    return strip->bias ? load_upto(strip->bias + vector * LANES, left) : splat(0);
}

INLINE void fetch_results(const struct strip *strip, word top, int height, int vectors) {
    if (!strip->distant) return;
    const word c_pitch = strip->c_pitch, addend_pitch = strip->addend_pitch;
    for (int i = 0; i < height; i++) {
        UNROLL for (int j = 0; j < vectors * LANES; j += CACHE_LINE / sizeof(float)) {
            __builtin_prefetch(strip->c + (top + i) * c_pitch + j, 1, 2);
            if (strip->addend) __builtin_prefetch(strip->addend + (top + i) * addend_pitch + j, 0, 2);
        }
    }
}

// Adds the addend, applies the activation and stores.
INLINE void store_results(const struct strip *strip, word top, int height, int vectors, vfloat *sums) {
    const word last = strip->columns - (vectors - 1) * LANES, pitch = strip->c_pitch;
    if (strip->addend) {
        const float *addend = strip->addend + top * strip->addend_pitch;
        UNROLL for (int i = 0; i < height; i++, addend += strip->addend_pitch)
            UNROLL for (int j = 0; j < vectors; j++)
                sums[i * vectors + j] +=
                    j < vectors - 1 ? load(addend + j * LANES) : load_last(addend + j * LANES, last);
    }
    if (strip->activation) activate(sums, height * vectors, strip->activation);
    float *c = strip->c + top * pitch;
    UNROLL for (int i = 0; i < height; i++, c += pitch) {
        UNROLL for (int j = 0; j < vectors - 1; j++) store(c + j * LANES, sums[i * vectors + j]);
        store_last(c + (vectors - 1) * LANES, sums[i * vectors + vectors - 1], last);
    }
}
