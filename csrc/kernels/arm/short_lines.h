// Lines that are one input row each, in 16 bits. Weights are [channels / 8][taps down][taps across][8].
#pragma once

#include "depthwise_tiles.h"
#include "ordered.h"

enum { SHORT_LANES = 2 * LANES };

// `count` lanes from a row, which is padding if it is NULL. It may write a few vectors too many.
INLINE void weave(int16_t *to, const uint8_t *const *rows, __attribute__((unused)) int used, word count, vbyte flip,
                  vbyte zero) {
    const uint8_t *from = rows[0];
    word i = 0;
    for (; from && i + BYTE_LANES <= count; i += BYTE_LANES) {
        const uint8x16_t bytes = (uint8x16_t)(load_bytes(from + i) ^ flip);
        vst1q_u16((uint16_t *)to + i, vmovl_u8(vget_low_u8(bytes)));
        vst1q_u16((uint16_t *)to + i + SHORT_LANES, vmovl_high_u8(bytes));
    }
    for (; i < count; i += SHORT_LANES) {
        const uint8x16_t bytes = (uint8x16_t)(from ? load_bytes_upto(from + i, count - i) ^ flip : zero);
        vst1q_u16((uint16_t *)to + i, vmovl_u8(vget_low_u8(bytes)));
    }
}

// Adds one line to PIXELS outputs. `step` is from one input pixel to the next, in bytes.
INLINE void add_line(vint sums[PIXELS][2], uintptr_t from, word step, const vint *weights, struct line_window window) {
    for (word tap = 0; tap < window.taps; tap++, from += (uintptr_t)(window.dilation * step)) {
        vint values[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; p++) values[p] = load_in_turn(from, p * window.stride * step);
        UNROLL for (int p = 0; p < PIXELS; p++) add_shorts_in_turn(sums[p], values[p], weights[tap]);
    }
}

// Up to 8 channels from `first` on.
INLINE void convolve_vector(const struct strip *strip, word first, struct line_window window) {
    const struct integer_layer *layer = strip->layer;
    const word left = layer->groups - first;
    const bool gives_floats = layer->gives_floats;
    const word channels = layer->groups, pixels = strip->pixels, step = channels * (word)sizeof(int16_t);
    const struct scaling *scalings[2] = {strip->scalings + first / LANES, strip->scalings + first / LANES + (left > 4)};
    const struct rounding rounding = strip->rounding;
    const vint *weights = (const vint *)layer->weights + first / SHORT_LANES * window.lines * window.taps;
    const int16_t *const *lines = strip->lines;
    void *y = layer->y;
    for (word x = 0, at = strip->y_start + first; x < pixels; x += PIXELS, at += PIXELS * channels) {
        vint sums[PIXELS][2];
        UNROLL for (int i = 0; i < 2 * PIXELS; i++) sums[i / 2][i % 2] = scalings[i % 2]->start;
        for (word line = 0; line < window.lines; line++) {
            const uintptr_t from = (uintptr_t)(lines[line] + first) + (uintptr_t)(x * window.stride * step);
            add_line(sums, from, step, weights + line * window.taps, window);
        }
        vfloat steps[2 * PIXELS];
        UNROLL for (int i = 0; i < 2 * PIXELS; i++) steps[i] = scaled(sums[i / 2][i % 2], scalings[i % 2]);
        vbyte bytes[PIXELS / 2];
        UNROLL for (int i = 0; i < PIXELS / 2; i++)
            bytes[i] = narrow(&rounding, steps[4 * i], steps[4 * i + 1], steps[4 * i + 2], steps[4 * i + 3]);
        UNROLL for (int p = 0; p < PIXELS; p++) {
            const word to = at + p * channels;
            if (p && x + p >= pixels) break;
            if (gives_floats) {
                store_floats((float *)y + to, steps[2 * p], left, &layer->grid);
                if (left > LANES) store_floats((float *)y + to + LANES, steps[2 * p + 1], left - LANES, &layer->grid);
            } else if (left < SHORT_LANES) {
                store_bytes((uint8_t *)y + to, from_piece(bytes[p / 2], p % 2, SHORT_LANES), left);
            } else {
                const uint64_t eight = ((uint64x2_t)bytes[p / 2])[p % 2];
                memcpy((uint8_t *)y + to, &eight, sizeof eight);
            }
        }
    }
}

static __attribute__((noinline)) void convolve_strip(const struct strip *restrict strip) {
    __asm__ volatile("" ::: "memory");  // It reads the lines.
    const struct integer_layer *layer = strip->layer;
    const struct line_window window = {layer->down.taps, layer->across.taps, layer->across.stride,
                                       layer->across.dilation};
    for (word first = convolve_usual_channels(strip); first < layer->groups; first += SHORT_LANES)
        convolve_vector(strip, first, window);
}
