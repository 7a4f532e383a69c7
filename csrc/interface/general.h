// The arguments of the kernels in kernels/general. See float32.h for the rules.
#pragma once

#include "program.h"

// Computes `count` results from contiguous operands. The results may take the exact place of an operand.
typedef void row_function(word count, void *results, const void *const *operands);

struct copy {
    const char *source;
    char *target;
    word bytes;
};

// Strides are in bytes.
struct copy_axis {
    word size, read, write;
};

// The work is a grid of tiles over two axes, repeated along the others.
struct strided_copy {
    const char *source;
    char *target;
    word width;
    word tile_rows, tile_columns, tiles;  // Scheduled.
    struct copy_axis columns, rows;
    word rank;
    struct copy_axis outer[];
};

enum { MOST_OPERANDS = 3 };

struct map_axis {
    word size, stride;
};

// Axes come innermost first, and strides are in bytes. A table has rank 0: the function gets all of it.
struct map_operand {
    word width, rank;
    struct map_axis axes[];
};

struct map_rows {
    const char *sources[MOST_OPERANDS];
    char *target;
    row_function *function;
    word size, width, widest;  // The results; the bytes of one; the most bytes of a result or an operand.
    word cost;                 // Of four results, in simple operations.
    word operands[];           // A `struct map_operand` for each source, one after another.
};

// From [outer, size, bytes] to [outer, count, bytes].
struct gather {
    const char *source;
    const void *indices;
    char *target;
    word is_wide, outer, size, count, bytes;
};

// Updates rows of [size, length] in order. Without `combine` they are replaced.
struct scatter {
    const void *indices;
    const char *updates;
    char *target;
    row_function *combine;
    word is_wide, size, count, length, width;
};

// An index for each element of [outer, count, inner], into the middle axis of [outer, size, inner].
struct elements {
    const char *source;  // What is gathered from, or the updates.
    const void *indices;
    char *target;
    row_function *combine;
    word is_wide, outer, size, count, inner, width;
};

// From [pictures, height, width, channels] to [pictures, points, channels].
struct bilinear {
    const float *source, *rows, *columns;
    float *target;
    word pictures, height, width, channels, points, repeats_border;
};

// From boxes [pictures, count, 4] and scores [pictures, classes, count] to [pictures, classes, most].
struct suppress {
    const float *boxes, *scores, *max_overlap, *min_score;
    int32_t *chosen;
    word pictures, classes, count, most;
};

// The source is padded, and steps through it are in floats. The bias and each tap repeat for a vector of pixels.
struct filter {
    const float *source, *weights, *bias;
    float *target;
    word pictures, rows, length, channels, window_height, window_width;
    word picture_step, row_step, tap_down, tap_across;
};

// The `bytes` at `offset` of target[n, y, x] are source[n, rows[y], columns[x]].
struct picked {
    const char *source;
    const int32_t *rows, *columns;
    word height, length, bytes, offset;
};

// Several sources fill a row side by side while it is in the cache. Its pixels are `pitch` bytes apart.
struct pick {
    char *target;
    word outer, height, length, pitch, count;
    struct picked parts[];
};

struct taps {
    word size, new_size, count;
};

// From [outer, down.size, across.size, channels] to the new sizes. Tables are [new_size, count].
struct resample {
    const float *source;
    const int32_t *rows;
    const float *row_weights;
    const int32_t *columns;
    const float *column_weights;
    float *target;
    word outer, channels;
    struct taps down, across;
};

// Work along the middle axis of [outer, size, inner].
struct along {
    const void *source;
    void *target;
    word outer, size, inner;
    word is_reversed, is_exclusive;
};

// From [rows, size] to [rows]. With several threads, the kernel whose name ends in `_parts` must come first.
struct extremes {
    const float *source;
    float *target;
    float *partials;  // [rows][threads]
    word rows, size;
    word parts;  // Scheduled: into how many a row is cut.
};

// From [outer, size, inner] to [outer, k, inner].
struct sort {
    const char *source;
    char *values;
    int64_t *indices;
    row_function *make_keys;
    word outer, size, inner, width, k, is_descending;
};

// From [outer, size, inner] to [outer, new_size, inner]. It combines the taps of a window that fall inside the axis,
// and a window with none gives `empty`.
struct slide {
    const char *source, *empty;
    char *target;
    row_function *combine;
    word outer, size, new_size, inner, width;
    word window, stride, dilation, before;
};

// [batches, rows, depth] times [batches, depth, columns].
struct plain_product {
    const void *left, *right, *bias;
    void *target;
    word batches, rows, depth, columns;
};

enum cell { CELL_LSTM, CELL_GRU, CELL_GRU_LINEAR_BEFORE_RESET, CELL_TANH };

