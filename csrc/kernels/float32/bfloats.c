// The products that bfloats.h describes, and their weights.
#include "bfloats.h"

#if defined(HAS_X86_BFLOATS)

enum { STRIP_VECTORS = STRIP / LANES, MOST_DEPTH = 1536, BLOCK_ROWS = 128, GROUP = 4, TILE_ROW_BYTES = 64 };

#if !defined(AMX_STAND_IN)
#define AMX_DOT_BFLOATS(to, rows, weights) __asm__ volatile("tdpbf16ps %tmm" #weights ", %tmm" #rows ", %tmm" #to)

// Adds the two products of each lane's pair.
INLINE vfloat add_pairs(vfloat sum, vfloat a, vfloat b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
INLINE vfloat add_pairs(vfloat sum, vfloat a, vfloat b) {
    typedef uint32_t pairs __attribute__((vector_size(sizeof(vfloat))));
    sum += (vfloat)((pairs)a & 0xFFFF0000) * (vfloat)((pairs)b & 0xFFFF0000);
    return sum + (vfloat)((pairs)a << 16) * (vfloat)((pairs)b << 16);
}
#endif

// Memory that is read next, in runs that are `gap` bytes apart. A little of each is fetched at each step.
struct fetching {
    uintptr_t address, end;
    word runs, gap, step;
};

INLINE void fetch_a_little(struct fetching *fetching) {
    const uintptr_t begin = fetching->address, further = begin + (uintptr_t)fetching->step;
    const uintptr_t end = fetching->address = further < fetching->end ? further : fetching->end;
    for (word run = 0, offset = 0; run < fetching->runs; run++, offset += fetching->gap)
        for (uintptr_t at = begin; at < end; at += CACHE_LINE) __builtin_prefetch((const char *)at + offset, 0, 2);
}

INLINE void spread_over(struct fetching *fetching, word steps) {
    fetching->step = round_up(divide_up((word)(fetching->end - fetching->address), steps), CACHE_LINE);
}

// Some columns of the weights, for a part of the depth.
struct bfloat_panel {
    const uint16_t *weights;
    word strip_terms;  // From one strip to the next.
    struct fetching upcoming;
    struct strip following;  // The results after these, of which only the places count.
};

INLINE const uint16_t *row_at(const struct narrowed_rows *rows, word row) {
    return rows->data + row / AMX_ROWS * rows->tile_step + row % AMX_ROWS * CHUNK;
}

INLINE void dot_tile(int height, int vectors, const struct strip *strip, word top, const struct narrowed_rows *rows,
                     const uint16_t *first_row, struct bfloat_panel *panel) {
    vfloat sums[GROUP * GROUP];
    const float *b[GROUP];
    UNROLL for (int j = 0; j < vectors; j++) {
        b[j] = (const float *)(panel->weights + j / STRIP_VECTORS * panel->strip_terms) + j % STRIP_VECTORS * LANES;
        UNROLL for (int i = 0; i < height; i++) sums[i * vectors + j] = bias_of(strip, j, vectors);
    }
    fetch_results(strip, top, height, vectors);
    for (word chunk = 0, left = rows->run; chunk < rows->chunks; chunk++) {
        const uint16_t *terms = first_row + rows->starts[chunk];
        fetch_a_little(&panel->upcoming);
        for (word pair = 0, count = divide_up(min_word(left, CHUNK), 2); pair < count; pair++) {
            vfloat weights[GROUP];
            UNROLL for (int j = 0; j < vectors; j++) weights[j] = load(b[j] + (chunk * (CHUNK / 2) + pair) * STRIP);
            UNROLL for (int i = 0; i < height; i++) {
                float both;
                memcpy(&both, terms + i * CHUNK + 2 * pair, sizeof both);
                const vfloat value = splat(both);
                UNROLL for (int j = 0; j < vectors; j++)
                    sums[i * vectors + j] = add_pairs(sums[i * vectors + j], value, weights[j]);
            }
        }
        left = left > CHUNK ? left - CHUNK : rows->run;
    }
    store_results(strip, top, height, vectors, sums);
}

INLINE void dot_rows(int vectors, const struct strip *strip, const struct narrowed_rows *rows,
                     struct bfloat_panel *panel) {
    for (word line = 0; line < rows->lines; line++) {
        const word top = line * rows->width, first = line * rows->pitch;
        word i = 0;
        for (; i + GROUP <= rows->width; i += GROUP)
            dot_tile(GROUP, vectors, strip, top + i, rows, row_at(rows, first + i), panel);
        if (rows->width - i == 3) dot_tile(3, vectors, strip, top + i, rows, row_at(rows, first + i), panel);
        else if (rows->width - i == 2) dot_tile(2, vectors, strip, top + i, rows, row_at(rows, first + i), panel);
        else if (rows->width - i == 1) dot_tile(1, vectors, strip, top + i, rows, row_at(rows, first + i), panel);
    }
}

static void multiply_by_dots(const struct strip *strip, const struct narrowed_rows *rows, struct bfloat_panel *panel) {
    spread_over(&panel->upcoming, rows->lines * divide_up(rows->width, GROUP) * rows->chunks);
    switch (divide_up(strip->columns, LANES)) {
    case 1: dot_rows(1, strip, rows, panel); break;
    case 2: dot_rows(2, strip, rows, panel); break;
    case 3: dot_rows(3, strip, rows, panel); break;
    default: dot_rows(GROUP, strip, rows, panel);
    }
}

// Sums that the matrix unit has stored. The vector units finish them while it works on the next.
struct stored_sums {
    _Alignas(64) float values[2 * AMX_ROWS][2 * STRIP];
    word done, rows;
    word top, place;  // Of the next: which row of the product it is, and how far into its line.
};

INLINE void finish_rows(int height, int vectors, const struct strip *strip, struct stored_sums *stored,
                        const struct bfloat_panel *panel) {
    vfloat sums[GROUP * 2 * STRIP_VECTORS];
    fetch_results(&panel->following, stored->top, height, vectors);
    UNROLL for (int j = 0; j < vectors; j++) {
        const vfloat bias = bias_of(strip, j, vectors);
        UNROLL for (int i = 0; i < height; i++)
            sums[i * vectors + j] = load(stored->values[stored->done + i] + j * LANES) + bias;
    }
    store_results(strip, stored->top, height, vectors, sums);
    stored->done += height, stored->top += height, stored->place += height;
}

INLINE void finish_until(word end, int vectors, const struct strip *strip, struct stored_sums *stored,
                         const struct narrowed_rows *rows, const struct bfloat_panel *panel) {
    while (stored->done < min_word(end, stored->rows)) {
        const word count = min_word(stored->rows - stored->done, rows->width - stored->place);
        if (count >= GROUP) finish_rows(GROUP, vectors, strip, stored, panel);
        else if (count > 0) finish_rows(1, vectors, strip, stored, panel);
        else stored->done++, stored->place++;
        if (stored->place == rows->pitch) stored->place = 0;
    }
}

// Of the unit's registers, 0 to 3 are sums, 4 and 5 rows, and 6 and 7 weights.
INLINE void tile_rows(int vectors, const struct strip *strip, const struct narrowed_rows *rows, word count,
                      struct bfloat_panel *panel) {
    const bool wide = vectors > STRIP_VECTORS;
    const word chunks = rows->chunks, finished = divide_up(2 * AMX_ROWS, chunks), tile_step = rows->tile_step;
    const int32_t *const starts = rows->starts;
    struct stored_sums stored;
    stored.done = stored.rows = stored.top = stored.place = 0;
    for (word top = 0; top < count; top += 2 * AMX_ROWS) {
        const bool tall = count - top > AMX_ROWS;
        const uint16_t *first_row = row_at(rows, top), *b = panel->weights;
        AMX_ZERO(0);
        if (wide) AMX_ZERO(1);
        if (tall) AMX_ZERO(2);
        if (tall && wide) AMX_ZERO(3);
        for (word chunk = 0; chunk < chunks; chunk++, b += TILE_TERMS) {
            const uint16_t *a = first_row + starts[chunk];
            AMX_STREAM(4, a, TILE_ROW_BYTES);
            AMX_LOAD(6, b, TILE_ROW_BYTES);
            AMX_DOT_BFLOATS(0, 4, 6);
            if (wide) AMX_LOAD(7, b + panel->strip_terms, TILE_ROW_BYTES);
            if (wide) AMX_DOT_BFLOATS(1, 4, 7);
            if (tall) AMX_STREAM(5, a + tile_step, TILE_ROW_BYTES);
            if (tall) AMX_DOT_BFLOATS(2, 5, 6);
            if (tall && wide) AMX_DOT_BFLOATS(3, 5, 7);
            fetch_a_little(&panel->upcoming);
            finish_until((chunk + 1) * finished, vectors, strip, &stored, rows, panel);
        }
        stored.done = 0, stored.rows = min_word(2 * AMX_ROWS, count - top);
        AMX_STORE(stored.values[0], sizeof stored.values[0], 0);
        if (wide) AMX_STORE(stored.values[0] + STRIP, sizeof stored.values[0], 1);
        if (tall) AMX_STORE(stored.values[AMX_ROWS], sizeof stored.values[0], 2);
        if (tall && wide) AMX_STORE(stored.values[AMX_ROWS] + STRIP, sizeof stored.values[0], 3);
    }
    finish_until(stored.rows, vectors, strip, &stored, rows, panel);
}

static void multiply_by_tiles(const struct strip *strip, const struct narrowed_rows *rows, struct bfloat_panel *panel) {
    const word vectors = divide_up(strip->columns, LANES), count = (rows->lines - 1) * rows->pitch + rows->width;
    spread_over(&panel->upcoming, divide_up(count, 2 * AMX_ROWS) * rows->chunks);
    UNROLL for (int each = 1; each <= 2 * STRIP_VECTORS; each++)
        if (vectors == each) tile_rows(each, strip, rows, count, panel);
}

static void shape_tiles(void) {
    struct amx_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) shapes.row_bytes[i] = TILE_ROW_BYTES, shapes.rows[i] = AMX_ROWS;
    AMX_CONFIGURE(shapes);
}

