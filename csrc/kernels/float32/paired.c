// Matrix products for processors whose adders would stand idle beside their multipliers. Winograd's inner product,
//
//     a0 * b0 + a1 * b1  =  (a0 + b1) * (a1 + b0)  -  a0 * a1  -  b0 * b1
//
// takes one multiplication for two terms, since the two "excesses" are summed once for a row and once for a column.
// Of every three terms, two are paired and one is not, which keeps both kinds of unit busy.
//
// It is only as accurate as plain sums if a and b are of one size. So ferrule_cpu/float32/paired.py balances the
// weights, and each row is scaled to match them here. Rows and panels that do not suit it are summed in the plain way.
#include "../math.h"
#include "product.h"

// With the 16 registers of AVX2, tiles are so small that loading them takes what pairing saves.
#if defined(__AVX512F__)

// A trio is three vectors of a row: the first two pair up, lane by lane.
enum { ROWS = 12, PANEL = PAIRED_PANEL_VECTORS * LANES, TRIO = TRIO_VECTORS * LANES, BLOCK_ROWS = 216 };
enum { NEXT_VECTOR = ROWS * LANES, FETCHES = 3 };

// A row suits pairing if its size is spread over about this many elements or more. Otherwise the error that a few large
// ones bring would reach results in which they have no part.
#define LEAST_SPREAD 8.0f

// Up to ROWS rows of the left-hand matrix, scaled.
struct rows {
    float excess[ROWS], unscale[ROWS];
    word first, height;
    bool pairs;
    _Alignas(64) float values[];  // [vector][ROWS][LANES]
};

// One panel of weights, at one block of the depth.
struct panel {
    struct strip strip;  // Its `a` is not used.
    const float *excess, *unscale;  // The first excess is NaN if the panel does not suit pairing.
    word fetch_step;  // How far `strip.upcoming` moves with each of a step's fetches.
};

INLINE vfloat balanced(const struct product *p, const float *row, word k, float scale) {
    return load(row + (p->offsets ? p->offsets[k] : k)) * (load(p->b + k) * scale);
}

// The same for the rest of a row, which may end within a vector unless it is gathered.
INLINE vfloat balanced_rest(const struct product *p, const float *row, word k, float scale) {
    return k + LANES <= p->k ? balanced(p, row, k, scale) : load_part(row + k, p->k - k) * (load(p->b + k) * scale);
}

// Scales part of one row to a mean square from 1/2 to 2, by a power of two, which is exact.
static void take_row(const struct product *p, struct span depth, struct rows *rows, word i) {
    const float *row = p->offsets ? p->rows[rows->first + i] : p->a + (rows->first + i) * p->a_pitch;
    vfloat sizes = splat(0), squares = splat(0), excess = splat(0);
    word k = depth.begin;
    for (; k + TRIO <= depth.end; k += TRIO) {
        vfloat x = balanced(p, row, k, 1), y = balanced(p, row, k + LANES, 1), z = balanced(p, row, k + 2 * LANES, 1);
        sizes += vabs(x) + vabs(y) + vabs(z);
        squares += multiply_add(x, x, multiply_add(y, y, z * z));
        excess = multiply_add(x, y, excess);
    }
    for (; k < depth.end; k += LANES) {
        vfloat x = balanced_rest(p, row, k, 1);
        sizes += vabs(x);
        squares = multiply_add(x, x, squares);
    }
    const float size = sum_lanes(sizes), square = sum_lanes(squares);
    float scale = 1;
    rows->excess[i] = 0;
    rows->unscale[i] = size != 0;  // Zeros give exactly zero.
    if (square > 1e-30f && square < 1e30f && size * size >= LEAST_SPREAD * square) {
        word exponent = (float_word(square / (float)(depth.end - depth.begin)) >> 24) - 63;
        scale = word_float((127 - exponent) << 23);
        rows->unscale[i] = word_float((127 + exponent) << 23);
        rows->excess[i] = sum_lanes(excess) * scale * scale;
    } else if (size != 0) {  // Also NaN and infinity.
        rows->pairs = false;
        // Balanced weights may be larger than the model's, which must not make a sum overflow.
        if (!(square < 1e30f)) scale = 0x1p-16f, rows->unscale[i] = 0x1p16f;
    }
    float *to = rows->values + i * LANES;
    for (k = depth.begin; k < depth.end; k += LANES, to += NEXT_VECTOR) store(to, balanced_rest(p, row, k, scale));
}

