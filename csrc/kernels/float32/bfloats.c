// Products of float32 tensors in bfloat16 arithmetic on x86, with sums in float32: on AMX, or with AVX-512 BF16.
//
// Weights are strips of 16 columns, each [depth / 2][column][2]. A block of rows is narrowed for each part of the depth,
// as [rows / 16][depth / 32][16][32]. So each tile of AMX is one run of memory. Depths are padded with zeros to 32.
#include "product.h"

#if defined(HAS_X86_BFLOATS)
#include "../integer/amx_unit.h"

enum { STRIP = BFLOAT_STRIP, CHUNK = BFLOAT_CHUNK, TILE_TERMS = AMX_ROWS * CHUNK, STRIP_VECTORS = STRIP / LANES };
enum { MOST_DEPTH = 1536, BLOCK_ROWS = 128, GROUP = 4, TILE_ROW_BYTES = 64 };

#if !defined(AMX_STAND_IN)
#define AMX_DOT_BFLOATS(to, rows, weights) __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #rows ", %tmm" #to)

INLINE void store_bfloats(uint16_t *to, vfloat first, vfloat second) {
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(first) : "v"(first), "v"(second));
    store((float *)to, first);
}

// Adds the two products of each lane's pair.
INLINE vfloat add_pairs(vfloat sum, vfloat a, vfloat b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
INLINE void store_bfloats(uint16_t *to, vfloat first, vfloat second) {
    for (int i = 0; i < LANES; i++) to[i] = nearest_bfloat(first[i]), to[LANES + i] = nearest_bfloat(second[i]);
}

INLINE vfloat add_pairs(vfloat sum, vfloat a, vfloat b) {
    typedef uint32_t pairs __attribute__((vector_size(sizeof(vfloat))));
    sum += (vfloat)((pairs)a & 0xFFFF0000) * (vfloat)((pairs)b & 0xFFFF0000);
    return sum + (vfloat)((pairs)a << 16) * (vfloat)((pairs)b << 16);
}
#endif

word narrowed_scratch(word rows) {
    return round_up(min_word(rows, BLOCK_ROWS), AMX_ROWS) * MOST_DEPTH * (word)sizeof(uint16_t);
}

INLINE uint16_t *narrowed_row(const struct product *p, word row, word chunks) {
    return (uint16_t *)p->scratch + row / AMX_ROWS * chunks * TILE_TERMS + row % AMX_ROWS * CHUNK;
}

// A vector of a row's terms from `k` on. A window's channels are whole vectors, so these lie side by side.
INLINE vfloat terms_at(const struct product *p, const float *row, word k, word end) {
    if (k >= end) return splat(0);
    return load_upto(row + (p->offsets ? p->offsets[k] : k), end - k);
}

static void narrow_rows(const struct product *p, struct span rows, struct span depth) {
    const word chunks = divide_up(depth.end - depth.begin, CHUNK);
    const int32_t *const offsets = p->offsets;
    for (word i = rows.begin; i < rows.end; i++) {
        const float *row = offsets ? p->rows[i] : p->a + i * p->a_pitch;
        uint16_t *to = narrowed_row(p, i - rows.begin, chunks);
        word k = depth.begin;
        for (; k + CHUNK <= depth.end; k += CHUNK, to += TILE_TERMS)
            UNROLL for (word at = 0; at < CHUNK; at += 2 * LANES)
                store_bfloats(to + at, load(row + (offsets ? offsets[k + at] : k + at)),
                              load(row + (offsets ? offsets[k + at + LANES] : k + at + LANES)));
        for (word at = 0; k < depth.end && at < CHUNK; at += 2 * LANES)
            store_bfloats(to + at, terms_at(p, row, k + at, depth.end), terms_at(p, row, k + at + LANES, depth.end));
    }
}

// Some columns of the weights, for a part of the depth.
struct bfloat_panel {
    const uint16_t *weights;
    word strip_terms;  // From one strip to the next.
    word chunks;
    // What the next panel will read, in two runs. A little is fetched at each step.
    uintptr_t upcoming;
    word fetched, fetch_step;
};

INLINE void fetch_upcoming(struct bfloat_panel *panel, int strips) {
    const word end = min_word(panel->fetched + panel->fetch_step, panel->chunks * TILE_TERMS * (word)sizeof(uint16_t));
    for (; panel->fetched < end; panel->fetched += CACHE_LINE)
        UNROLL for (int i = 0; i < strips; i++)
            __builtin_prefetch((const char *)panel->upcoming + i * 2 * panel->strip_terms + panel->fetched, 0, 2);
}

INLINE void dot_tile(int height, int vectors, const struct strip *strip, word top, const uint16_t *terms,
                     struct bfloat_panel *panel) {
    vfloat sums[GROUP * GROUP];
    const float *b[GROUP];
    UNROLL for (int j = 0; j < vectors; j++) {
        b[j] = (const float *)(panel->weights + j / STRIP_VECTORS * panel->strip_terms) + j % STRIP_VECTORS * LANES;
        UNROLL for (int i = 0; i < height; i++) sums[i * vectors + j] = bias_of(strip, j, vectors);
    }
    fetch_results(strip, top, height, vectors);
    const word pairs = divide_up(strip->depth, 2);
    for (word first = 0; first < pairs; first += CHUNK / 2, terms += TILE_TERMS) {
        fetch_upcoming(panel, GROUP / STRIP_VECTORS);
        for (word pair = 0, count = min_word(CHUNK / 2, pairs - first); pair < count; pair++) {
            vfloat weights[GROUP];
            UNROLL for (int j = 0; j < vectors; j++) weights[j] = load(b[j] + (first + pair) * STRIP);
            UNROLL for (int i = 0; i < height; i++) {
                float both;
                memcpy(&both, terms + i * CHUNK + 2 * pair, sizeof both);
                const vfloat value = splat(both);
                UNROLL for (int j = 0; j < vectors; j++)
                    sums[i * vectors + j] = add_pairs(sums[i * vectors + j], value, weights[j]);
            }
        }
    }
    store_results(strip, top, height, vectors, sums);
}

INLINE void dot_rows(int vectors, const struct product *p, const struct strip *strip, word rows,
                     struct bfloat_panel *panel) {
    word top = 0;
    for (; top + GROUP <= rows; top += GROUP)
        dot_tile(GROUP, vectors, strip, top, narrowed_row(p, top, panel->chunks), panel);
    for (; top < rows; top++) dot_tile(1, vectors, strip, top, narrowed_row(p, top, panel->chunks), panel);
}

static void multiply_by_dots(const struct product *p, const struct strip *strip, word rows,
                             struct bfloat_panel *panel) {
    panel->fetch_step = round_up(divide_up(TILE_TERMS * (word)sizeof(uint16_t), divide_up(rows, GROUP)), CACHE_LINE);
    switch (divide_up(strip->columns, LANES)) {
    case 1: dot_rows(1, p, strip, rows, panel); break;
    case 2: dot_rows(2, p, strip, rows, panel); break;
    case 3: dot_rows(3, p, strip, rows, panel); break;
    default: dot_rows(GROUP, p, strip, rows, panel);
    }
}

// Sums that the matrix unit has stored. The vector units finish them while it works on the next.
struct stored_sums {
    _Alignas(64) float values[2 * AMX_ROWS][2 * STRIP];
    word top, done, rows;
};

INLINE void finish_rows(int height, int vectors, const struct strip *strip, struct stored_sums *stored) {
    vfloat sums[GROUP * 2 * STRIP_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
        const vfloat bias = bias_of(strip, j, vectors);
        UNROLL for (int i = 0; i < height; i++)
            sums[i * vectors + j] = load(stored->values[stored->done + i] + j * LANES) + bias;
    }
    store_results(strip, stored->top + stored->done, height, vectors, sums);
    stored->done += height;
}

INLINE void finish_some(int vectors, const struct strip *strip, struct stored_sums *stored, word groups) {
    for (; groups > 0 && stored->done < stored->rows; groups--) {
        if (stored->done + GROUP <= stored->rows) finish_rows(GROUP, vectors, strip, stored);
        else
            while (stored->done < stored->rows) finish_rows(1, vectors, strip, stored);
    }
}

// Of the unit's registers, 0 to 3 are sums, 4 and 5 rows, and 6 and 7 weights.
INLINE void tile_rows(int vectors, const struct product *p, const struct strip *strip, word rows,
                      struct bfloat_panel *panel) {
    const bool wide = vectors > STRIP_VECTORS;
    const word chunks = panel->chunks, all_groups = 2 * AMX_ROWS / GROUP, groups = divide_up(all_groups, chunks);
    struct stored_sums stored;
    stored.top = stored.done = stored.rows = 0;
    for (word top = 0; top < rows; top += 2 * AMX_ROWS) {
        const bool tall = rows - top > AMX_ROWS;
        const uint16_t *a = narrowed_row(p, top, chunks), *b = panel->weights;
        AMX_ZERO(0);
        if (wide) AMX_ZERO(1);
        if (tall) AMX_ZERO(2);
        if (tall && wide) AMX_ZERO(3);
        for (word chunk = 0; chunk < chunks; chunk++, a += TILE_TERMS, b += TILE_TERMS) {
            AMX_STREAM(4, a, TILE_ROW_BYTES);
            AMX_LOAD(6, b, TILE_ROW_BYTES);
            AMX_DOT_BFLOATS(0, 4, 6);
            if (wide) AMX_LOAD(7, b + panel->strip_terms, TILE_ROW_BYTES);
            if (wide) AMX_DOT_BFLOATS(1, 4, 7);
            if (tall) AMX_STREAM(5, a + chunks * TILE_TERMS, TILE_ROW_BYTES);
            if (tall) AMX_DOT_BFLOATS(2, 5, 6);
            if (tall && wide) AMX_DOT_BFLOATS(3, 5, 7);
            fetch_upcoming(panel, 2);
            finish_some(vectors, strip, &stored, groups);
        }
        stored.top = top, stored.done = 0, stored.rows = min_word(2 * AMX_ROWS, rows - top);
        AMX_STORE(stored.values[0], sizeof stored.values[0], 0);
        if (wide) AMX_STORE(stored.values[0] + STRIP, sizeof stored.values[0], 1);
        if (tall) AMX_STORE(stored.values[AMX_ROWS], sizeof stored.values[0], 2);
        if (tall && wide) AMX_STORE(stored.values[AMX_ROWS] + STRIP, sizeof stored.values[0], 3);
    }
    finish_some(vectors, strip, &stored, all_groups);
}

static void multiply_by_tiles(const struct product *p, const struct strip *strip, word rows,
                              struct bfloat_panel *panel) {
    panel->fetch_step = round_up(TILE_TERMS * (word)sizeof(uint16_t) / divide_up(rows, 2 * AMX_ROWS), CACHE_LINE);
    const word vectors = divide_up(strip->columns, LANES);
    UNROLL for (int each = 1; each <= 2 * STRIP_VECTORS; each++)
        if (vectors == each) tile_rows(each, p, strip, rows, panel);
}

static void shape_tiles(void) {
    struct amx_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) shapes.row_bytes[i] = TILE_ROW_BYTES, shapes.rows[i] = AMX_ROWS;
    AMX_CONFIGURE(shapes);
}

