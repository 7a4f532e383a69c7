// Many rounded rows. A panel of strips is unpacked to bytes, and then serves every tile of rows from the cache.
#pragma once

#include "dot.h"

#if defined(QUADS)
enum { NEEDS_RUNS = false };
#else
enum { NEEDS_RUNS = true };
#endif

// With this depth a panel takes 20 kB, and a block of rows leaves half of any second-level cache free.
enum { PANEL_CHUNKS = 512 / (LANES * PANEL_STRIPS), MOST_BLOCK_CHUNKS = 4096 };

struct byte_panel {
    vbyte quads[PANEL_CHUNKS][QUADS_IN_CHUNK][PANEL_STRIPS];
    struct meaning meanings[2 * PANEL_CHUNKS][PANEL_STRIPS];
    // They change once for each stretch, and the sums of bytes need the registers.
    vfloat totals[MOST_TILE_ROWS][PANEL_STRIPS];
};

#if defined(MATRIX)
#include "matrix.h"
#else

// A run of several quads that is shorter than a chunk takes a second register for each sum.
INLINE int tile_rows(int run) {
    if (!HAS_FAST_BYTES) return 2;
    if (!NEEDS_RUNS) return LANES == 4 ? 4 : 6;
    return run == QUADS_IN_CHUNK || run == 1 ? 4 : 3;
}

INLINE void store_quads(vbyte *first, vbyte *second, vbyte a, vbyte b) { *first = a, *second = b; }

// `run` and `stretches` are constants.
INLINE void multiply_tile(int run, int stretches, struct byte_panel *panel, const struct rounded *const *rows,
                          word chunks) {
#if defined(HAS_BLOCK_ROUTINES)
    return block_tiles[stretches - 1](&(struct block_job){rows, panel->quads, panel->meanings, panel->totals, chunks});
#endif
    const int quads = QUADS_IN_CHUNK / stretches, height = tile_rows(run);
    const struct rounded *row[MOST_TILE_ROWS];
    UNROLL for (int i = 0; i < height; i++) row[i] = rows[i];
    for (word chunk = 0; chunk < chunks; chunk++) {
        UNROLL for (int stretch = 0; stretch < stretches; stretch++) {
            vint sums[MOST_TILE_ROWS][PANEL_STRIPS] = {0}, partial[MOST_TILE_ROWS][PANEL_STRIPS] = {0};
            UNROLL for (int step = 0; step < quads; step++) {
                const int quad = stretch * quads + step;
                const bool ends_run = (step + 1) % run == 0 || step + 1 == quads;
                vbyte weights[PANEL_STRIPS];
                UNROLL for (int j = 0; j < PANEL_STRIPS; j++)
                    weights[j] = (vbyte)pinned((vint)panel->quads[chunk][quad][j]);
                UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
                    partial[i][j] = add_quad(run, partial[i][j], weights[j], row[i] + chunk, quad);
                    if (!ends_run) continue;
                    sums[i][j] = pinned(sums[i][j] + end_run(partial[i][j]));
                    partial[i][j] = splat_int(0);
                }
            }
            struct meaning meanings[PANEL_STRIPS];
            UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
                meanings[j] = panel->meanings[chunk * stretches + stretch][j];
                if ((height + 2) * PANEL_STRIPS + 3 <= REGISTERS)
                    meanings[j] = (struct meaning){in_register(meanings[j].scale), in_register(meanings[j].offset)};
            }
            UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
                vfloat *total = &panel->totals[i][j];
                *total = add_stretch(*total, to_float(sums[i][j]), meanings + j, row[i] + chunk, stretch);
            }
            __asm__ volatile("" ::: "memory");  // Or the compiler would try to keep the totals in registers.
        }
    }
}

#endif

INLINE void unpack_strip(int bits, const vbyte *codes, word chunks, struct byte_panel *panel, word column) {
    for (word chunk = 0; chunk < chunks; chunk++, codes += bits) {
        UNROLL for (int quad = 0; quad < QUADS_IN_CHUNK; quad += 2) {
            vbyte *first = &panel->quads[chunk][quad][column], *second = &panel->quads[chunk][quad + 1][column];
            store_quads(first, second, operand_of(bits, codes, quad), operand_of(bits, codes, quad + 1));
        }
    }
}

