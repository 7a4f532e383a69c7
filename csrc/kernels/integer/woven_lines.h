// Lines in which a lane holds DEPTH of one channel's vertical taps, so that one `dot` does them all.
// Weights are [vectors][lines][taps across][LANES][DEPTH].
#pragma once

#include "line.h"
#if defined(__aarch64__)
#include "../arm/depthwise_tiles.h"
#else
INLINE word convolve_usual_channels(__attribute__((unused)) const struct strip *strip) { return 0; }
#endif

// x86's unpacking works within each 128 bits, so this first deals the groups of four bytes out among them.
INLINE vbyte dealt(vbyte row) {
#if defined(__AVX512F__)
    return (vbyte)_mm512_permutexvar_epi32((xint)(vint){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15},
                                           (xint)row);
#elif defined(__AVX2__)
    return (vbyte)_mm256_permutevar8x32_epi32((xint)row, (xint)(vint){0, 2, 4, 6, 1, 3, 5, 7});
#else
    return row;
#endif
}

// Lane `i` of the four results holds byte `i` of each of a, b, c and d.
INLINE void interleave(vbyte a, vbyte b, vbyte c, vbyte d, int32_t *lanes) {
#if defined(X86)
    xint ab[2] = {X86(unpacklo_epi8)((xint)a, (xint)b), X86(unpackhi_epi8)((xint)a, (xint)b)};
    xint cd[2] = {X86(unpacklo_epi8)((xint)c, (xint)d), X86(unpackhi_epi8)((xint)c, (xint)d)};
    UNROLL for (int i = 0; i < 2; i++) {
        store_bytes((uint8_t *)(lanes + 2 * i * LANES), (vbyte)X86(unpacklo_epi16)(ab[i], cd[i]), BYTE_LANES);
        store_bytes((uint8_t *)(lanes + (2 * i + 1) * LANES), (vbyte)X86(unpackhi_epi16)(ab[i], cd[i]), BYTE_LANES);
    }
#elif defined(__ARM_NEON)
    vst4q_u8((uint8_t *)lanes, ((uint8x16x4_t){{(uint8x16_t)a, (uint8x16_t)b, (uint8x16_t)c, (uint8x16_t)d}}));
#else
    for (int i = 0; i < BYTE_LANES; i++) memcpy((uint8_t *)lanes + 4 * i, (uint8_t[]){a[i], b[i], c[i], d[i]}, 4);
#endif
}

INLINE void weave_vector(int32_t *to, const vbyte *rows, int used) {
    vbyte taps[4] = {{0}};
    UNROLL for (int r = 0; r < used; r++) taps[r * 4 / DEPTH] = dealt(rows[r]);
    interleave(taps[0], taps[1], taps[2], taps[3], to);
}

// `count` lanes from the first `used` of `rows`. A row that is NULL is padding. It may write a few vectors too many.
INLINE void weave(int32_t *to, const uint8_t *const *rows, int used, word count, vbyte flip, vbyte zero) {
    const uint8_t *from[DEPTH];
    vbyte bytes[DEPTH];
    bool is_inside = true;
    UNROLL for (int r = 0; r < used; r++) is_inside &= (from[r] = rows[r]) != NULL;
    word i = 0;
    for (; is_inside && i + BYTE_LANES <= count; i += BYTE_LANES) {
        UNROLL for (int r = 0; r < used; r++) bytes[r] = load_bytes(from[r] + i) ^ flip;
        weave_vector(to + i, bytes, used);
    }
    for (; i < count; i += BYTE_LANES) {
        UNROLL for (int r = 0; r < used; r++)
            bytes[r] = from[r] ? load_bytes_upto(from[r] + i, count - i) ^ flip : zero;
        weave_vector(to + i, bytes, used);
    }
}

INLINE void convolve_vector(const struct strip *strip, word vector, struct line_window window, word left,
                            bool gives_floats) {
    const struct integer_layer *layer = strip->layer;
    const word channels = layer->groups, pixels = strip->pixels;
    const struct scaling scaling = strip->scalings[vector];
    const struct rounding rounding = strip->rounding;
    const vint *restrict weights = (const vint *)layer->weights + vector * window.lines * window.taps;
    const int32_t **restrict lines = strip->lines;
    void *restrict y = layer->y;
    word at = strip->y_start + vector * LANES;
    for (word x = 0; x < pixels; x += PIXELS, at += PIXELS * channels) {
        vint sums[PIXELS] = {scaling.start, scaling.start, scaling.start, scaling.start};
        _Pragma("GCC unroll 2") for (word line = 0; line < window.lines; line++) {
            const int32_t *from = lines[line] + x * window.stride * channels + vector * LANES;
            _Pragma("GCC unroll 3") for (word tap = 0; tap < window.taps; tap++)
                UNROLL for (int p = 0; p < PIXELS; p++) {
                    vint inputs = (vint)load_bytes(from + (p * window.stride + tap * window.dilation) * channels);
                    sums[p] = dot(sums[p], inputs, weights[line * window.taps + tap]);
                }
        }
        vfloat steps[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; p++) steps[p] = scaled(sums[p], &scaling);
        vbyte bytes = narrow(&rounding, steps[0], steps[1], steps[2], steps[3]);
        UNROLL for (int p = 0; p < PIXELS; p++) {
            if (p && x + p >= pixels) break;
            if (gives_floats) store_floats((float *)y + at + p * channels, steps[p], left, &layer->grid);
            else store_some((uint8_t *)y + at + p * channels, from_piece(bytes, p, LANES), left, LANES);
        }
    }
}

INLINE void convolve_to_bytes(const struct strip *strip, struct line_window window) {
    word channels = strip->layer->groups, whole = channels / LANES;
    for (word vector = convolve_usual_channels(strip) / LANES; vector < whole; vector++)
        convolve_vector(strip, vector, window, LANES, false);
    if (channels % LANES) convolve_vector(strip, whole, window, channels % LANES, false);
}

static __attribute__((noinline)) void convolve_strip(const struct strip *restrict strip) {
    const struct integer_layer *layer = strip->layer;
    struct line_window window = {divide_up(layer->down.taps, DEPTH), layer->across.taps, layer->across.stride,
                            layer->across.dilation};
    enum { LINES_OF_3 = (3 + DEPTH - 1) / DEPTH };
    bool is_3x3 = window.lines == LINES_OF_3 && window.taps == 3 && window.dilation == 1;
    if (layer->gives_floats)
        for (word c = 0; c < layer->groups; c += LANES)
            convolve_vector(strip, c / LANES, window, layer->groups - c, true);
    else if (is_3x3 && window.stride == 1) convolve_to_bytes(strip, (struct line_window){LINES_OF_3, 3, 1, 1});
    else if (is_3x3 && window.stride == 2) convolve_to_bytes(strip, (struct line_window){LINES_OF_3, 3, 2, 1});
    else convolve_to_bytes(strip, window);
}
