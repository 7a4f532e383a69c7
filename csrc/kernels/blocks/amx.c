// Products with weights in blocks, with Intel's AMX for many rounded rows. Older compilers' assemblers lack it.
// Of its registers, 0 to 3 hold the sums of a panel's strips, 4 steps, and 6 and 7 weights.
#if defined(__AVX512F__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define QUADS
#include "../integer/amx.h"
#include "product.h"

#if !defined(AMX_STAND_IN)
#define AMX_DOT_SIGNED_INPUTS(to, inputs, weights) \
    __asm__ volatile("tdpbsud %tmm" #weights ", %tmm" #inputs ", %tmm" #to)
#endif

#ifndef VARIANT
#define VARIANT 0
#endif

struct amx_panel {
    struct byte_panel bytes;
    vint sums[2][PANEL_STRIPS][AMX_ROWS];
    vfloat totals[AMX_ROWS][PANEL_STRIPS];
};

static void shape_tiles(void) {
    struct amx_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.row_bytes[i] = i == 4 || i == 5 ? CHUNK : BYTE_LANES;
        shapes.rows[i] = i >= 6 ? QUADS_IN_CHUNK : AMX_ROWS;
    }
    AMX_CONFIGURE(shapes);
}

#define BEGIN(column, weights, quads)                                    \
    AMX_ZERO(column);                                                    \
    AMX_LOAD(weights, &quads[0][column], sizeof(vbyte[PANEL_STRIPS])); \
    AMX_DOT_SIGNED_INPUTS(column, 4, weights)
#define END(column, sums) AMX_STORE(sums[column], sizeof(vint), column)

INLINE void add_rows(struct amx_panel *panel, word chunk, const struct rounded *row, word pitch, int first, int count) {
    const struct meaning *stored = panel->bytes.meanings[chunk];
    struct meaning meanings[PANEL_STRIPS];
    UNROLL for (int j = 0; j < PANEL_STRIPS; j++) meanings[j] = stored[j];
    row += chunk + first * pitch;
    UNROLL for (int i = first; i < first + count; i++, row += pitch) {
        const struct rounded numbers = {.scale = row->scale, .sums = {row->sums[0]}};
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
            const vfloat products = to_float(panel->sums[chunk % 2][j][i]);
            panel->totals[i][j] = add_stretch(panel->totals[i][j], products, meanings + j, &numbers, 0);
        }
        __asm__("" : "+r"(row));  // Or the compiler keeps an address for each row, and runs out of registers.
    }
}

#if VARIANT < 3
static void multiply_amx_tile(struct amx_panel *panel, const struct rounded *rows, word pitch, word chunks) {
    UNROLL for (int i = 0; i < AMX_ROWS; i++) UNROLL for (int j = 0; j < PANEL_STRIPS; j++) panel->totals[i][j] = in_register(splat(0));
    for (word chunk = 0; chunk <= chunks; chunk++) {
        const bool begins = chunk < chunks, adds = chunk > 0;
#if VARIANT == 0
        if (begins) {
            AMX_LOAD(4, rows[chunk].steps, pitch * (word)sizeof *rows);
            BEGIN(0, 6, panel->bytes.quads[chunk]);
            BEGIN(1, 7, panel->bytes.quads[chunk]);
            BEGIN(2, 6, panel->bytes.quads[chunk]);
            BEGIN(3, 7, panel->bytes.quads[chunk]);
        }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 0, AMX_ROWS);
        if (begins) {
            END(0, panel->sums[chunk % 2]);
            END(1, panel->sums[chunk % 2]);
            END(2, panel->sums[chunk % 2]);
            END(3, panel->sums[chunk % 2]);
        }
#elif VARIANT == 1
        if (begins) {
            AMX_LOAD(4, rows[chunk].steps, pitch * (word)sizeof *rows);
            BEGIN(0, 6, panel->bytes.quads[chunk]);
            BEGIN(1, 7, panel->bytes.quads[chunk]);
            BEGIN(2, 6, panel->bytes.quads[chunk]);
            BEGIN(3, 7, panel->bytes.quads[chunk]);
            END(0, panel->sums[chunk % 2]);
            END(1, panel->sums[chunk % 2]);
            END(2, panel->sums[chunk % 2]);
            END(3, panel->sums[chunk % 2]);
        }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 0, AMX_ROWS);
#else
        if (begins) { AMX_LOAD(4, rows[chunk].steps, pitch * (word)sizeof *rows); BEGIN(0, 6, panel->bytes.quads[chunk]); BEGIN(1, 7, panel->bytes.quads[chunk]); }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 0, 4);
        if (begins) { BEGIN(2, 6, panel->bytes.quads[chunk]); END(0, panel->sums[chunk % 2]); }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 4, 4);
        if (begins) { BEGIN(3, 7, panel->bytes.quads[chunk]); END(1, panel->sums[chunk % 2]); }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 8, 4);
        if (begins) { END(2, panel->sums[chunk % 2]); END(3, panel->sums[chunk % 2]); }
        if (adds) add_rows(panel, chunk - 1, rows, pitch, 12, 4);
