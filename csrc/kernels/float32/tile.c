// aarch64 has tiles of its own, in ../arm.
#if !defined(__aarch64__)
#include "tile.h"

enum { MOST_ROWS = 8, STEPS_A_FETCH = 4 };

// As many rows as leave a register for each vector of the panel and one for the left-hand value.
#define TILE_ROWS(vectors) (REGISTERS == 32 ? ((vectors) == 4 ? 6 : 8) : (vectors) == 3 ? 4 : (vectors) == 2 ? 6 : 8)

// These tiles of AVX2 load so much for their arithmetic that a prefetch in each step would hold them up.
#define IS_SHORT_OF_LOADS(height, vectors) (LANES == 8 && (vectors) <= 2 && (height) >= 4)

// Where a 512-bit instruction takes two turns, a panel that ends in half a vector is that much cheaper.
#define HAS_HALVES (LANES == 16)

struct prefetch {
    uintptr_t address;
    word step;
};

#if HAS_HALVES
typedef __m256 vhalf;
#else
typedef float vhalf;  // Never used.
#endif

// Adds the products at one depth: column `at` of the rows `a`, times one row `b` of the panel.
INLINE void multiply_step(int height, int vectors, bool half, const float *const *a, word at, const float *b,
                          vfloat *sums, __attribute__((unused)) vhalf *halves) {
    const int whole = vectors - half;
    vfloat weights[PANEL_VECTORS], values[MOST_ROWS];
    UNROLL for (int j = 0; j < whole; j++) weights[j] = load(b + j * LANES);
    UNROLL for (int i = 0; i < height; i++) {
        values[i] = splat(a[i][at]);
        UNROLL for (int j = 0; j < whole; j++)
            sums[i * vectors + j] = multiply_add(values[i], weights[j], sums[i * vectors + j]);
#if HAS_HALVES
        // Halves go in pairs: Zen 4 is slower when whole and half vectors alternate.
        if (!half || (i % 2 == 0 && i + 1 < height)) continue;
        UNROLL for (int row = i - i % 2; row <= i; row++) {
            vhalf value = whole ? _mm512_castps512_ps256(values[row]) : _mm256_set1_ps(a[row][at]);
            halves[row] = _mm256_fmadd_ps(value, _mm256_loadu_ps(b + whole * LANES), halves[row]);
        }
#endif
    }
}

// Computes `count` tiles of `height` rows from row `first` on. The parameters before `strip` are constants.
INLINE void multiply_tiles(int height, int vectors, bool half, bool gathered, const struct strip *strip, word first,
                           word count, struct prefetch *prefetch) {
    for (word top = first; top < first + count * height; top += height) {
        vfloat sums[MOST_ROWS * PANEL_VECTORS];
        const float *a[MOST_ROWS];
        UNROLL for (int i = 0; i < height; i++)
            a[i] = gathered ? strip->rows[top + i] : strip->a + (top + i) * strip->a_pitch;
        UNROLL for (int j = 0; j < vectors; j++) {
            vfloat start = bias_of(strip, j, vectors);
            UNROLL for (int i = 0; i < height; i++) sums[i * vectors + j] = start;
        }
        vhalf halves[MOST_ROWS];
#if HAS_HALVES
        UNROLL for (int i = 0; i < height; i++) halves[i] = _mm512_castps512_ps256(sums[i * vectors + vectors - 1]);
#endif
        fetch_results(strip, top, height, vectors);

        const float *b = strip->b;
        const int32_t *offsets = strip->offsets;
        const word depth = strip->depth, step = prefetch->step;
        uintptr_t upcoming = prefetch->address;
        word k = 0;
        if (IS_SHORT_OF_LOADS(height, vectors) && step * STEPS_A_FETCH <= CACHE_LINE) {
            for (; k + STEPS_A_FETCH <= depth; upcoming += (uintptr_t)step * STEPS_A_FETCH) {
                UNROLL for (int i = 0; i < STEPS_A_FETCH; i++, k++, b += vectors * LANES) {
                    multiply_step(height, vectors, half, a, gathered ? offsets[k] : k, b, sums, halves);
                    __asm__ volatile("" ::: "memory");  // A load that moved to an earlier step would spill a sum.
                }
                __builtin_prefetch((const void *)upcoming, 0, 2);
            }
        }
        for (; k < depth; k++, b += vectors * LANES, upcoming += (uintptr_t)step) {
            multiply_step(height, vectors, half, a, gathered ? offsets[k] : k, b, sums, halves);
            __builtin_prefetch((const void *)upcoming, 0, 2);
        }
        prefetch->address = upcoming;

#if HAS_HALVES
        if (half)
            UNROLL for (int i = 0; i < height; i++) sums[(i + 1) * vectors - 1] = _mm512_zextps256_ps512(halves[i]);
#endif
        store_results(strip, top, height, vectors, sums);
    }
}

typedef void tile_function(const struct strip *strip, word first, word count, struct prefetch *prefetch);

// tile_HxV_half_gathered, for each shape that fits the registers. The compiler drops the others.
#define FITS(height, vectors, half) \
    (vectors <= PANEL_VECTORS && height <= TILE_ROWS(vectors) && (!half || (HAS_HALVES && vectors < 4)))
#define DEFINE(height, vectors, half, gathered)                                                                     \
    static void tile_##height##x##vectors##_##half##_##gathered(const struct strip *strip, word first, word count,  \
                                                                struct prefetch *prefetch) {                        \
        if (FITS(height, vectors, half))                                                                            \
            multiply_tiles(height, vectors, half, gathered, strip, first, count, prefetch);                         \
    }
#define LIST(height, vectors, half, gathered) \
    FITS(height, vectors, half) ? tile_##height##x##vectors##_##half##_##gathered : NULL,
#define EACH_HEIGHT(X, ...)                                                                                       \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) \
    X(7, __VA_ARGS__) X(8, __VA_ARGS__)
#define EACH_WIDTH(X, ...) \
    EACH_HEIGHT(X, 1, __VA_ARGS__) EACH_HEIGHT(X, 2, __VA_ARGS__) EACH_HEIGHT(X, 3, __VA_ARGS__) EACH_HEIGHT(X, 4, __VA_ARGS__)
#define EACH_TILE(X) EACH_WIDTH(X, 0, 0) EACH_WIDTH(X, 1, 0) EACH_WIDTH(X, 0, 1) EACH_WIDTH(X, 1, 1)

EACH_TILE(DEFINE)
static tile_function *const tiles[] = {EACH_TILE(LIST)};

void multiply_strip(const struct strip *strip, word rows) {
    word vectors = divide_up(strip->columns, LANES);
    bool half = HAS_HALVES && vectors < 4 && strip->columns <= vectors * LANES - LANES / 2;
    tile_function *const *by_height = tiles + (((strip->offsets != NULL) * 2 + half) * 4 + vectors - 1) * MOST_ROWS;

    // Tiles differ in height by one at most: a short last tile would have too few sums to hide their latency.
    word count = divide_up(rows, TILE_ROWS(vectors)), height = rows / count, taller = rows % count;
    struct prefetch prefetch = {(uintptr_t)strip->b, 0};
    if (strip->upcoming_bytes) {
        prefetch.address = (uintptr_t)strip->upcoming;
        prefetch.step = min_word(CACHE_LINE, divide_up(strip->upcoming_bytes, count * strip->depth));
    }
    if (taller) by_height[height](strip, 0, taller, &prefetch);
    by_height[height - 1](strip, taller * (height + 1), count - taller, &prefetch);
}
#endif
