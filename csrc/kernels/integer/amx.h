// Products on Intel's matrix unit, from the same patches and panels as VNNI reads. Its eight registers hold up to 16
// rows of 64 bytes: here 0 to 3 are sums, 4 and 5 are patches, and 6 and 7 are weights.
#pragma once

#include "amx_unit.h"
#include "dot.h"

// Gives how many bytes of a patch each step takes: the most that divide it.
INLINE word amx_start(word pitch) {
    word step = 64;
    while (pitch % step) step -= DEPTH;
    struct amx_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.row_bytes[i] = (uint16_t)(i == 4 || i == 5 ? step : 64);
        shapes.rows[i] = (uint8_t)(i >= 6 ? step / DEPTH : AMX_ROWS);
    }
    AMX_CONFIGURE(shapes);
    return step;
}

// The sums of one or two runs of 16 patches with one or two vectors of a panel, into rows of four vectors.
INLINE void amx_multiply(bool tall, bool wide, const input *patches, word pitch, const int8_t *weights, word vectors,
                         word step, uintptr_t ahead, vint *sums) {
    const word weight_pitch = vectors * LANES * DEPTH, sum_pitch = 4 * sizeof(vint);
    AMX_ZERO(0);
    if (wide) AMX_ZERO(1);
    if (tall) AMX_ZERO(2);
    if (tall && wide) AMX_ZERO(3);
    for (word k = 0; k < pitch; k += step, weights += step / DEPTH * weight_pitch) {
        AMX_LOAD(4, patches + k, pitch);
        AMX_LOAD(6, weights, weight_pitch);
        AMX_DOT(0, 4, 6);
        if (wide) AMX_LOAD(7, weights + LANES * DEPTH, weight_pitch);
        if (wide) AMX_DOT(1, 4, 7);
        if (tall) AMX_LOAD(5, patches + AMX_ROWS * pitch + k, pitch);
        if (tall) AMX_DOT(2, 5, 6);
        if (tall && wide) AMX_DOT(3, 5, 7);
        for (word i = 0; ahead && i < step / DEPTH; i++, ahead += 64) __builtin_prefetch((const void *)ahead, 0, 2);
    }
    AMX_STORE(sums, sum_pitch, 0);
    if (wide) AMX_STORE(sums + 1, sum_pitch, 1);
    if (tall) AMX_STORE(sums + AMX_ROWS * 4, sum_pitch, 2);
    if (tall && wide) AMX_STORE(sums + AMX_ROWS * 4 + 1, sum_pitch, 3);
}
