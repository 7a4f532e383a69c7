// The arguments of the kernels in kernels/blocks: products with weights that stay in a few bits, or in half precision.
#pragma once

#include "float32.h"

// Rows are worked through this many weights at a time.
enum { CHUNK = 32 };

enum number_type { NO_NUMBERS, FLOAT32_NUMBERS, FLOAT16_NUMBERS, BFLOAT16_NUMBERS, INT8_NUMBERS, UINT8_NUMBERS };

// One of the tensors that give codes their meaning. `start` is its place in a packed strip, in bytes.
struct numbers {
    word type, start;
};

// As the graph's attributes, for `n` rows of `k` weights.
struct block_form {
    word n, k, bits, block, zero, group, has_zero_points;
    struct numbers scales, shifts, scale_factors, offset_factors;
};

// A strip has a row of the weights in each lane: first the numbers, then the codes. See kernels/blocks/strips.h.
struct pack_codes {
    const uint8_t *codes;
    char *strips;
    word n, k, bits;
    word stored_bits, codes_start, strip_bytes;
};

// A strip of halves is [k][lane]. Strides are in halves.
struct pack_halves {
    const char *halves;
    char *strips;
    word n, k, n_stride, k_stride, strip_bytes;
};

// A chunk of a row of activations, as `steps * scale`.
struct rounded {
    int8_t steps[32];
    float scale;
    float sums[2];  // Of the steps: of each half of the chunk if blocks are that short, or else of all in the first.
    float unused;
};

// Activations that may not be rounded get this many `struct rounded` for each chunk, which hold as much as a float32.
// That pays for so few rows. More are multiplied as floats.
enum { DIGITS = 3, MOST_ROWS_IN_DIGITS = 4 };

struct round_rows {
    const float *x;
    struct rounded *rounded;  // [row][chunk][digit]
    word m, k, block, digits;
};

// `c = a` times the transpose of the weights. With 16 `bits`, the strips hold halves of the type of `form.scales`.
struct strip_product {
    const float *a;
    const struct rounded *rounded;
    const char *strips;
    const float *levels;  // What each code of 4 bits stands for, if not itself. There are then no digits.
    float *c;
    word m, c_pitch;
    word digits;  // Of `rounded`, or 0 if there is none.
    word codes_start, strip_bytes;
    struct block_form form;
    word column_parts;  // Scheduled: the tasks are a grid of this width.
    struct epilogue epilogue;
};

// It reads the tensors of the graph as they are, at any address.
struct block_gather {
    const char *indices;
    const uint8_t *codes;
    const char *scales, *shifts, *scale_factors, *offset_factors;
    float *y;
    word count, is_wide;
    struct block_form form;
};
