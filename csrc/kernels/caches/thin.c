// Products of a few rows with a matrix that is read where it lies. Memory bounds them: the matrix is read once, a block
// at a time, and the rows take turns at each block while it is in the first-level cache.
#include "thin.h"

#include "../float32/subnormals.h"

// Up to HEIGHT rows share each vector that is loaded, and each has WIDTH sums in registers.
enum { BLOCK = 16, HEIGHT = REGISTERS == 32 ? 4 : 3, WIDTH = 4, FLOATS_AHEAD = 1024 };

// Memory is fetched a few lines for each step of the work, so that it is never idle while the rows take turns.
struct fetch {
    uintptr_t next, due, step;
};

// For entries of which every `steps` steps use up `floats`. Fetching past their end does no harm.
INLINE struct fetch fetch_from(const float *entries, word floats, word steps) {
    const uintptr_t start = (uintptr_t)entries;
    return (struct fetch){start, start + FLOATS_AHEAD * sizeof(float), (uintptr_t)divide_up(floats * 4, steps)};
}

INLINE void fetch_some(struct fetch *fetch) {
    for (fetch->due += fetch->step; fetch->next < fetch->due; fetch->next += 2 * LINE_FLOATS * sizeof(float)) {
        __builtin_prefetch((const float *)fetch->next);
        __builtin_prefetch((const float *)fetch->next + LINE_FLOATS);
    }
}

// Lane i is the sum of vector i's lanes. Each round adds the neighbouring lanes of two vectors.
INLINE vfloat sum_each(vfloat vectors[LANES]) {
#if defined(__AVX2__) && LANES == 8
    const vfloat low = _mm256_hadd_ps(_mm256_hadd_ps(vectors[0], vectors[1]), _mm256_hadd_ps(vectors[2], vectors[3]));
    const vfloat high = _mm256_hadd_ps(_mm256_hadd_ps(vectors[4], vectors[5]), _mm256_hadd_ps(vectors[6], vectors[7]));
    return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
#elif defined(__clang__)
    vfloat sums;
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = sum_lanes(vectors[i]);
    return sums;
#else
    const vint even = lane_numbers() * 2, odd = even + 1;
    UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        const int pairs = LANES >> round;
        UNROLL for (int i = 0; i < pairs; i++) {
            const vfloat a = vectors[2 * i], b = vectors[2 * i + 1];
            vectors[i] = __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, odd);
        }
    }
    return vectors[0];
#endif
}

// Runs `statement` with `height` as a constant.
#define WITH_HEIGHT(value, statement)                          \
    switch (value) {                                           \
    case 1: { const int height = 1; statement; break; }        \
    case 2: { const int height = 2; statement; break; }        \
    case 3: { const int height = 3; statement; break; }        \
    default: { const int height = HEIGHT; statement; break; }  \
    }

// The rows of the turn that starts at `row`. A last turn of one row would share nothing.
INLINE word height_at(word row, word rows) {
    return rows - row == HEIGHT + 1 ? HEIGHT - 1 : min_word(rows - row, HEIGHT);
}

INLINE void add_products(vfloat sums[HEIGHT][WIDTH], const float *const *queries, const float *const *keys,
                         word channel, word left, int height) {
    vfloat query[HEIGHT];
    UNROLL for (int i = 0; i < height; i++) query[i] = in_register(load_upto(queries[i] + channel, left));
    UNROLL for (int j = 0; j < WIDTH; j++) {
        const vfloat key = in_register(load_upto(keys[j] + channel, left));
        UNROLL for (int i = 0; i < height; i++) sums[i][j] = multiply_add(query[i], key, sums[i][j]);
    }
}

// Each query's products with as many of the keys as a vector holds.
INLINE void score_keys(float *scores, word pitch, const float *const *queries, struct entries entries, int height,
                       struct fetch *fetch) {
    const word depth = entries.depth, count = entries.count;
    vfloat unreduced[HEIGHT][LANES];
    for (int key = 0; key < LANES; key += WIDTH) {
        const float *keys[WIDTH];
        vfloat sums[HEIGHT][WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) keys[j] = entries.first + min_word(key + j, count - 1) * depth;
        UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < WIDTH; j++) sums[i][j] = splat(0);
        fetch_some(fetch);
        word channel = 0;
        for (; channel + LANES <= depth; channel += LANES) add_products(sums, queries, keys, channel, LANES, height);
        if (channel < depth) add_products(sums, queries, keys, channel, depth - channel, height);
        UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < WIDTH; j++)
            unreduced[i][key + j] = sums[i][j];
    }
    UNROLL for (int i = 0; i < height; i++) store_upto(scores + i * pitch, sum_each(unreduced[i]), count);
}

