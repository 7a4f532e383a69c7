// The two products of a few rows with the entries of a cache.
#pragma once

#include "../vector.h"

enum { LINE_FLOATS = 16 };

// `count` entries of `depth` floats, one after another.
struct entries {
    const float *first;
    word count, depth;
};

INLINE struct entries entries_in(const float *cache, struct span span, word depth) {
    return (struct entries){cache + span.begin * depth, span.end - span.begin, depth};
}

// Each row's product with each key.
void score_entries(float *scores, word pitch, const float *const *queries, word rows, struct entries keys);

// Each row's sum of the values, by its weights.
void mix_entries(float *sums, word sum_pitch, const float *weights, word weight_pitch, word rows,
                 struct entries values);