void multiply_rows(const struct product *p, const struct narrowed_rows *rows, word top, struct span depth,
                   struct span panels, struct upcoming_rows upcoming) {
    const bool in_tiles = p->arithmetic == IN_BFLOAT_TILES;
    const word begin = panels.begin * p->panel, end = min_word(panels.end * p->panel, p->n);
    const word count = rows->lines * rows->width, strip_terms = p->k * STRIP;
    const uint16_t *weights = (const uint16_t *)p->b;
    const bool weights_stay_cached = p->k * (end - begin) * (word)sizeof *weights <= cache_bytes / 16;
    if (in_tiles) shape_tiles();
    for (word left = begin; left < end; left += p->panel) {
        const bool wraps = left + p->panel >= end;
        const word next_left = wraps ? begin : left + p->panel;
        const struct strip strip = strip_of(p, top, left, min_word(p->panel, end - left), depth);
        struct bfloat_panel panel = {
            .weights = weights + left * p->k + depth.begin * STRIP,
            .strip_terms = strip_terms,
            .following = strip_of(p, wraps ? top + count : top, next_left, 0, depth),
        };
        if (weights_stay_cached) {
            const word bytes = upcoming.floats * (word)sizeof(float);
            const struct span part = part_of(bytes, left / p->panel - panels.begin, panels.end - panels.begin);
            const uintptr_t address = (uintptr_t)upcoming.data;
            panel.upcoming = (struct fetching){address + (uintptr_t)part.begin, address + (uintptr_t)part.end, 1, 0, 0};
        } else {
            const word next_k = !wraps ? depth.begin : depth.end < p->k ? depth.end : 0;
            const uintptr_t address = (uintptr_t)(weights + next_left * p->k + next_k * STRIP);
            const uintptr_t bytes = (uintptr_t)rows->chunks * TILE_TERMS * sizeof *weights;
            panel.upcoming = (struct fetching){address, address + bytes, p->panel / STRIP, 2 * strip_terms, 0};
        }
        if (in_tiles) multiply_by_tiles(&strip, rows, &panel);
        else multiply_by_dots(&strip, rows, &panel);
        if (depth.end == p->k)
            finish_block(p->epilogue, strip.c, p->c_pitch, count, strip.columns, p->row + top, p->column + left);
    }
    if (in_tiles) AMX_RELEASE();
}

