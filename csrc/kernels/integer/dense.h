// Integer convolutions and matrix products: a block of patches times panels of weights.
// A panel is up to VECTORS vectors of channels, as int8 [steps][vectors][LANES][DEPTH].
#pragma once

#include "patches.h"
#if defined(AMX)
#include "amx.h"
#endif

enum { VECTORS = INTEGER_PANEL_VECTORS, MOST_ROWS = 6 };
#if defined(AMX)
enum { ROWS = 4 };
#elif defined(PAIRS) && REGISTERS < 32
enum { ROWS = 5 };
#else
enum { ROWS = MOST_ROWS };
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
#if defined(__aarch64__) && DEPTH == 4
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[0]"
            : "+w"(sums)
            : "w"(weights), "w"(splat_int(shared)));
    return sums;
#elif defined(__aarch64__)
    __asm__("smlal %0.4s, %1.4h, %2.h[0]\n\tsmlal2 %0.4s, %1.8h, %2.h[1]"
            : "+&w"(sums)
            : "w"(unzipped(weights)), "x"(splat_int(shared)));
    return sums;
#elif defined(__ARM_NEON)
    int16x4_t pair = (int16x4_t)vdup_n_s32(shared);
    int32x4_t half = vmlal_lane_s16((int32x4_t)sums, vget_low_s16(unzipped(weights)), pair, 0);
    return (vint)vmlal_lane_s16(half, vget_high_s16(unzipped(weights)), pair, 1);
#else
    return dot(sums, splat_int(shared), weights);
#endif
}

// What the tiles of one block of patches and one panel of weights share.
struct panel {
    struct scaling scalings[VECTORS];
    struct rounding rounding;
    struct grid grid;
    bool gives_floats, has_byte_tiles;
    void *y;
    const input *patches;
    const int32_t *patch_sums;
    const int8_t *weights;
    word weight_zeros, pitch, rows, columns, y_start, y_pitch;
#if defined(AMX)
    word step;
    vint (*products)[VECTORS];  // Of the latest 32 rows.
#endif
};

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
    const word patch_bytes = round_up(length, DEPTH) * (word)sizeof(input);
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
        .pitch = round_up(length, DEPTH),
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
