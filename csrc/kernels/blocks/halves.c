// Products in float32 with weights in half precision. Few rows widen the weights as they load them.
#include "strips.h"

// With more rows it pays to widen a panel once. Without an instruction that widens, it pays at once.
#if LANES == 8
enum { MOST_ROWS_IN_TILES = 128 };
#elif LANES == 16 || defined(__aarch64__)
enum { MOST_ROWS_IN_TILES = 48 };
#else
enum { MOST_ROWS_IN_TILES = 4 };
#endif
enum { TILE_ROWS = REGISTERS == 32 && LANES == 16 ? 6 : 5 };
enum { PARTIAL_SUMS = 8, MOST_DEPTH = 1024, STEPS_IN_LINE = CACHE_LINE / (2 * LANES) };

INLINE void multiply_row(word type, const struct strip_product *args, const struct portion *portion) {
    const float *row = args->a;
    for (word strip = portion->strips.begin, depth = args->form.k; strip < portion->strips.end; strip++) {
        const char *halves = strip_at(args, strip);
        vfloat sums[PARTIAL_SUMS] = {0};
        word k = 0;
        for (; k + PARTIAL_SUMS <= depth; k += PARTIAL_SUMS) {
            fetch_ahead(halves + k * 2 * LANES, PARTIAL_SUMS * 2 * LANES);
            UNROLL for (int i = 0; i < PARTIAL_SUMS; i++)
                sums[i] = multiply_add(splat(row[k + i]), load_numbers(type, halves, k + i), sums[i]);
        }
        for (; k < depth; k++) sums[0] = multiply_add(splat(row[k]), load_numbers(type, halves, k), sums[0]);
        UNROLL for (int i = 1; i < PARTIAL_SUMS; i++) sums[0] += sums[i];
        store_sums(&portion->product, 0, strip, sums[0]);
    }
}

struct half_tile {
    const float *a;
    word a_pitch, depth;
    const char *strips[PANEL_STRIPS];
    // The tiles of a panel fetch the next one: each strip from `ahead` bytes on, and `step` further for each line read.
    word ahead, step;
    vfloat totals[MOST_TILE_ROWS][PANEL_STRIPS];
};

// Left to itself, GCC moves the sums of an unrolled tile from register to register.
INLINE vfloat add_in_place(vfloat sum, vfloat a, vfloat b) {
#if defined(__AVX2__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

INLINE void add_products(word type, int height, const struct half_tile *tile, word k, vfloat (*sums)[PANEL_STRIPS]) {
    vfloat weights[PANEL_STRIPS];
    UNROLL for (int j = 0; j < PANEL_STRIPS; j++) weights[j] = load_numbers(type, tile->strips[j], k);
    UNROLL for (int i = 0; i < height; i++) {
        const vfloat value = in_register(splat(tile->a[i * tile->a_pitch + k]));
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++) sums[i][j] = add_in_place(sums[i][j], value, weights[j]);
    }
}

INLINE void multiply_tile(word type, int height, struct half_tile *tile) {
    if (height > TILE_ROWS) return;
    vfloat sums[MOST_TILE_ROWS][PANEL_STRIPS] = {0};
    word k = 0, ahead = tile->ahead;
    for (; k + STEPS_IN_LINE <= tile->depth; ahead += tile->step) {
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++)
            __builtin_prefetch((const void *)((uintptr_t)tile->strips[j] + (uintptr_t)ahead), 0, 2);
        UNROLL for (int i = 0; i < STEPS_IN_LINE; i++, k++) add_products(type, height, tile, k, sums);
    }
    for (; k < tile->depth; k++) add_products(type, height, tile, k, sums);
    tile->ahead = ahead;
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < PANEL_STRIPS; j++) tile->totals[i][j] = sums[i][j];
}

typedef void tile_function(struct half_tile *tile);

#define DEFINE(height)                                                                                          \
    static void float16_tile_##height(struct half_tile *tile) { multiply_tile(FLOAT16_NUMBERS, height, tile); } \
    static void bfloat16_tile_##height(struct half_tile *tile) { multiply_tile(BFLOAT16_NUMBERS, height, tile); }
#define LIST(height) {float16_tile_##height, bfloat16_tile_##height},
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)

EACH_HEIGHT(DEFINE)
static tile_function *const tiles[MOST_TILE_ROWS][2] = {EACH_HEIGHT(LIST)};

// A last panel that is not full repeats a strip.
static void multiply_panel(const struct strip_product *args, const struct portion *portion, word first,
                           struct span depth) {
    const struct product *product = &portion->product;
    const word left = first * LANES, count = divide_up(product->m, TILE_ROWS), length = depth.end - depth.begin;
    const struct strip place = strip_of(product, 0, left, min_word(PANEL_STRIPS * LANES, product->n - left), depth);
    struct half_tile tile;
    tile.a_pitch = product->a_pitch;
    tile.depth = length;
    tile.ahead = (depth.end < product->k ? length : -depth.begin) * 2 * LANES;
    if (depth.end == product->k) tile.ahead += PANEL_STRIPS * args->strip_bytes;
    tile.step = divide_up(CACHE_LINE, count);
    for (word j = 0; j < PANEL_STRIPS; j++)
        tile.strips[j] = strip_at(args, min_word(first + j, portion->strips.end - 1)) + depth.begin * 2 * LANES;
    for (word index = 0; index < count; index++) {
        const struct span rows = part_of(product->m, index, count);
        tile.a = product->a + rows.begin * product->a_pitch + depth.begin;
        tiles[rows.end - rows.begin - 1][args->form.scales.type == BFLOAT16_NUMBERS](&tile);
        store_totals(&place, rows.begin, rows.end - rows.begin, tile.totals);
    }
}

static void multiply_in_tiles(const struct strip_product *args, const struct portion *portion) {
    const word parts = divide_up(args->form.k, MOST_DEPTH);
    for (word first = portion->strips.begin; first < portion->strips.end; first += PANEL_STRIPS)
        for (word part = 0; part < parts; part++)
            multiply_panel(args, portion, first, part_of(args->form.k, part, parts));
}

static word strips_together(word rows) {
    return rows == 1 ? 1 : rows <= MOST_ROWS_IN_TILES ? PANEL_STRIPS : FLOAT_PANEL_STRIPS;
}

static struct schedule schedule_halves(struct strip_product *args, const struct sharing *sharing) {
    struct schedule schedule =
        args->m == 1 ? in_strips(args, sharing) : in_panels(args, sharing, strips_together(args->m));
    schedule.scratch = args->m > MOST_ROWS_IN_TILES ? float_panel_scratch() : 0;
    return schedule;
}

KERNEL(half_matmul, struct strip_product, schedule_halves) {
    const struct portion portion = portion_of(args, task, strips_together(args->m));
    const float_mode mode = flush_subnormals(true);
    if (args->m > MOST_ROWS_IN_TILES) multiply_as_floats(args, &portion, task->scratch);
    else if (args->m > 1) multiply_in_tiles(args, &portion);
    else if (args->form.scales.type == FLOAT16_NUMBERS) multiply_row(FLOAT16_NUMBERS, args, &portion);
    else multiply_row(BFLOAT16_NUMBERS, args, &portion);
    restore_mode(mode);
    finish_portion(&portion);
}
