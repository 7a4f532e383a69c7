// Integer depthwise convolutions. DEPTH input rows are interleaved into a "line", in which a lane holds one channel's
// vertical taps, so that one `dot` does them all. Weights are [vectors][lines][taps across][LANES][DEPTH].
#pragma once

#include "layer.h"

enum { PIXELS = 4 };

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

// The line of the input rows from `top` on, for the input columns in `columns`.
static void make_line(const struct integer_layer *layer, int32_t *to, const uint8_t *image, word top,
                      struct span columns) {
    word channels = layer->groups, width = layer->across.size;
    word begin = min_word(max_word(columns.begin, 0), columns.end), end = max_word(min_word(columns.end, width), begin);
    const uint8_t *rows[DEPTH], *const padding[DEPTH] = {NULL};
    for (word r = 0, y = top; r < DEPTH; r++, y += layer->down.dilation)
        rows[r] = y >= 0 && y < layer->down.size && begin < end ? image + (y * width + begin) * channels : NULL;
    vbyte flip = splat_byte(input_flip(layer->x_flip)), zero = splat_byte(zero_input(layer));
    weave(to, padding, DEPTH, (begin - columns.begin) * channels, flip, zero);
    to += (begin - columns.begin) * channels;
    if (DEPTH == 4 && layer->down.taps == 3) weave(to, rows, DEPTH - 1, (end - begin) * channels, flip, zero);
    else weave(to, rows, DEPTH, (end - begin) * channels, flip, zero);
    weave(to + (end - begin) * channels, padding, DEPTH, (columns.end - end) * channels, flip, zero);
}

// Some adjacent pixels of one output row.
struct strip {
    struct rounding rounding;
    const struct integer_layer *layer;
    const struct scaling *scalings;
    const int32_t **lines;
    word y_start, pixels;
};

// The window, apart from the layer so that the common ones can be constants.
struct line_window {
    word lines, taps, stride, dilation;
};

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
    for (word vector = 0; vector < whole; vector++) convolve_vector(strip, vector, window, LANES, false);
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

// How many lines are kept, and the lanes of each.
INLINE word count_slots(const struct integer_layer *layer) {
    return (divide_up(layer->down.taps, DEPTH) - 1) * DEPTH * layer->down.dilation + 1;
}

INLINE int64_t line_lanes(const struct integer_layer *layer) {
    const struct integer_axis across = layer->across;
    const int64_t reach = (int64_t)(across.taps - 1) * across.dilation + 1;
    const int64_t pixels = (int64_t)(layer->block - 1) * across.stride + reach;
    return (pixels * layer->groups + LANES - 1) / LANES * LANES + BYTE_LANES;
}

static struct schedule schedule_depthwise(struct integer_layer *layer, const struct sharing *sharing) {
    const word channels = layer->groups, width = layer->across.new_size, rows = layer->batch * layer->down.new_size;
    const word widest_strip = max_word((word)(NEAR_BYTES / ((int64_t)4 * channels * layer->across.stride)), 4 * PIXELS);
    layer->block = round_up(divide_up(width, divide_up(width, widest_strip)), PIXELS);
    const word tasks = tasks_for(sharing, rows, (int64_t)width * channels * layer->down.taps * layer->across.taps / 8);
    // With strides or dilations far larger than the image, this may be more than any machine has.
    const double slot_bytes = (double)line_lanes(layer) * sizeof(int32_t) + 2 * sizeof(word);
    const double scaling_bytes = (double)divide_up(channels, LANES) * sizeof(struct scaling);
    const double scratch = scaling_bytes + count_slots(layer) * slot_bytes;
    return (struct schedule){
        .tasks = tasks,
        .rounds = rounds_for(sharing, layer_work(layer), rows / tasks),
        .scratch = scratch < (double)(INTPTR_MAX / 2) ? (word)scratch : INTPTR_MAX / 2,
    };
}

// Scratch holds the scalings, the latest lines (output rows share them), the top row of each, and the strip's pointers.
INLINE void run_depthwise(const struct integer_layer *layer, const struct task *task) {
    const struct integer_axis down = layer->down, across = layer->across;
    word channels = layer->groups, vectors = divide_up(channels, LANES);
    word reach = (across.taps - 1) * across.dilation + 1;
    word lines = divide_up(down.taps, DEPTH), slots = count_slots(layer), line_size = (word)line_lanes(layer);
    struct scaling *scalings = task->scratch;
    int32_t *kept = (int32_t *)(scalings + vectors);
    word *tops = (word *)(kept + slots * line_size);
    struct strip strip = {.layer = layer, .scalings = scalings, .lines = (const int32_t **)(tops + slots)};
    if (!layer->gives_floats) strip.rounding = rounding_to(&layer->grid);
    for (word vector = 0; vector < vectors; vector++) scalings[vector] = scaling_of(layer, vector);

    struct span rows = share(task, layer->batch * down.new_size);
    for (word first = 0; first < across.new_size; first += layer->block) {
        strip.pixels = min_word(layer->block, across.new_size - first);
        word left = first * across.stride - across.before;
        struct span columns = {left, left + (strip.pixels - 1) * across.stride + reach};
        for (word row = rows.begin; row < rows.end; row++) {
            word y = row % down.new_size;
            if (row == rows.begin || y == 0)
                for (word slot = 0; slot < slots; slot++) tops[slot] = -1;
            const uint8_t *image = layer->x + row / down.new_size * down.size * across.size * channels;
            for (word line = 0; line < lines; line++) {
                word top = y * down.stride + line * DEPTH * down.dilation, slot = top % slots;
                if (tops[slot] != top) make_line(layer, kept + slot * line_size, image, top - down.before, columns);
                tops[slot] = top;
                strip.lines[line] = kept + slot * line_size;
            }
            strip.y_start = (row * across.new_size + first) * channels;
            convolve_strip(&strip);
        }
    }
}
