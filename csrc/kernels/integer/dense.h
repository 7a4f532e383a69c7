// Integer convolutions and matrix products: a block of patches times panels of weights.
#pragma once

#include "patches.h"
#if defined(__aarch64__)
#include "../arm/integer_tiles.h"
#else
#include "tiles.h"
#endif

// The sum of each patch's inputs, which the weights' zero point multiplies.
static void sum_patches(const input *patches, word rows, word pitch, word length, int32_t *sums) {
    const word step = LANES * DEPTH;
    weight ones[LANES * DEPTH], last_ones[LANES * DEPTH];
    for (word i = 0; i < step; i++) {
        ones[i] = 1;
        last_ones[i] = i <= (length - 1) % step;  // The last vector of a patch runs into the next patch.
    }
    for (word row = 0; row < rows; row++, patches += pitch) {
        vint total = {0};
        word i = 0;
        for (; i + step < length; i += step) total = dot(total, (vint)load_bytes(patches + i), (vint)load_bytes(ones));
        total = dot(total, (vint)load_bytes(patches + i), (vint)load_bytes(last_ones));
        sums[row] = (int32_t)sum_lanes(to_float(total));  // Exact: Python keeps patches short enough for 24 bits.
    }
}

static struct schedule schedule_dense(struct integer_layer *layer, const struct sharing *sharing) {
    const word pixels = layer->batch * layer->down.new_size * layer->across.new_size, threads = sharing->threads;
    const word length = layer->down.taps * layer->across.taps * layer->depth, filters = layer->groups * layer->filters;
    const word patch_bytes = round_up(length, PANEL_DEPTH) * (word)sizeof(input);
    // Weights that do not stay in the cache are read once for each block, so their blocks are large.
    const bool is_heavy = length * filters > FAR_BYTES;
    word block = is_heavy ? FAR_BYTES / patch_bytes : max_word(NEAR_BYTES / (patch_bytes + filters), 4 * MOST_ROWS);
#if defined(AMX)
    const word spare_rows = 2 * AMX_ROWS;
    block = round_up(block, 2 * AMX_ROWS);
#else
    const word spare_rows = 2 * MOST_ROWS;
#endif
    block = layer->block = max_word(min_word(block, pixels), 1);

    const word tasks = tasks_for(sharing, pixels * filters, 1 + length / 32);
    // With few pixels, threads share out the weights, and each reads only its own.
    const bool has_few_pixels = pixels < min_word(filters, 6 * MOST_ROWS * threads);
    const word panels = divide_up(layer->filters, VECTORS * LANES);
    const word across = layer->channel_parts = has_few_pixels ? min_word(min_word(threads, panels), tasks) : 1;
    word down = tasks > 1 && (is_heavy || across > 1) ? max_word(threads / across, 1) : tasks;
    down = min_word(down, divide_up(pixels, MOST_ROWS));
    return (struct schedule){
        .tasks = down * across,
        .rounds = rounds_for(sharing, layer_work(layer), pixels / block / down),
        // Tiles and vectors read past a block's last patch.
        .scratch = (block + spare_rows) * (patch_bytes + (word)sizeof(int32_t)) + 256,
    };
}

// Scratch holds a block's sums, then its patches.
INLINE void run_dense(const struct integer_layer *layer, const struct task *task) {
    word length = layer->down.taps * layer->across.taps * layer->depth, vectors = divide_up(layer->filters, LANES);
    word pixels = layer->batch * layer->down.new_size * layer->across.new_size, parts = layer->channel_parts;
    struct span tiles = part_of(divide_up(pixels, ROWS), task->index / parts, task->count / parts);
    struct span panels = part_of(divide_up(vectors, VECTORS), task->index % parts, parts);
    int32_t *patch_sums = task->scratch;
    input *patches = (input *)(patch_sums + round_up(layer->block + ROWS, 16));
    struct panel panel = {
        .grid = layer->grid,
        .gives_floats = layer->gives_floats,
        .y = layer->y,
        .patches = patches,
        .patch_sums = patch_sums,
        .weight_zeros = layer->weight_zeros,
        .pitch = round_up(length, PANEL_DEPTH),
        .y_pitch = layer->groups * layer->filters,
    };
    if (!layer->gives_floats) panel.rounding = rounding_to(&layer->grid);
#if defined(AMX)
    vint products[2 * AMX_ROWS][VECTORS];
    panel.products = products;
    panel.step = amx_start(panel.pitch);
#endif
    word block = round_up(layer->block, ROWS), end = min_word(tiles.end * ROWS, pixels);
    for (word first = tiles.begin * ROWS; first < end; first += block)
        for (word group = 0; group < layer->groups; group++) {
            const word rows = panel.rows = min_word(block, end - first);
            take_patches(layer, group, first, rows, patches, panel.pitch);
            if (layer->weight_zeros != NO_ZERO) sum_patches(patches, rows, panel.pitch, length, patch_sums);
            for (word vector = panels.begin * VECTORS; vector < min_word(panels.end * VECTORS, vectors);
                 vector += VECTORS) {
                panel.columns = min_word(VECTORS * LANES, layer->filters - vector * LANES);
                panel.has_byte_tiles = !layer->gives_floats && (HAS_BYTE_MASKS || panel.columns % LANES == 0);
                panel.weights = (const int8_t *)layer->weights + (group * vectors + vector) * LANES * panel.pitch;
                panel.y_start = first * panel.y_pitch + group * layer->filters + vector * LANES;
                for (word v = 0; v * LANES < panel.columns; v++)
                    panel.scalings[v] = scaling_of(layer, group * vectors + vector + v);
                multiply_panel(&panel);
            }
        }
#if defined(AMX)
    AMX_RELEASE();
#endif
}
