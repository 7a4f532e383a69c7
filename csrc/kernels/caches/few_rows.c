// Attention for the few rows of one token. Memory bounds it: the cache is read once, a block at a time, and the rows
// take turns at each block while it is in the first-level cache.
#include "attention.h"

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
        UNROLL for (int i = 0; i < LANES >> round; i++) {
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
INLINE word height_at(word row, word rows) { return rows - row == HEIGHT + 1 ? HEIGHT - 1 : min_word(rows - row, HEIGHT); }

INLINE void add_products(vfloat sums[HEIGHT][WIDTH], const float *const *queries, const float *const *keys, word channel,
                         word left, int height) {
    vfloat query[HEIGHT];
    UNROLL for (int i = 0; i < height; i++) query[i] = in_register(load_upto(queries[i] + channel, left));
    UNROLL for (int j = 0; j < WIDTH; j++) {
        const vfloat key = in_register(load_upto(keys[j] + channel, left));
        UNROLL for (int i = 0; i < height; i++) sums[i][j] = multiply_add(query[i], key, sums[i][j]);
    }
}

// A vector of products for each query, with `count` keys. The other lanes repeat the last.
INLINE void score_keys(float *scores, word pitch, const float *const *queries, const float *first, word depth, word count,
                       int height, struct fetch *fetch) {
    vfloat unreduced[HEIGHT][LANES];
    for (int key = 0; key < LANES; key += WIDTH) {
        const float *keys[WIDTH];
        vfloat sums[HEIGHT][WIDTH];
        UNROLL for (int j = 0; j < WIDTH; j++) keys[j] = first + min_word(key + j, count - 1) * depth;
        UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < WIDTH; j++) sums[i][j] = splat(0);
        fetch_some(fetch);
        word channel = 0;
        for (; channel + LANES <= depth; channel += LANES) add_products(sums, queries, keys, channel, LANES, height);
        if (channel < depth) add_products(sums, queries, keys, channel, depth - channel, height);
        UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < WIDTH; j++) unreduced[i][key + j] = sums[i][j];
    }
    UNROLL for (int i = 0; i < height; i++) store(scores + i * pitch, sum_each(unreduced[i]));
}

static void score_span(const struct key_head *head, struct span keys, float *scores, word pitch) {
    const word rows = rows_of(head->args), depth = head->args->depth;
    struct fetch fetch = fetch_from(head->keys + keys.begin * depth, WIDTH * depth, divide_up(rows, HEIGHT));
    const float *queries[MOST_FEW_ROWS];
    for (word row = 0; row < rows; row++) queries[row] = head->args->q + place_of(head, row) * depth;
    for (word key = keys.begin; key < keys.end; key += LANES, scores += LANES)
        for (word row = 0; row < rows; row += height_at(row, rows))
            WITH_HEIGHT(height_at(row, rows), score_keys(scores + row * pitch, pitch, queries + row,
                                                         head->keys + key * depth, depth, keys.end - key, height, &fetch))
}

// Turns a row's products into weights that are not yet divided, and notes the largest score and their total.
static void weigh(const struct key_head *head, word row, struct span keys, float *scores, float *notes) {
    const struct cached_attention *args = head->args;
    const float scale = word_float(args->scale), cap = word_float(args->softcap);
    const float *mask = args->mask ? mask_of(head, row) : NULL;
    const struct span seen = keys_seen(head, row);
    const int32_t begin = (int32_t)seen.begin, end = (int32_t)min_word(seen.end, keys.end);
    vfloat largest = splat(-INFINITE);
    for (word key = keys.begin; key < keys.end; key += LANES) {
        vfloat score = load(scores + key - keys.begin) * scale;
        if (cap) score = capped(score, cap);
        if (mask) score += load_mask(args, mask, key, keys.end - key);
        const vint numbers = lane_numbers() + (int32_t)key;
        score = choose((numbers >= begin) & (numbers < end), score, splat(-INFINITE));
        store(scores + key - keys.begin, score);
        largest = at_least(score, largest);
    }
    notes[0] = largest_lane(largest);
    const word padded = round_up(keys.end - keys.begin, LANES);
    notes[1] = exponentiate(scores, scores, padded, shift_for(splat(notes[0]))[0], true);
}

