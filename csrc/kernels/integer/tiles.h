// A block of patches times one panel, in tiles whose sums stay in registers. aarch64 has its own, in ../arm.
#pragma once

#include "panel.h"
#if defined(AMX)
#include "amx.h"
#endif

INLINE vint load_weights(const int8_t *from) {
#if DEPTH == 4
    return (vint)load_bytes(from);
#elif defined(__AVX512F__)
    return (vint)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)from));
#elif defined(__AVX2__)
    return (vint)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
#elif defined(X86)
    __m128i bytes = _mm_loadl_epi64((const void *)from);
    return (vint)_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);
#elif defined(__ARM_NEON)
    return (vint)vmovl_s8(vld1_s8(from));
#else
    typedef int16_t vshort __attribute__((vector_size(16)));
    return (vint)(vshort){from[0], from[1], from[2], from[3], from[4], from[5], from[6], from[7]};
#endif
}

// `dot`, with the same inputs in every lane.
INLINE vint dot_shared(vint sums, const input *inputs, vint weights) {
    int32_t shared;
    memcpy(&shared, inputs, sizeof shared);
#if defined(__ARM_NEON)
    int16x4_t pair = (int16x4_t)vdup_n_s32(shared);
    int32x4_t half = vmlal_lane_s16((int32x4_t)sums, vget_low_s16(unzipped(weights)), pair, 0);
    return (vint)vmlal_lane_s16(half, vget_high_s16(unzipped(weights)), pair, 1);
#else
    return dot(sums, splat_int(shared), weights);
#endif
}

// Results in floats, and those whose last vector is not whole.
static __attribute__((noinline)) void store_any_tile(const struct panel *restrict panel, vint sums[ROWS][VECTORS],
                                                     word row, word rows) {
    const struct grid grid = panel->grid;
    if (panel->gives_floats && panel->columns == VECTORS * LANES) {
        float *y = (float *)panel->y + panel->y_start + row * panel->y_pitch;
        for (word r = 0; r < rows; r++, y += panel->y_pitch)
            UNROLL for (int v = 0; v < VECTORS; v++)
                store_floats(y + v * LANES, scaled(sums[r][v], &panel->scalings[v]), LANES, &grid);
        return;
    }
    for (word v = 0; v * LANES < panel->columns; v++) {
        const struct scaling scaling = panel->scalings[v];
        word at = panel->y_start + row * panel->y_pitch + v * LANES, left = min_word(panel->columns - v * LANES, LANES);
        for (word r = 0; r < rows; r++, at += panel->y_pitch) {
            vfloat steps = scaled(sums[r][v], &scaling);
            if (panel->gives_floats) store_floats((float *)panel->y + at, steps, left, &grid);
            else store_bytes((uint8_t *)panel->y + at, narrow(&panel->rounding, steps, steps, steps, steps), left);
        }
    }
}

// Straight-line code: with a branch in here, GCC spills the sums inside the loop that makes them.
INLINE void store_byte_tile(const struct panel *panel, vint sums[ROWS][VECTORS], word row, int rows, int vectors) {
    const int together = vectors > 2 ? 1 : 4 / vectors;  // Narrow tiles fill `narrow` with several rows.
    const word pitch = panel->y_pitch, columns = HAS_BYTE_MASKS ? panel->columns : vectors * LANES;
    uint8_t *y = (uint8_t *)panel->y + panel->y_start + row * pitch;
    UNROLL for (int r = 0; r < rows; r += together) {
        vfloat steps[4];
        UNROLL for (int i = 0; i < 4; i++) {
            int v = i % vectors, source = r + i / vectors;
            steps[i] =
                source < rows && i / vectors < together ? scaled(sums[source][v], &panel->scalings[v]) : steps[0];
        }
        vbyte bytes = narrow(&panel->rounding, steps[0], steps[1], steps[2], steps[3]);
        UNROLL for (int i = 0; i < together; i++)
            if (r + i < rows)
                store_some(y + (r + i) * pitch, from_piece(bytes, i, vectors * LANES), columns, vectors * LANES);
    }
}

#if defined(AMX)
// The first tile of every 32 rows has the matrix unit multiply them all. It may read 15 patches past the last.
INLINE void add_products(const struct panel *panel, vint sums[ROWS][VECTORS], word row, int rows, int vectors) {
    const word pitch = panel->pitch, within = row % (2 * AMX_ROWS);
    for (int v = 0; v < vectors && !within; v += 2) {
        // The first four calls fetch the next panel between them.
        const word call = row / AMX_ROWS + v / 2;
        const uintptr_t ahead =
            call < VECTORS ? (uintptr_t)panel->weights + (uintptr_t)((vectors + call) * LANES * pitch) : 0;
        amx_multiply(panel->rows - row > AMX_ROWS, v + 1 < vectors, panel->patches + row * pitch, pitch,
                     panel->weights + v * LANES * DEPTH, vectors, panel->step, ahead, &panel->products[0][v]);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] += panel->products[within + r][v];
}
#else
INLINE void add_products(const struct panel *panel, vint sums[ROWS][VECTORS], word row, int rows, int vectors) {
    const word pitch = panel->pitch;
    const input *inputs = panel->patches + row * pitch, *end = inputs + pitch;
    const int8_t *from = panel->weights;
    // The first few tiles fetch the next panel between them. After a layer's last panel comes the next layer's first.
    word tile = row / ROWS;
    uintptr_t ahead = (uintptr_t)from + (tile < vectors ? (uintptr_t)((vectors + tile) * LANES * pitch) : 0);
    do {
        if (vectors == VECTORS) __builtin_prefetch((const void *)ahead, 0, 2);
        ahead += LANES * DEPTH;
        vint weights[VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) weights[v] = load_weights(from + v * LANES * DEPTH);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] = dot_shared(sums[r][v], inputs + r * pitch, weights[v]);
        from += vectors * LANES * DEPTH;
    } while ((inputs += DEPTH) < end);
}
#endif

INLINE void multiply_tile(const struct panel *panel, word row, int rows, int vectors) {
    vint sums[ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = panel->scalings[v].start;
    if (panel->weight_zeros == ONE_ZERO) {
        UNROLL for (int r = 0; r < rows; r++) {
            vint excess = splat_int(panel->scalings[0].weight_zero[0] * panel->patch_sums[row + r]);
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] -= excess;
        }
    } else if (panel->weight_zeros == MANY_ZEROS) {
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++)
                sums[r][v] -= panel->scalings[v].weight_zero * panel->patch_sums[row + r];
    }

    add_products(panel, sums, row, rows, vectors);
    if (panel->has_byte_tiles) return store_byte_tile(panel, sums, row, rows, vectors);
    vint spilled[ROWS][VECTORS];
    UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < vectors; v++) spilled[r][v] = sums[r][v];
    store_any_tile(panel, spilled, row, rows);
}

INLINE void multiply_rows(const struct panel *panel, int vectors) {
    const word rows = panel->rows;
    word row = 0;
    for (; row + ROWS <= rows; row += ROWS) multiply_tile(panel, row, ROWS, vectors);
    for (; row + 2 <= rows; row += 2) multiply_tile(panel, row, 2, vectors);
    if (row < rows) multiply_tile(panel, row, 1, vectors);
}

static __attribute__((noinline)) void multiply_panel(const struct panel *restrict panel) {
    word vectors = divide_up(panel->columns, LANES);
    if (vectors == VECTORS) multiply_rows(panel, VECTORS);
    else if (vectors == 1) multiply_rows(panel, 1);
#if REGISTERS == 32
    else if (vectors == 2) multiply_rows(panel, 2);
    else multiply_rows(panel, 3);
#endif
}