void multiply_narrowed(const struct product *p, struct span panels) {
    const bool in_tiles = p->arithmetic == IN_BFLOAT_TILES;
    const word begin = panels.begin * p->panel, end = min_word(panels.end * p->panel, p->n);
    const word step = round_up(divide_up(p->k, divide_up(p->k, MOST_DEPTH)), CHUNK), all = round_up(p->k, CHUNK);
    const word block = round_up(divide_up(p->m, divide_up(p->m, BLOCK_ROWS)), 2 * AMX_ROWS);
    const uint16_t *weights = (const uint16_t *)p->b;
    if (in_tiles) shape_tiles();
    for (word top = 0; top < p->m; top += block) {
        const word rows = min_word(block, p->m - top);
        for (word k = 0; k < p->k; k += step) {
            const struct span depth = {k, min_word(k + step, p->k)};
            narrow_rows(p, (struct span){top, top + rows}, depth);
            for (word left = begin; left < end; left += p->panel) {
                const struct strip strip = strip_of(p, top, left, min_word(p->panel, end - left), depth);
                const word next = left + p->panel < end ? (left + p->panel) * all + k * STRIP
                                                        : begin * all + (depth.end < p->k ? depth.end : 0) * STRIP;
                struct bfloat_panel panel = {
                    .weights = weights + left * all + k * STRIP,
                    .strip_terms = all * STRIP,
                    .chunks = divide_up(strip.depth, CHUNK),
                    .upcoming = (uintptr_t)(weights + next),
                };
                if (in_tiles) multiply_by_tiles(p, &strip, rows, &panel);
                else multiply_by_dots(p, &strip, rows, &panel);
                if (depth.end == p->k)
                    finish_block(p->epilogue, strip.c, p->c_pitch, rows, strip.columns, p->row + top, p->column + left);
            }
        }
    }
    if (in_tiles) AMX_RELEASE();
}

static struct schedule schedule_pack_bfloats(struct pack *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->n, STRIP), args->k * STRIP);
}

// One matrix, into zeros.
KERNEL(pack_bfloats, struct pack, schedule_pack_bfloats) {
    const struct span strips = share(task, divide_up(args->n, STRIP));
    const word taps = max_word(1, args->taps), channels = args->k / taps;
    for (word left = strips.begin * STRIP; left < strips.end * STRIP; left += STRIP) {
        uint16_t *strip = (uint16_t *)args->packed + left * round_up(args->k, CHUNK);
        for (word source = 0; source < args->k; source++) {
            const loose_float *from = (const loose_float *)args->b + source * args->k_stride + left * args->n_stride;
            const word k = source % taps * channels + source / taps;
            _Alignas(64) float values[2 * STRIP] = {0};
            _Alignas(64) uint16_t rounded[2 * STRIP];
            for (word i = 0, count = min_word(STRIP, args->n - left); i < count; i++) values[i] = from[i * args->n_stride];
            store_bfloats(rounded, load(values), load(values + LANES));
            for (word i = 0; i < STRIP; i++) strip[k / 2 * 2 * STRIP + 2 * i + k % 2] = rounded[i];
        }
    }
}
#endif