// Some keys' values, and the weights and the sums of some rows.
struct mixture {
    const float *values, *weights;
    float *sums;
    word count, depth, pitch;
};

// Adds to `vectors` vectors of each row's sums from `channel` on. The last of them has `last` lanes.
INLINE void mix(const struct mixture *mixture, word channel, int vectors, word last, int height) {
    const word depth = mixture->depth;
    const float *values = mixture->values + channel;
    float *partials = mixture->sums + channel;
    vfloat sums[HEIGHT][WIDTH];
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
        sums[i][j] = load_upto(partials + i * (depth + 2) + j * LANES, j < vectors - 1 ? LANES : last);
    for (word key = 0; key < mixture->count; key++, values += depth) {
        vfloat weights[HEIGHT];
        UNROLL for (int i = 0; i < height; i++) weights[i] = splat(mixture->weights[i * mixture->pitch + key]);
        UNROLL for (int j = 0; j < vectors; j++) {
            const vfloat value = in_register(load_upto(values + j * LANES, j < vectors - 1 ? LANES : last));
            UNROLL for (int i = 0; i < height; i++) sums[i][j] = multiply_add(weights[i], value, sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < height; i++) UNROLL for (int j = 0; j < vectors; j++)
        store_upto(partials + i * (depth + 2) + j * LANES, sums[i][j], j < vectors - 1 ? LANES : last);
}

INLINE void mix_rows(const struct mixture *mixture, int height, struct fetch *fetch) {
    word channel = 0;
    for (; channel + WIDTH * LANES <= mixture->depth; channel += WIDTH * LANES) {
        fetch_some(fetch);
        mix(mixture, channel, WIDTH, LANES, height);
    }
    for (; channel < mixture->depth; channel += LANES) mix(mixture, channel, 1, mixture->depth - channel, height);
}

static void mix_span(const struct key_head *head, struct span keys, const float *weights, word pitch, float *partials) {
    const word rows = rows_of(head->args), depth = head->args->value_depth;
    const word steps = divide_up(rows, HEIGHT) * max_word(depth / (WIDTH * LANES), 1);
    struct fetch fetch = fetch_from(head->values + keys.begin * depth, BLOCK * depth, steps);
    for (word key = keys.begin; key < keys.end; key += BLOCK, weights += BLOCK) {
        for (word row = 0; row < rows; row += height_at(row, rows)) {
            const struct mixture mixture = {
                .values = head->values + key * depth,
                .weights = weights + row * pitch,
                .sums = partials + row * (depth + 2),
                .count = min_word(BLOCK, keys.end - key),
                .depth = depth,
                .pitch = pitch,
            };
            WITH_HEIGHT(height_at(row, rows), mix_rows(&mixture, height, &fetch))
        }
    }
}

INLINE word pitch_of(const struct cached_attention *args) {
    const word window = min_word(args->window, args->capacity);
    return round_up(divide_up(window ? window + args->queries : args->capacity, args->spans), LINE_FLOATS);
}

word few_rows_scratch(const struct cached_attention *args) { return rows_of(args) * pitch_of(args); }

void attend_few_rows(const struct key_head *head, word span, float *partials, float *scores) {
    const struct cached_attention *args = head->args;
    const word rows = rows_of(args), pitch = pitch_of(args), width = args->value_depth + 2;
    const word first = keys_seen(head, 0).begin, count = keys_seen(head, rows - 1).end - first;
    const struct span part = part_of(count, span, args->spans), keys = {first + part.begin, first + part.end};
    memset(partials, 0, (size_t)(rows * width) * sizeof(float));
    score_span(head, keys, scores, pitch);
    for (word row = 0; row < rows; row++) weigh(head, row, keys, scores + row * pitch, partials + (row + 1) * width - 2);
    mix_span(head, keys, scores, pitch, partials);
}
