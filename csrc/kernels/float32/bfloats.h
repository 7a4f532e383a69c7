// Products of float32 tensors in bfloat16 arithmetic on x86, with sums in float32: on AMX, or with AVX-512 BF16.
//
// A row's terms come in runs, and each run is padded with zeros to whole chunks of 32. Weights are strips of 16
// columns, each [padded depth / 2][column][2]. One chunk of 16 rows, or of a strip, is a tile of AMX and is contiguous.
#pragma once

#include "layer.h"
#include "product.h"

#if defined(HAS_X86_BFLOATS)
#include "../integer/amx_unit.h"

enum { STRIP = BFLOAT_STRIP, CHUNK = BFLOAT_CHUNK, TILE_TERMS = AMX_ROWS * CHUNK };

#if !defined(AMX_STAND_IN)
INLINE void store_bfloats(uint16_t *to, vfloat first, vfloat second) {
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(first) : "v"(first), "v"(second));
    store((float *)to, first);
}
#else
INLINE void store_bfloats(uint16_t *to, vfloat first, vfloat second) {
    for (int i = 0; i < LANES; i++) to[i] = nearest_bfloat(first[i]), to[LANES + i] = nearest_bfloat(second[i]);
}
#endif

// Narrows `count` floats into chunks that are `step` terms apart.
INLINE void narrow_run(uint16_t *to, word step, const float *from, word count) {
    for (; count >= CHUNK; count -= CHUNK, from += CHUNK, to += step)
        UNROLL for (word at = 0; at < CHUNK; at += 2 * LANES)
            store_bfloats(to + at, load(from + at), load(from + at + LANES));
    if (!count) return;
    UNROLL for (word at = 0; at < CHUNK; at += 2 * LANES)
        store_bfloats(to + at, at < count ? load_upto(from + at, count - at) : splat(0),
                      at + LANES < count ? load_upto(from + at + LANES, count - at - LANES) : splat(0));
}

// Chunk `c` of row `i` is at `data + starts[c] + i / 16 * tile_step + i % 16 * 32`. The last tile is read whole.
struct narrowed_rows {
    const uint16_t *data;
    const int32_t *starts;
    word tile_step;
    word chunks, run;   // `run` is in terms.
    word lines, width;  // Each line has this many rows of the product.
    word pitch;         // From one line's first row to the next's. The sums of those between are dropped.
};

// Floats that the next call will narrow, and that may be fetched meanwhile.
struct upcoming_rows {
    const float *data;
    word floats;
};

// Adds to the product's rows from `top` on, with the weights of `depth`. That and `p->k` count the padding.
void multiply_rows(const struct product *p, const struct narrowed_rows *rows, word top, struct span depth,
                   struct span panels, struct upcoming_rows upcoming);

// As `dense_scratch` and `multiply`, for a band of a layer that is not pointwise.
word bfloat_window_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows);
void multiply_bfloat_windows(const struct layer *layer, const struct band *band, struct product product,
                             struct span panels, bool has_gaps);
#endif
