// A matrix product, cut into blocks that suit the caches.
//
// The right-hand matrix is packed as panels of `panel` columns, one after another, each with all its rows. The last
// panel is only as wide as it needs to be, in whole vectors.
#pragma once

#include "tile.h"

// Older compilers come with assemblers that lack AMX.
#if (defined(__AVX512F__) || (defined(AMX_STAND_IN) && defined(__AVX2__))) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_X86_BFLOATS
#endif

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
    // If this is not 0, `b` is in the form that paired.c reads, in blocks of this depth, and `scratch` is for its rows.
    word paired_depth;
    word arithmetic;  // Unless it is IN_FLOATS, `b` and `scratch` are for `multiply_narrowed`.
    void *scratch;
};

// What some columns from row `top` on need in order to add a part of the depth. The caller says where `a` and `b` are.
INLINE struct strip strip_of(const struct product *p, word top, word left, word columns, struct span depth) {
    const struct epilogue *epilogue = p->epilogue;
    const bool first = depth.begin == 0;
    struct strip strip = {
        .c = p->c + top * p->c_pitch + left,
        .c_pitch = p->c_pitch,
        .depth = depth.end - depth.begin,
        .columns = columns,
        .bias = first && epilogue->bias ? epilogue->bias + p->column + left : NULL,
        .distant = first && p->distant,
        .activation = depth.end == p->k ? &epilogue->activation : NULL,
    };
    if (!first) {
        strip.addend = strip.c;
        strip.addend_pitch = p->c_pitch;
    } else if (epilogue->residual) {
        strip.addend = epilogue->residual + (p->row + top) * epilogue->pitch + p->column + left;
        strip.addend_pitch = epilogue->pitch;
    }
    return strip;
}

// As `has_quads` in `struct strip`.
INLINE bool gathers_quads(const struct product *p) {
    if (!p->offsets) return false;
    for (const int32_t *at = p->offsets, *end = at + p->k / 4 * 4; at < end; at += 4)
        if (at[1] != at[0] + 1 || at[2] != at[0] + 2 || at[3] != at[0] + 3) return false;
    return true;
}

// Computes the columns of some panels.
void multiply(const struct product *product, struct span panels);
void multiply_paired(const struct product *product, struct span panels);
void multiply_narrowed(const struct product *product, struct span panels);

// The scratch memory that a product of up to `rows` rows needs, in bytes.
word product_scratch(word rows, word paired_depth, word arithmetic);
word paired_scratch(word rows, word paired_depth);
word narrowed_scratch(word rows);

// The sizes that decide how a product is shared out. Its rows come in runs of `row_size`, which stay together.
struct product_shape {
    word rows, row_size, depth, columns, panel, paired_depth, arithmetic;
};

// Tasks for `down` parts of the rows by `across` parts of the panels, in each round.
struct task_grid {
    word down, across, rounds;
};

struct task_grid product_grid(const struct sharing *sharing, struct product_shape shape);

// The rounds of a product that is shared in `down` parts of rows.
word product_rounds(const struct sharing *sharing, struct product_shape shape, word down);

// Weights are read where a model's file has them, which need not be aligned.
typedef float loose_float __attribute__((aligned(1)));

// Packs some panels of a `k` by `n` matrix with any strides.
void pack_panels(float *packed, const float *b, word k, word n, word k_stride, word n_stride, word panel,
                 struct span panels);

INLINE word packed_floats(word k, word n) { return k * round_up(n, LANES); }
