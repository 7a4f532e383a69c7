// Elementwise work: a list of instructions, each applied in turn to a block that stays in the first-level cache.
#pragma once

#include "subnormals.h"

// A rectangle of the result, and its place in the whole.
struct block {
    float *data;
    word pitch, rows, columns;
    word outer[2], row, column;
};

void apply_instructions(const struct instruction *instructions, word count, const struct block *block);

// `count` must be known at compile time, so that `values` stay in registers.
INLINE void activate(vfloat *values, int count, const struct activation *activation) {
    vfloat low = splat(word_float(activation->low)), high = splat(word_float(activation->high));
    if (activation->kind == FLOORED) {
        UNROLL for (int i = 0; i < count; i++) values[i] = at_least(values[i], low);
    } else if (activation->kind == CLAMPED) {
        UNROLL for (int i = 0; i < count; i++) values[i] = clamp(values[i], low, high);
    } else if (activation->kind == GATED) {
        vfloat slope = splat(word_float(activation->slope)), offset = splat(word_float(activation->offset));
        vfloat shift = splat(word_float(activation->shift));
        UNROLL for (int i = 0; i < count; i++)
            values[i] = multiply_add(values[i], clamp(multiply_add(values[i], slope, offset), low, high), shift);
    }
}

// Applies an epilogue's instructions to results that are already stored, of which `data` is at (`row`, `column`).
INLINE void finish_block(const struct epilogue *epilogue, float *data, word pitch, word rows, word columns, word row,
                         word column) {
    if (!epilogue->count) return;
    struct block block = {data, pitch, rows, columns, {0, 0}, row, column};
    const float_mode mode = flush_subnormals(false);
    apply_instructions((const struct instruction *)(epilogue + 1), epilogue->count, &block);
    restore_mode(mode);
}
