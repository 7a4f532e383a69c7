// The arguments of the kernels in kernels/caches. See float32.h for the rules.
#pragma once

#include "program.h"

struct rotary {
    const float *x, *cos, *sin;
    float *y;
    word batch, tokens, heads, depth, pairs, interleaved;
    word angle_strides[2];  // For the batch and the token.
};

// `target` may be `cache` itself.
struct cache_write {
    const float *cache, *x;
    const int32_t *positions;
    float *target;
    word batch, tokens, heads, depth, held, capacity;
};

// The queries of all the heads that share a key head are its rows. Up to this many, threads share out its keys.
enum { MOST_FEW_ROWS = 16 };

// For `cached_attention`, and for `join_key_spans`, which follows it.
struct cached_attention {
    const float *q, *keys, *values, *mask;
    const float *sinks;  // For `sink_attention`: one more score for each head, whose value is 0.
    const int32_t *positions;
    float *y;
    // For each few rows and each of up to `threads` spans of keys: the weighted sums, the largest score and the total.
    float *partials;
    word batch, queries, heads, key_heads, capacity, depth, value_depth;
    word scale, softcap, causal, window;
    word mask_strides[4];
    word spans;  // Scheduled: into how many a head's keys are cut, or 0 where the rows are many.
};

// Matrices of up to MOST_FEW_ROWS rows, each times its own [k, n], which lies as [n, k] if it `is_transposed`.
struct thin_matmul {
    const float *a, *b;
    float *c;
    word matrices, m, n, k, c_pitch, is_transposed;
};