// These broadcast within the instruction. A compiler would share a separate broadcast, which takes an adder's turn.
INLINE void add_plain(vfloat *sum, const float *a, vfloat b) {
    __asm__ volatile("vfmadd231ps %1%{1to16%}, %2, %0" : "+v"(*sum) : "m"(*a), "v"(b));
}

INLINE void add_pair(vfloat *sum, const float *a0, const float *a1, vfloat b0, vfloat b1) {
    vfloat left, right;
    __asm__ volatile("vaddps %3%{1to16%}, %4, %1\n\tvaddps %5%{1to16%}, %6, %2\n\tvfmadd231ps %1, %2, %0"
                     : "+v"(*sum), "=&v"(left), "=&v"(right)
                     : "m"(*a0), "v"(b1), "m"(*a1), "v"(b0));
}

INLINE void plain_step(int height, int vectors, const float *a, const float *b, vfloat *sums) {
    vfloat weights[2];
    UNROLL for (int j = 0; j < vectors; j++) weights[j] = load(b + j * LANES);
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) add_plain(&sums[i * vectors + j], a + i * LANES, weights[j]);
}

INLINE void paired_step(int height, int vectors, const float *a, const float *b, vfloat *sums) {
    vfloat weights[4];
    UNROLL for (int j = 0; j < 2 * vectors; j++) weights[j] = load(b + j * LANES);
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++)
            add_pair(&sums[i * vectors + j], a + i * LANES, a + NEXT_VECTOR + i * LANES, weights[j],
                     weights[vectors + j]);
}

// The first two parameters are constants. Within a trio, the rows of weights are in the order of their use.
INLINE void multiply_tile(int height, int vectors, const struct rows *rows, struct panel *panel) {
    const struct strip *strip = &panel->strip;
    const word width = vectors * LANES, step = panel->fetch_step;
    const float *a = rows->values, *b = strip->b, *const end = b + strip->depth * width;
    uintptr_t upcoming = (uintptr_t)strip->upcoming;
    vfloat sums[2 * ROWS];
    UNROLL for (int i = 0; i < height * vectors; i++) sums[i] = splat(0);
    fetch_results(strip, rows->first, height, vectors);

    if (rows->pairs && !__builtin_isnan(*panel->excess)) {
        for (; b + TRIO * width <= end; a += 3 * NEXT_VECTOR - LANES) {
            for (int lane = 0; lane < LANES; lane++, a++, b += 3 * width) {
                paired_step(height, vectors, a, b, sums);
                plain_step(height, vectors, a + 2 * NEXT_VECTOR, b + 2 * width, sums);
                UNROLL for (int i = 0; i < FETCHES; i++, upcoming += (uintptr_t)step)
                    __builtin_prefetch((const void *)upcoming, 0, 2);
            }
        }
        UNROLL for (int i = 0; i < height; i++)
            UNROLL for (int j = 0; j < vectors; j++)
                sums[i * vectors + j] -= load(panel->excess + j * LANES) + rows->excess[i];
    }
    for (; b + TRIO * width <= end; a += 3 * NEXT_VECTOR - LANES)
        for (int lane = 0; lane < LANES; lane++, a++)
#pragma GCC unroll 1
            for (int i = 0; i < 3; i++, b += width, upcoming += (uintptr_t)step) {
                plain_step(height, vectors, a + i * NEXT_VECTOR, b, sums);
                __builtin_prefetch((const void *)upcoming, 0, 2);
            }
    for (; b < end; a += NEXT_VECTOR)
        for (int lane = 0; lane < LANES && b < end; lane++, b += width) plain_step(height, vectors, a + lane, b, sums);
    panel->strip.upcoming = (const void *)upcoming;

    UNROLL for (int j = 0; j < vectors; j++) {
        vfloat unscale = load(panel->unscale + j * LANES), bias = bias_of(strip, j, vectors);
        UNROLL for (int i = 0; i < height; i++)
            sums[i * vectors + j] = multiply_add(sums[i * vectors + j], unscale * rows->unscale[i], bias);
    }
    store_results(strip, rows->first, height, vectors, sums);
}