word narrowed_scratch(word rows) {
    return round_up(min_word(rows, BLOCK_ROWS), AMX_ROWS) * MOST_DEPTH * (word)sizeof(uint16_t);
}

// A block of rows is narrowed for each part of the depth, as [rows / 16][chunk][16][32].
void multiply_narrowed(const struct product *given, struct span panels) {
    struct product p = *given;
    p.k = round_up(given->k, CHUNK);
    const word step = round_up(divide_up(p.k, divide_up(p.k, MOST_DEPTH)), CHUNK);
    const word block = round_up(divide_up(p.m, divide_up(p.m, BLOCK_ROWS)), 2 * AMX_ROWS);
    int32_t starts[MOST_DEPTH / CHUNK];
    for (word chunk = 0; chunk < step / CHUNK; chunk++) starts[chunk] = (int32_t)chunk * TILE_TERMS;
    for (word top = 0; top < p.m; top += block) {
        const word count = min_word(block, p.m - top);
        // In a chain, the rows after the last are the next band's.
        const word next_floats = p.a_pitch == given->k ? count * p.a_pitch : 0;
        const struct upcoming_rows upcoming = {p.a + (top + count) * p.a_pitch, next_floats};
        for (word k = 0; k < p.k; k += step) {
            const word run = min_word(step, given->k - k), chunks = divide_up(run, CHUNK);
            const struct narrowed_rows rows = {p.scratch, starts, chunks * TILE_TERMS, chunks, run, 1, count, count};
            for (word i = 0; i < count; i++)
                narrow_run((uint16_t *)row_at(&rows, i), TILE_TERMS, p.a + (top + i) * p.a_pitch + k, run);
            multiply_rows(&p, &rows, top, (struct span){k, k + chunks * CHUNK}, panels, upcoming);
        }
    }
}