enum gate_kind {
    GATE_SIGMOID, GATE_TANH, GATE_SOFTPLUS, GATE_SOFTSIGN, GATE_CLIP, GATE_LEAKY_RELU, GATE_ELU, GATE_THRESHOLDED_RELU,
    GATE_HARD_SIGMOID, GATE_AFFINE, GATE_SCALED_TANH,
};

struct gate_function {
    word kind, alpha, beta;
};

// The multiples of `step` from `low` to `high` times it, as float words. With a step of 0, nothing is rounded.
struct rnn_grid {
    word step, low, high;
};

enum { RNN_PANEL_VECTORS = 8 };

// For `rnn` and `custom_rnn`. Weights are in panels. `size` is that of a state, which is `hidden` with no projection.
struct rnn {
    const float *gates, *weights, *first_state;
    const float *later_weights;  // Of a step's second product: a plain GRU's candidate, or an LSTM's projection.
    const float *extra;          // An LSTM's first memory, or a GRU's recurrent bias.
    const float *peepholes, *projection_bias, *norm_scales, *norm_biases;
    const int64_t *lengths;
    float *states, *state, *memory;  // Every state, the latest, and an LSTM's latest memory.
    word steps, batch, hidden, size, width, cell, is_reversed;
    word tasks;     // Scheduled.
    word is_usual;  // If so, the rest is not read.
    struct gate_function functions[3];
    word is_coupled, gate_bound, memory_bound, projection_bound, norm_epsilon;
    struct rnn_grid gate_grids[4], hidden_grid, state_grid;
};

// From [signals, samples, parts] to the transforms of `frames` frames of each.
struct fourier {
    const float *source, *window, *tables;
    float *target;
    word signals, samples, parts, frames, length, hop, is_inverse, is_onesided;
    word points, interleaved;  // Scheduled: the length that is really transformed, and how many frames at once.
};

enum forest_fold { FOLD_SUM, FOLD_MIN, FOLD_MAX };

// The inputs of the kind `forest`. What is wide is float64, and a step's integers are as wide as the rows.
struct forest {
    const void *source, *steps, *weights;
    const int64_t *columns, *roots;
    const int64_t *starts, *voted;  // NULL if each leaf has a weight for each target.
    void *scores;
    word rows, features, column_count, trees, leaves, targets, fold, has_wide_rows, has_wide_weights;
};

struct pool_axis {
    word size, new_size, taps, stride, dilation, before;
    word counted_before, counted_after;
};

// Weights are [inputs, down.taps, across.taps, outputs]. The source has channels last, or else a plane for each.
struct overlap_add {
    const float *source, *weights, *bias;
    float *target;
    word pictures, inputs, outputs, picture_step, row_step, channel_step;
    struct pool_axis down, across;  // With no dilation.
};

enum { MOST_POOLED_AXES = 3 };

struct indexed_pool {
    const float *source;
    float *values;
    int64_t *indices;
    word batch, channels;
    struct pool_axis axes[MOST_POOLED_AXES];
    word steps[MOST_POOLED_AXES];  // What one place along each axis adds to an index.
};

// The rest fill tables, once for each set of sizes.

enum resize_mode { RESIZE_NEAREST, RESIZE_LINEAR, RESIZE_CUBIC };
enum resize_rounding { ROUNDING_FLOOR, ROUNDING_CEIL, ROUNDING_ROUND_PREFER_FLOOR, ROUNDING_ROUND_PREFER_CEIL };
enum resize_coordinates {
    COORDINATES_HALF_PIXEL, COORDINATES_HALF_PIXEL_SYMMETRIC, COORDINATES_PYTORCH_HALF_PIXEL, COORDINATES_ALIGN_CORNERS,
    COORDINATES_ASYMMETRIC, COORDINATES_TF_HALF_PIXEL_FOR_NN, COORDINATES_TF_CROP_AND_RESIZE,
};

// A word may be too narrow for these.
struct resize_reals {
    double scale;  // 0 if it is the ratio of the sizes.
    double start, end, cubic_a;
};

// One axis of a `resize`. The nearest mode has no weights.
struct resize_table {
    int32_t *indices;
    float *weights;
    const struct resize_reals *reals;
    struct taps taps;
    word mode, rounding, coordinates, antialias, exclude_outside;
};

enum pad_mode { PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP };

// Where each position of a padded axis finds its value.
struct pad_table {
    int32_t *indices;
    word size, new_size, before, mode;
};

// The most floats in the tables, for each point of the length. Most lengths touch only two.
enum { FOURIER_TABLE_FLOATS = 20 };

struct fourier_table {
    float *tables;
    word length;
};

// What an average pool divides by, at each position.
struct count_table {
    int64_t *counts;
    word rank;
    struct pool_axis axes[];
};

// A size as a tensor.
struct number_table {
    int64_t *target;
    word number;
};

// Strides count matrices.
struct batch_axis {
    word size, a_stride, b_stride;
};

// The `pairs` of a `struct matmul`.
struct pair_table {
    word *pairs;
    word rank;
    struct batch_axis axes[];
};
