// What the two ways of attending to a cache share. Neither copies the cache, and neither holds a square of scores.
#pragma once

#include "../float32/softmax.h"
#include "thin.h"

// One key head of one sequence. Its rows count the heads that share it, query by query.
struct key_head {
    const struct cached_attention *args;
    const float *keys, *values;
    word sequence, first_head, sharers;
};

INLINE word rows_of(const struct cached_attention *args) { return args->queries * (args->heads / args->key_heads); }

// `index` counts through the batch.
INLINE struct key_head key_head_at(const struct cached_attention *args, word index) {
    const word sharers = args->heads / args->key_heads;
    return (struct key_head){
        .args = args,
        .keys = args->keys + index * args->capacity * args->depth,
        .values = args->values + index * args->capacity * args->value_depth,
        .sequence = index / args->key_heads,
        .first_head = index % args->key_heads * sharers,
        .sharers = sharers,
    };
}

// Which row of q and y it is.
INLINE word place_of(const struct key_head *head, word row) {
    const word query = head->sequence * head->args->queries + row / head->sharers;
    return query * head->args->heads + head->first_head + row % head->sharers;
}

INLINE float sink_of(const struct key_head *head, word row) {
    return head->args->sinks ? head->args->sinks[head->first_head + row % head->sharers] : -INFINITE;
}

INLINE const float *mask_of(const struct key_head *head, word row) {
    const word *strides = head->args->mask_strides;
    const word start = head->sequence * strides[0] + (head->first_head + row % head->sharers) * strides[1];
    return head->args->mask + start + row / head->sharers * strides[2];
}

// A row's mask for a vector of keys, of which `left` remain.
INLINE vfloat load_mask(const struct cached_attention *args, const float *mask, word key, word left) {
    return args->mask_strides[3] ? load_upto(mask + key, left) : splat(*mask);
}

// Neither end falls from one row to the next.
INLINE struct span keys_seen(const struct key_head *head, word row) {
    const struct cached_attention *args = head->args;
    if (!args->causal) return (struct span){0, args->capacity};
    const int64_t end = (int64_t)args->positions[head->sequence] + row / head->sharers + 1;
    const int64_t begin = args->window ? end - args->window : 0;
    return (struct span){begin < 0 ? 0 : at_most_word(begin, args->capacity),
                         end < 0 ? 0 : at_most_word(end, args->capacity)};
}

INLINE vfloat capped(vfloat scores, float cap) { return vtanh(scores / cap) * cap; }

// What is taken from scores before they are raised. With only -inf so far, that must not give NaN.
INLINE vfloat shift_for(vfloat largest) { return choose(largest == -INFINITE, splat(0), largest); }

// A few rows, with their channels in the lanes. It gives the partial results of one span of the keys.
word few_rows_scratch(const struct cached_attention *args);
void attend_few_rows(const struct key_head *head, word span, float *partials, float *scratch);

// A tile of many rows, with a row in each lane.
enum { TILE_VECTORS = 3, TILE_ROWS = TILE_VECTORS * LANES };
word tile_scratch(const struct cached_attention *args);
void attend_tile(const struct key_head *head, struct span rows, float *scratch);
