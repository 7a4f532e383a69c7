// Integer depthwise convolutions, a strip of one output row at a time, from lines that output rows share.
#pragma once

#if defined(WORDS) && defined(__aarch64__)
#include "../arm/short_lines.h"
#else
#include "woven_lines.h"
#endif

// The line of the input rows from `top` on, for the input columns in `columns`.
static void make_line(const struct integer_layer *layer, line_lane *to, const uint8_t *image, word top,
                      struct span columns) {
    word channels = layer->groups, width = layer->across.size;
    word begin = min_word(max_word(columns.begin, 0), columns.end), end = max_word(min_word(columns.end, width), begin);
    const uint8_t *rows[LINE_ROWS], *const padding[LINE_ROWS] = {NULL};
    for (word r = 0, y = top; r < LINE_ROWS; r++, y += layer->down.dilation)
        rows[r] = y >= 0 && y < layer->down.size && begin < end ? image + (y * width + begin) * channels : NULL;
    vbyte flip = splat_byte(input_flip(layer->x_flip)), zero = splat_byte(zero_input(layer));
    weave(to, padding, LINE_ROWS, (begin - columns.begin) * channels, flip, zero);
    to += (begin - columns.begin) * channels;
    if (LINE_ROWS == 4 && layer->down.taps == 3) weave(to, rows, LINE_ROWS - 1, (end - begin) * channels, flip, zero);
    else weave(to, rows, LINE_ROWS, (end - begin) * channels, flip, zero);
    weave(to + (end - begin) * channels, padding, LINE_ROWS, (columns.end - end) * channels, flip, zero);
}

// How many lines are kept, and the lanes of each.
INLINE word count_slots(const struct integer_layer *layer) {
    return (divide_up(layer->down.taps, LINE_ROWS) - 1) * LINE_ROWS * layer->down.dilation + 1;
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
    const double slot_bytes = (double)line_lanes(layer) * sizeof(line_lane) + 2 * sizeof(word);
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
    word lines = divide_up(down.taps, LINE_ROWS), slots = count_slots(layer), line_size = (word)line_lanes(layer);
    struct scaling *scalings = task->scratch;
    line_lane *kept = (line_lane *)(scalings + vectors);
    word *tops = (word *)(kept + slots * line_size);
    struct strip strip = {.layer = layer, .scalings = scalings, .lines = (const line_lane **)(tops + slots)};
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
                word top = y * down.stride + line * LINE_ROWS * down.dilation, slot = top % slots;
                if (tops[slot] != top) make_line(layer, kept + slot * line_size, image, top - down.before, columns);
                tops[slot] = top;
                strip.lines[line] = kept + slot * line_size;
            }
            strip.y_start = (row * across.new_size + first) * channels;
            convolve_strip(&strip);
        }
    }
}