// A last panel that is not full repeats a strip.
static void unpack_panel(const struct strip_product *args, struct span strips, struct span chunks,
                         struct byte_panel *panel) {
    for (word column = 0; column < PANEL_STRIPS; column++) {
        const word strip = min_word(strips.begin + column, strips.end - 1);
        const vbyte *codes = codes_at(args, strip, chunks.begin);
        find_meanings(args, strip, chunks, operand_bias(args->form.bits), &panel->meanings[0][column], PANEL_STRIPS);
        WITH_CONSTANT_BITS(args->form.bits, unpack_strip(bits, codes, chunks.end - chunks.begin, panel, column))
    }
}

typedef void tile_function(struct byte_panel *panel, const struct rounded *const *rows, word chunks);

#define TILE(run, stretches)                                                                                         \
    static void tile_##run##_##stretches(struct byte_panel *panel, const struct rounded *const *rows, word chunks) { \
        multiply_tile(run, stretches, panel, rows, chunks);                                                          \
    }
#define TILES(run) TILE(run, 1) TILE(run, 2)
TILES(8) TILES(4) TILES(2) TILES(1)

static tile_function *tile_for(const struct block_form *form) {
    const int run = run_of((int)form->bits);
#define EITHER(run) (form->block == SHORT_BLOCK ? tile_##run##_2 : tile_##run##_1)
    return run == 8 ? EITHER(8) : run == 4 ? EITHER(4) : run == 2 ? EITHER(2) : EITHER(1);
}

static void multiply_block(const struct strip_product *args, const struct portion *portion, struct span rows,
                           struct span chunks, struct byte_panel *panel) {
    const struct product *product = &portion->product;
    const struct span depth = {chunks.begin * CHUNK, min_word(chunks.end * CHUNK, product->k)};
    const word pitch = divide_up(product->k, CHUNK), height = tile_rows(run_of((int)args->form.bits));
    const word end = portion->strips.end, tiles = divide_up(rows.end - rows.begin, height);
    const struct rounded *steps = args->rounded + product->row * pitch + chunks.begin;
    tile_function *const multiply_tile_of_form = tile_for(&args->form);
    for (word first = portion->strips.begin; first < end; first += PANEL_STRIPS) {
        const struct span strips = {first, min_word(first + PANEL_STRIPS, end)};
        const struct span next = {strips.end, min_word(strips.end + PANEL_STRIPS, end)};
        const word left = first * LANES, columns = min_word(strips.end * LANES, product->n) - left;
        const struct strip place = strip_of(product, 0, left, columns, depth);
        unpack_panel(args, strips, chunks, panel);
        for (word tile = 0, top = rows.begin; tile < tiles; tile++, top += height) {
            const struct rounded *tile_steps[MOST_TILE_ROWS];
            for (word i = 0; i < MOST_TILE_ROWS; i++) tile_steps[i] = steps + min_word(top + i, rows.end - 1) * pitch;
            UNROLL for (int i = 0; i < MOST_TILE_ROWS; i++)
                UNROLL for (int j = 0; j < PANEL_STRIPS; j++) panel->totals[i][j] = in_register(splat(0));
            fetch_panel(args, next, chunks, tile, tiles);
            multiply_tile_of_form(panel, tile_steps, chunks.end - chunks.begin);
            store_totals(&place, top, min_word(height, rows.end - top), panel->totals);
        }
    }
}

static void multiply_many_rows(const struct strip_product *args, const struct portion *portion, void *scratch) {
    const word m = portion->product.m, all = divide_up(args->form.k, CHUNK), parts = divide_up(all, PANEL_CHUNKS);
    const word blocks = divide_up(m, MOST_BLOCK_CHUNKS / divide_up(all, parts));
    const word height = round_up(divide_up(m, blocks), tile_rows(run_of((int)args->form.bits)));
    for (word top = 0; top < m; top += height)
        for (word part = 0; part < parts; part++) {
            const struct span rows = {top, min_word(top + height, m)};
            multiply_block(args, portion, rows, part_of(all, part, parts), scratch);
        }
}