static struct schedule schedule_pack_bfloats(struct pack *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->n, STRIP), args->k * STRIP);
}

// One matrix, into zeros. Its `panel` is the terms of a run.
KERNEL(pack_bfloats, struct pack, schedule_pack_bfloats) {
    const struct span strips = share(task, divide_up(args->n, STRIP));
    const word taps = max_word(1, args->taps), channels = args->k / taps;
    const word run = args->panel, padded_run = round_up(run, CHUNK);
    for (word left = strips.begin * STRIP; left < strips.end * STRIP; left += STRIP) {
        uint16_t *strip = (uint16_t *)args->packed + left * (args->k / run * padded_run);
        for (word source = 0; source < args->k; source++) {
            const loose_float *from = (const loose_float *)args->b + source * args->k_stride + left * args->n_stride;
            const word term = source % taps * channels + source / taps, k = term / run * padded_run + term % run;
            _Alignas(64) float values[2 * STRIP] = {0};
            _Alignas(64) uint16_t rounded[2 * STRIP];
            for (word i = 0, count = min_word(STRIP, args->n - left); i < count; i++)
                values[i] = from[i * args->n_stride];
            store_bfloats(rounded, load(values), load(values + LANES));
            for (word i = 0; i < STRIP; i++) strip[k / 2 * 2 * STRIP + 2 * i + k % 2] = rounded[i];
        }
    }
}
#endif
