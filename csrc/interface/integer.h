// The arguments of the kernels in kernels/integer. See float32.h for the rules.
#pragma once

#include "general.h"

// How many products each way of multiplying adds to a lane. See kernels/integer/dot.h.
enum { QUADS_DEPTH = 4, PAIRS_DEPTH = 4, WORDS_DEPTH = 2 };
// On aarch64, i8mm takes panels of this depth, and "shorts" take the place of words.
enum { MATRIX_DEPTH = 8, SHORTS_DEPTH = 1 };

// A result's zero point and bounds, as if it were uint8.
struct grid {
    word zero, low, high, flip;
};

// The scale is in steps of the result, and the zero point is unsigned.
struct source_grid {
    word flip, zero, scale;
};

// The third operand of `integer_add` and `integer_mul`.
struct pair_of_grids {
    struct source_grid operands[2];
    struct grid grid;
};

struct integer_axis {
    word size, new_size, taps, stride, dilation, before;
};

// Whether the weights have a zero point other than 0, and whether it differs between channels.
enum weight_zeros { NO_ZERO, ONE_ZERO, MANY_ZEROS };

// The vectors of a `struct channels`, whose size depends on the instruction set.
enum channel_vector { CHANNEL_SUM, CHANNEL_ZERO, CHANNEL_SCALE, CHANNEL_BIAS, CHANNEL_VECTORS };

// A convolution, or a matrix product as one with a single tap.
struct integer_layer {
    const uint8_t *x;
    const float *x_scale;
    const uint8_t *x_zero;
    const void *weights;
    const struct channels *channels;
    void *y;
    word x_flip, batch;
    struct integer_axis down, across;
    word groups, depth, filters;  // Channels in and out, for one group.
    word weight_zeros, gives_floats;
    struct grid grid;  // For floats, only `low` and `high`, as float words.
    word block;        // Scheduled: how many pixels to prepare at once.
    word channel_parts;
};

struct integer_pool {
    const uint8_t *x;
    uint8_t *y;
    struct source_grid source;
    struct grid grid;
    word is_max, batch, channels;
    struct pool_axis down, across;
};

struct range {
    float low, high;
};

// For `find_range`, and then `quantize_to_range`.
struct dynamic_quantize {
    const float *x;
    struct range *ranges;  // One for each thread.
    uint8_t *y;
    float *scale;
    uint8_t *zero;
    word size;
};