typedef void tile_function(const struct rows *rows, struct panel *panel);

#define DEFINE(height, vectors)                                                          \
    static void tile_##height##x##vectors(const struct rows *rows, struct panel *panel) { \
        multiply_tile(height, vectors, rows, panel);                                     \
    }
#define LIST(height, vectors) tile_##height##x##vectors,
#define EACH_HEIGHT(X, vectors)                                                                       \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors) X(7, vectors) \
    X(8, vectors) X(9, vectors) X(10, vectors) X(11, vectors) X(12, vectors)

EACH_HEIGHT(DEFINE, 1)
EACH_HEIGHT(DEFINE, 2)
static tile_function *const tiles[2][ROWS] = {{EACH_HEIGHT(LIST, 1)}, {EACH_HEIGHT(LIST, 2)}};

INLINE word tile_bytes(word depth) { return (word)sizeof(struct rows) + depth * ROWS * (word)sizeof(float); }

INLINE struct rows *rows_at(const struct product *p, word tile, word depth) {
    return (struct rows *)((char *)p->scratch + tile * tile_bytes(depth));
}

word paired_scratch(word rows, word paired_depth) {
    return divide_up(min_word(rows, BLOCK_ROWS), ROWS) * tile_bytes(round_up(paired_depth, LANES));
}

static void multiply_block(const struct product *p, struct span block, struct span depth, struct span panels) {
    const word height = block.end - block.begin, count = divide_up(height, ROWS), length = depth.end - depth.begin;
    for (word tile = 0; tile < count; tile++) {
        struct rows *rows = rows_at(p, tile, round_up(length, LANES));
        struct span part = part_of(height, tile, count);
        rows->first = block.begin + part.begin;
        rows->height = part.end - part.begin;
        rows->pairs = true;
        for (word i = 0; i < rows->height; i++) take_row(p, depth, rows, i);
    }

    const word padded = round_up(p->n, LANES), blocks = divide_up(p->k, p->paired_depth);
    const float *unscale = p->b + round_up(p->k, LANES), *excess = unscale + padded;
    const float *weights = excess + blocks * padded;
    const word begin = panels.begin * PANEL, end = min_word(panels.end * PANEL, p->n);
    for (word left = begin; left < end; left += PANEL) {
        const word columns = min_word(PANEL, end - left), vectors = divide_up(columns, LANES);
        struct panel panel = {
            .strip = strip_of(p, 0, left, columns, depth),
            .excess = excess + depth.begin / p->paired_depth * padded + left,
            .unscale = unscale + left,
            .fetch_step = min_word(64, divide_up(3 * PANEL * (word)sizeof(float), count * FETCHES)),
        };
        panel.strip.b = weights + depth.begin * padded + left * length;
        panel.strip.upcoming = left + PANEL < end ? panel.strip.b + PANEL * length
                                                  : weights + depth.end % p->k * padded + begin * length;
        for (word tile = 0; tile < count; tile++) {
            const struct rows *rows = rows_at(p, tile, round_up(length, LANES));
            tiles[vectors - 1][rows->height - 1](rows, &panel);
        }
        if (depth.end == p->k)
            finish_block(p->epilogue, panel.strip.c + block.begin * p->c_pitch, p->c_pitch, height, columns,
                         p->row + block.begin, p->column + left);
    }
}

void multiply_paired(const struct product *p, struct span panels) {
    // Small weights stay in the cache, so take few rows at a time, and read and write each row once.
    const bool is_small = p->k * (panels.end - panels.begin) * PANEL * (word)sizeof(float) <= cache_bytes / 4;
    const word blocks = is_small ? max_word(1, p->m / 48) : divide_up(p->m, BLOCK_ROWS);
    for (word i = 0; i < blocks; i++) {
        struct span tiles = part_of(divide_up(p->m, ROWS), i, blocks);
        struct span block = {tiles.begin * ROWS, min_word(tiles.end * ROWS, p->m)};
        for (word k = 0; k < p->k; k += p->paired_depth)
            multiply_block(p, block, (struct span){k, min_word(k + p->paired_depth, p->k)}, panels);
    }
}

#endif