void score_entries(float *scores, word pitch, const float *const *queries, word rows, struct entries keys) {
    struct fetch fetch = fetch_from(keys.first, WIDTH * keys.depth, divide_up(rows, HEIGHT));
    for (; keys.count > 0; keys.count -= LANES, keys.first += LANES * keys.depth, scores += LANES)
        for (word row = 0; row < rows; row += height_at(row, rows))
            WITH_HEIGHT(height_at(row, rows),
                        score_keys(scores + row * pitch, pitch, queries + row, keys, height, &fetch))
}

// Some keys' values, and the weights and the sums of some rows.
struct mixture {
    const float *values, *weights;
    float *sums;
    word count, depth, weight_pitch, sum_pitch;
};

// Adds to `vectors` vectors of each row's sums from `channel` on. The last of them has `last` lanes.
INLINE void mix(const struct mixture *mixture, word channel, int vectors, word last, int height) {
    const word depth = mixture->depth;
    const float *values = mixture->values + channel;
    float *partials = mixture->sums + channel;
    vfloat sums[HEIGHT][WIDTH];
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
        sums[i][j] = load_upto(partials + i * mixture->sum_pitch + j * LANES, j < vectors - 1 ? LANES : last);
    for (word key = 0; key < mixture->count; key++, values += depth) {
        vfloat weights[HEIGHT];
        UNROLL for (int i = 0; i < height; i++) weights[i] = splat(mixture->weights[i * mixture->weight_pitch + key]);
        UNROLL for (int j = 0; j < vectors; j++) {
            const vfloat value = in_register(load_upto(values + j * LANES, j < vectors - 1 ? LANES : last));
            UNROLL for (int i = 0; i < height; i++) sums[i][j] = multiply_add(weights[i], value, sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
        store_upto(partials + i * mixture->sum_pitch + j * LANES, sums[i][j], j < vectors - 1 ? LANES : last);
}

INLINE void mix_rows(const struct mixture *mixture, int height, struct fetch *fetch) {
    word channel = 0;
    for (; channel + WIDTH * LANES <= mixture->depth; channel += WIDTH * LANES) {
        fetch_some(fetch);
        mix(mixture, channel, WIDTH, LANES, height);
    }
    for (; channel < mixture->depth; channel += LANES) mix(mixture, channel, 1, mixture->depth - channel, height);
}

void mix_entries(float *sums, word sum_pitch, const float *weights, word weight_pitch, word rows,
                 struct entries values) {
    const word depth = values.depth, steps = divide_up(rows, HEIGHT) * max_word(depth / (WIDTH * LANES), 1);
    struct fetch fetch = fetch_from(values.first, BLOCK * depth, steps);
    for (word row = 0; row < rows; row++) memset(sums + row * sum_pitch, 0, (size_t)depth * sizeof(float));
    for (word key = 0; key < values.count; key += BLOCK) {
        for (word row = 0; row < rows; row += height_at(row, rows)) {
            const struct mixture mixture = {
                .values = values.first + key * depth,
                .weights = weights + row * weight_pitch + key,
                .sums = sums + row * sum_pitch,
                .count = min_word(BLOCK, values.count - key),
                .depth = depth,
                .weight_pitch = weight_pitch,
                .sum_pitch = sum_pitch,
            };
            WITH_HEIGHT(height_at(row, rows), mix_rows(&mixture, height, &fetch))
        }
    }
}

static struct schedule schedule_thin(struct thin_matmul *args, const struct sharing *sharing) {
    return in_rounds(sharing, args->matrices, (int64_t)args->m * args->n * args->k / 4);
}

KERNEL(thin_matmul, struct thin_matmul, schedule_thin) {
    const word m = args->m, n = args->n, k = args->k;
    const struct span part = share(task, args->matrices);
    const float_mode mode = flush_subnormals(true);
    for (word matrix = part.begin; matrix < part.end; matrix++) {
        const float *a = args->a + matrix * m * k, *b = args->b + matrix * k * n, *rows[MOST_FEW_ROWS] = {0};
        float *c = args->c + matrix * m * args->c_pitch;
        for (word row = 0; row < m; row++) rows[row] = a + row * k;
        if (args->is_transposed) score_entries(c, args->c_pitch, rows, m, (struct entries){b, n, k});
        else mix_entries(c, args->c_pitch, a, k, m, (struct entries){b, k, n});
    }
    restore_mode(mode);
}