#endif
    }
}
#else
// Strip by strip, with the totals in registers. The matrix unit runs LAG chunks ahead, into the next strip.
enum { STORE_LAG = VARIANT == 3 ? 1 : 2, LAG = VARIANT == 3 ? 3 : VARIANT == 4 ? 4 : 7 };
static void multiply_amx_tile(struct amx_panel *panel, const struct rounded *rows, word pitch, word chunks) {
    vint (*ring)[AMX_ROWS] = panel->sums[0];
    vfloat totals[AMX_ROWS];
    UNROLL for (int i = 0; i < AMX_ROWS; i++) totals[i] = splat(0);
    const word count = chunks * PANEL_STRIPS;
    word chunk = 0, column = 0, late_chunk = 0, late_column = 0;
    for (word next = 0; next < count + LAG; next++) {
#define START(to, a, b) { AMX_ZERO(to); AMX_LOAD(a, rows[chunk].steps, pitch * (word)sizeof *rows); AMX_LOAD(b, &panel->bytes.quads[chunk][0][column], sizeof(vbyte[PANEL_STRIPS])); AMX_DOT_SIGNED_INPUTS(to, a, b); }
        if (next < count) {
            if (next & 2) { if (next & 1) START(3, 5, 7) else START(2, 4, 6) } else { if (next & 1) START(1, 5, 7) else START(0, 4, 6) }
            if (++chunk == chunks) chunk = 0, column++;
        }
        const word stored = next - STORE_LAG;
        if (stored >= 0 && stored < count) {
            vint *to = ring[stored & 7];
            if (stored & 2) { if (stored & 1) AMX_STORE(to, 64, 3); else AMX_STORE(to, 64, 2); } else { if (stored & 1) AMX_STORE(to, 64, 1); else AMX_STORE(to, 64, 0); }
        }
        if (next < LAG) continue;
        const struct meaning meaning = panel->bytes.meanings[late_chunk][late_column];
        const struct rounded *row = rows + late_chunk;
        UNROLL for (int i = 0; i < AMX_ROWS; i++, row += pitch) {
            totals[i] = add_stretch(totals[i], to_float(ring[(next - LAG) & 7][i]), &meaning, row, 0);
            __asm__("" : "+r"(row));
        }
        if (++late_chunk < chunks) continue;
        UNROLL for (int i = 0; i < AMX_ROWS; i++) panel->totals[i][late_column] = totals[i], totals[i] = splat(0);
        late_chunk = 0, late_column++;
    }
}
#endif

// A last tile that is not full reaches back into the one before, and stores only its own rows.
static void multiply_amx_block(const struct strip_product *args, const struct portion *portion, struct span rows,
                               struct span chunks, struct amx_panel *panel) {
    const struct product *product = &portion->product;
    const struct span depth = {chunks.begin * CHUNK, min_word(chunks.end * CHUNK, product->k)};
    const word pitch = divide_up(product->k, CHUNK), end = portion->strips.end;
    const word tiles = divide_up(rows.end - rows.begin, AMX_ROWS);
    for (word first = portion->strips.begin; first < end; first += PANEL_STRIPS) {
        const struct span strips = {first, min_word(first + PANEL_STRIPS, end)};
        const struct span next = {strips.end, min_word(strips.end + PANEL_STRIPS, end)};
        const word left = first * LANES, columns = min_word(strips.end * LANES, product->n) - left;
        const struct strip place = strip_of(product, 0, left, columns, depth);
        unpack_panel(args, strips, chunks, &panel->bytes);
        for (word tile = 0, top = rows.begin; tile < tiles; tile++, top += AMX_ROWS) {
            const word start = min_word(top, rows.end - AMX_ROWS);
            const struct rounded *steps = args->rounded + (product->row + start) * pitch + chunks.begin;
            fetch_panel(args, next, chunks, tile, tiles);
#ifdef FETCH_ROWS
            if (tile + 1 < tiles) for (word i = 0; i < AMX_ROWS; i++) for (word at = 0; at < (chunks.end - chunks.begin) * 48; at += 64) __builtin_prefetch((const char *)(steps + (AMX_ROWS + i) * pitch) + at);
#endif
            multiply_amx_tile(panel, steps, pitch, chunks.end - chunks.begin);
            store_totals(&place, top, start + AMX_ROWS - top, panel->totals + (top - start));
        }
    }
}

// Short blocks have as many sums to scale for half the products, and are faster without the matrix unit.
static bool suits_amx(const struct strip_product *args) {
    return method_of(args) == BY_BYTE_PANELS && args->form.block != SHORT_BLOCK;
}

static struct schedule schedule_amx(struct strip_product *args, const struct sharing *sharing) {
    struct schedule schedule = schedule_product(args, sharing);
    if (suits_amx(args)) schedule.scratch = sizeof(struct amx_panel);
    return schedule;
}

KERNEL(block_matmul_amx, struct strip_product, schedule_amx) {
    if (!suits_amx(args)) return run_product(args, task);
    const struct portion portion = portion_of(args, task, PANEL_STRIPS);
    const word m = portion.product.m, all = divide_up(args->form.k, CHUNK), parts = divide_up(all, PANEL_CHUNKS);
    if (m < AMX_ROWS) return run_product(args, task);
    const word height = MOST_BLOCK_CHUNKS / PANEL_CHUNKS;
    const float_mode mode = flush_subnormals(true);
    shape_tiles();
    for (word top = 0; top < m; top += height)
        for (word part = 0; part < parts; part++) {
            const struct span rows = {top, min_word(top + height, m)};
            multiply_amx_block(args, &portion, rows, part_of(all, part, parts), task->scratch);
        }
    AMX_RELEASE();
    restore_mode(mode);
    finish_portion(&portion);
}
#endif
