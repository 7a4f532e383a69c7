// Attention for the few rows of one token. Memory bounds it: the cache is read once, a block at a time, and while the
// rows take turns at one block they fetch a later one.
#include "attention.h"

enum { BLOCK = 16, BLOCKS_AHEAD = 2, MOST_SUMS = 8 };

// A row's share of the block that is fetched, a few lines for each step of its own work.
struct fetch {
    const float *next, *end;
    word lines;
};

INLINE struct fetch fetch_for(const float *entries, word depth, struct span rest, word row, word rows, word steps) {
    const word first = min_word(rest.begin + BLOCKS_AHEAD * BLOCK, rest.end), last = min_word(first + BLOCK, rest.end);
    const word begin = first * depth, floats = (last - first) * depth, each = divide_up(floats, rows);
    const float *next = entries + begin + min_word(row * each, floats);
    const float *end = entries + begin + min_word((row + 1) * each, floats);
    return (struct fetch){next, end, divide_up(each, steps * LINE_FLOATS)};
}

INLINE void fetch_some(struct fetch *fetch) {
    for (word i = 0; i < fetch->lines && fetch->next < fetch->end; i++, fetch->next += LINE_FLOATS)
        __builtin_prefetch(fetch->next);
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

// The products of a query with `count` keys. The other lanes repeat the last.
INLINE vfloat score_keys(const float *query, const float *keys, word depth, word count, struct fetch *fetch) {
    vfloat sums[LANES] = {0};
    word i = 0;
    for (; i + LANES <= depth; i += LANES) {
        const vfloat channels = load(query + i);
        UNROLL for (int key = 0; key < LANES; key++)
            sums[key] = multiply_add(channels, load(keys + min_word(key, count - 1) * depth + i), sums[key]);
        fetch_some(fetch);
    }
    if (i < depth) {
        const vfloat channels = load_part(query + i, depth - i);
        UNROLL for (int key = 0; key < LANES; key++)
            sums[key] = multiply_add(channels, load_part(keys + min_word(key, count - 1) * depth + i, depth - i), sums[key]);
    }
    return sum_each(sums);
}

INLINE void score_span(const struct key_head *head, struct span keys, float *scores, word pitch, word depth) {
    const word rows = rows_of(head->args), steps = BLOCK / LANES * divide_up(depth, LANES);
    const float *queries[MOST_FEW_ROWS];
    for (word row = 0; row < rows; row++) queries[row] = head->args->q + place_of(head, row) * depth;
    for (word block = keys.begin; block < keys.end; block += BLOCK) {
        const word end = min_word(block + BLOCK, keys.end);
        for (word row = 0; row < rows; row++) {
            struct fetch fetch = fetch_for(head->keys, depth, (struct span){block, keys.end}, row, rows, steps);
            for (word key = block; key < end; key += LANES) {
                const float *first = head->keys + key * depth;
                const vfloat sums = end - key >= LANES ? score_keys(queries[row], first, depth, LANES, &fetch)
                                                       : score_keys(queries[row], first, depth, end - key, &fetch);
                store(scores + row * pitch + key - keys.begin, sums);
            }
        }
    }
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

// Adds weighted values to `vectors` vectors of sums, the last of which has `last` lanes.
INLINE void mix(float *sums, const float *weights, const float *values, word depth, word count, int vectors, word last,
                struct fetch *fetch) {
    vfloat held[MOST_SUMS];
    UNROLL for (int i = 0; i < vectors; i++) held[i] = load_upto(sums + i * LANES, i < vectors - 1 ? LANES : last);
    for (word key = 0; key < count; key++, values += depth) {
        const vfloat weight = splat(weights[key]);
        UNROLL for (int i = 0; i < vectors; i++)
            held[i] = multiply_add(weight, load_upto(values + i * LANES, i < vectors - 1 ? LANES : last), held[i]);
        fetch_some(fetch);
    }
    UNROLL for (int i = 0; i < vectors; i++) store_upto(sums + i * LANES, held[i], i < vectors - 1 ? LANES : last);
}

INLINE void mix_span(const struct key_head *head, struct span keys, const float *weights, word pitch, float *partials,
                     word depth) {
    const word rows = rows_of(head->args), steps = BLOCK * divide_up(depth, MOST_SUMS * LANES);
    for (word block = keys.begin; block < keys.end; block += BLOCK) {
        const word count = min_word(BLOCK, keys.end - block);
        for (word row = 0; row < rows; row++) {
            struct fetch fetch = fetch_for(head->values, depth, (struct span){block, keys.end}, row, rows, steps);
            const float *own = weights + row * pitch + block - keys.begin, *values = head->values + block * depth;
            float *sums = partials + row * (depth + 2);
            word i = 0;
            for (; i + MOST_SUMS * LANES <= depth; i += MOST_SUMS * LANES)
                mix(sums + i, own, values + i, depth, count, MOST_SUMS, LANES, &fetch);
            for (; i + 4 * LANES <= depth; i += 4 * LANES) mix(sums + i, own, values + i, depth, count, 4, LANES, &fetch);
            for (; i < depth; i += LANES) mix(sums + i, own, values + i, depth, count, 1, depth - i, &fetch);
        }
    }
}

INLINE word pitch_of(const struct cached_attention *args) {
    const word window = min_word(args->window, args->capacity);
    return round_up(divide_up(window ? window + args->queries : args->capacity, args->spans), LINE_FLOATS);
}

word few_rows_scratch(const struct cached_attention *args) { return rows_of(args) * pitch_of(args); }

// The usual depths are known to the compiler, which then needs no register for each key's address.
#define WITH_DEPTH(value, statement)                           \
    switch (value) {                                           \
    case 64: { const word depth = 64; statement; break; }      \
    case 128: { const word depth = 128; statement; break; }    \
    default: { const word depth = (value); statement; break; } \
    }

void attend_few_rows(const struct key_head *head, word span, float *partials, float *scores) {
    const struct cached_attention *args = head->args;
    const word rows = rows_of(args), pitch = pitch_of(args), width = args->value_depth + 2;
    const word first = keys_seen(head, 0).begin, count = keys_seen(head, rows - 1).end - first;
    const struct span part = part_of(count, span, args->spans), keys = {first + part.begin, first + part.end};
    memset(partials, 0, (size_t)(rows * width) * sizeof(float));
    WITH_DEPTH(args->depth, score_span(head, keys, scores, pitch, depth))
    for (word row = 0; row < rows; row++) weigh(head, row, keys, scores + row * pitch, partials + (row + 1) * width - 2);
    WITH_DEPTH(args->value_depth, mix_span(head, keys, scores, pitch, partials, depth))
}
