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

#define BEGIN(column, weights)                                                                 \
    {                                                                                          \
        AMX_ZERO(column);                                                                      \
        AMX_LOAD(weights, &panel->bytes.quads[chunk][0][column], sizeof(vbyte[PANEL_STRIPS])); \
        AMX_DOT_SIGNED_INPUTS(column, 4, weights);                                             \
    }
#define END(column) \
    { AMX_STORE(panel->sums[chunk % 2][column], sizeof(vint), column); }

// Adds a chunk's sums to the totals of a quarter of the rows.
INLINE void add_quarter(struct amx_panel *panel, word chunk, const struct rounded *rows, word pitch, int quarter) {
    const int first = quarter * AMX_ROWS / 4;
    const struct rounded *row = rows + chunk + first * pitch;
    struct meaning meanings[PANEL_STRIPS];
    UNROLL for (int j = 0; j < PANEL_STRIPS; j++) meanings[j] = panel->bytes.meanings[chunk][j];
    UNROLL for (int i = first; i < first + AMX_ROWS / 4; i++, row += pitch) {
        const struct rounded numbers = {.scale = row->scale, .sums = {row->sums[0]}};
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++) {
            const vfloat products = to_float(panel->sums[chunk % 2][j][i]);
            panel->totals[i][j] = add_stretch(panel->totals[i][j], products, meanings + j, &numbers, 0);
        }
        __asm__("" : "+r"(row));  // Or the compiler keeps an address for each row, and runs out of registers.
    }
}

// Sixteen rows, `pitch` chunks apart. While the matrix unit works on a chunk, the vector units scale the one before.
static void multiply_amx_tile(struct amx_panel *panel, const struct rounded *rows, word pitch, word chunks) {
    UNROLL for (int i = 0; i < AMX_ROWS; i++)
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++) panel->totals[i][j] = in_register(splat(0));
    for (word chunk = 0; chunk <= chunks; chunk++) {
        const bool multiplies = chunk < chunks, scales = chunk > 0;
        if (multiplies) {
            AMX_LOAD(4, rows[chunk].steps, pitch * (word)sizeof *rows);
            BEGIN(0, 6) BEGIN(1, 7)
        }
        if (scales) add_quarter(panel, chunk - 1, rows, pitch, 0);
        if (multiplies) { BEGIN(2, 6) END(0) }
        if (scales) add_quarter(panel, chunk - 1, rows, pitch, 1);
        if (multiplies) { BEGIN(3, 7) END(1) }
        if (scales) add_quarter(panel, chunk - 1, rows, pitch, 2);
        if (multiplies) { END(2) END(3) }
        if (scales) add_quarter(panel, chunk - 1, rows, pitch, 3);
    }
}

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
