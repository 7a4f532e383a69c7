// The arguments of the kernels in kernels/float32. Members are pointers and words. Python fills them by name, and those
// that it leaves out are zero. Members marked "Scheduled" are the schedule's to fill.
#pragma once

#include "program.h"

enum operation {
    // These take an operand. The running value is on the left, unless the name says otherwise.
    OP_LOAD, OP_ADD, OP_SUB, OP_SUB_FROM, OP_MUL, OP_DIV, OP_DIV_INTO, OP_MAX, OP_MIN, OP_PRELU,
    // These take up to two parameters.
    OP_NEG, OP_ABS, OP_SQRT, OP_EXP, OP_ERF, OP_TANH, OP_CLIP, OP_LEAKY_RELU, OP_SIGMOID, OP_SILU, OP_HARD_SIGMOID,
    OP_HARD_SWISH, OP_GELU, OP_GELU_TANH, OP_ELU, OP_SOFTPLUS,
};

enum { POINTWISE_AXES = 4 };

struct instruction {
    const float *operand;
    word operation;
    word outer_strides[2], row_stride, column_stride;  // Of the operand. The column stride is 0 or 1.
    word parameters[2];
};

// The result has four axes, and its rows are `pitch` apart. The first instruction is a load.
struct pointwise {
    float *y;
    word outer[2], rows, columns, pitch;
    word count;
    struct instruction instructions[];
};

// The activations that are cheap enough to apply in registers.
enum activation_kind {
    IDENTITY,
    FLOORED,  // max(x, low)
    CLAMPED,  // clamp(x, low, high)
    GATED,    // x * clamp(x * slope + offset, low, high) + shift: hard swish, with any scale and shift after it
};

struct activation {
    word kind, low, high, slope, offset, shift;
};

// What follows a heavy kernel's sums, in this order. The residual's rows are `pitch` apart.
struct epilogue {
    const float *bias, *residual;
    word pitch;
    struct activation activation;
    word count;  // Of the instructions that follow this struct.
};

// In paired weights: the vectors of a panel, and those of a row that go together, of which the first two pair up.
enum { PAIRED_PANEL_VECTORS = 2, TRIO_VECTORS = 3 };

// How a product multiplies. Its tensors are float32 in every case, and only its packed weights are narrower.
enum arithmetic { IN_FLOATS, IN_HALVES, IN_BFLOATS, IN_BFLOAT_TILES };
// On x86, bfloat16 weights are in strips of this many columns, and their depth is in chunks of this many terms.
enum { BFLOAT_STRIP = 16, BFLOAT_CHUNK = 32 };

// Lays `k` by `n` matrices out in the panels that kernels/float32/product.h describes.
struct pack {
    const void *b;  // Floats, at any address.
    float *packed;
    word matrices, k, n, matrix_stride, k_stride, n_stride, panel;
    word taps;  // If it is more than 1, the rows of `b` are [channel][tap], and are packed as [tap][channel].
};

struct matmul {
    const float *a, *b;
    float *c;
    const word *pairs;  // For each matrix of the result, which of `a` and which of `b`. NULL means its own.
    word matrices, m, n, k, a_pitch, c_pitch, panel, paired_depth, arithmetic;
    word column_parts;  // Scheduled: the tasks are a grid of this width.
    struct epilogue epilogue;
};

// Strides are in floats.
struct image {
    float *data;
    word height, width, channels;
    word image_stride, row_stride, pitch, channel_stride;
    word ring, ring_offset;  // Scheduled: a ring holds only the latest rows, this far into a thread's scratch memory.
};

// One spatial axis of a window. `before` is the padding, and may be negative.
struct window {
    word size, stride, dilation, before;
};

enum layer_kind { DENSE, DEPTHWISE, MAX_POOL, AVERAGE_POOL, SPREAD, NARROW, SCALING };
enum { MOST_NARROW_OUTPUTS = 4 };

struct layer {
    const float *weights;
    word kind;
    struct window down, across;
    word groups, panel;  // For DENSE and SPREAD.
    word paired_depth;   // For DENSE, as in `struct product`.
    word arithmetic;     // For DENSE.
    word folds;          // For bfloat16 on x86: whether a run of terms is a row of the window, and not one tap.
    word counted[2][2];  // For AVERAGE_POOL: the padding, before and after each axis, that counts as taps.
    word image_step;     // For SCALING, whose weights are a factor for each channel: from one image's to the next's.
    struct epilogue epilogue;
};

// One layer at work. The schedule may chain it to the stages of the steps that follow.
struct stage {
    struct image input, output;
    word batch;
    word feeds_next;  // Whether the next step is a stage, and nothing but its input reads this output.
    word band;        // Scheduled: the most rows to compute at a time.
    // Scheduled, in the first stage of a chain.
    word count;
    // With a vertical dilation, rows that are that far apart form an image of their own, whose rings are that much
    // smaller. The layers' windows are then those for such an image.
    word phases;
    word column_parts;  // The tasks are a grid of this width. It is 1 for a chain of several.
    word work_offset;   // Of the scratch memory that the rings leave free, in floats.
    struct layer layer;
};

// The kernel that transforms weights as it goes takes this many tiles together.
enum { LEAN_GROUP = 4 };

// The weights of a 3x3 convolution, as the model has them.
struct kernel_taps {
    const void *data;  // Floats, at any address.
    word strides[4];   // By row, column, input and output.
};

struct winograd {
    const float *x, *zeros;
    // Transformed, as [panel][point][input][panel's columns]. For the lean kernel, [output vector][input][tap][lane].
    // With groups, [set][point][panel of the set][input][panel's columns].
    const float *weights;
    struct kernel_taps taps;  // Read only to repair a result that is not finite.
    float *y;
    word batch, height, width, inputs, x_pitch;
    word y_height, y_width, outputs, y_pitch;
    word top, left;  // Padding.
    word tile, panel;
    // With several groups, a panel is a bundle of sets. A set is `set` channels, of whole groups, that are one product.
    word groups, set, set_panel;
    word block;  // Scheduled: the most tiles to transform at a time.
    word column_parts;
    struct epilogue epilogue;
};

// Makes a `struct winograd`'s weights from its taps.
struct winograd_weights {
    struct kernel_taps taps;
    const float *transform;  // [point][tap]
    float *weights;
    word inputs, outputs, points, panel;
};

enum { LINE_POINTS = 8 };

// A convolution of stride 1 along one axis. A line's places are pixels, and neighbouring taps are `step` places apart.
struct winograd_line {
    const float *x, *zeros;
    const float *weights;     // Transformed, as [point][panel][piece and input][panel's columns].
    struct kernel_taps taps;  // The window is a row. Read only to repair a result that is not finite.
    float *y;
    word lines, length, inputs, x_pitch;
    word y_length, outputs, y_pitch;
    word size, step, before;
    word piece;  // The window is cut into pieces of this many taps. A tile has LINE_POINTS + 1 - piece outputs.
    word panel;
    word block;  // Scheduled: the most tiles to transform at a time.
    word column_parts;
    struct epilogue epilogue;
};

// Makes a `struct winograd_line`'s weights from its taps.
struct line_weights {
    struct kernel_taps taps;
    const float *transform;  // [point][tap of a piece]
    float *weights;
    word inputs, outputs, size, piece, panel;
};

struct attention {
    const float *q, *k, *v, *mask;
    const uint8_t *seen;  // NULL, or laid out as the mask is. Where it is 0, the mask takes the score's place.
    float *y;
    word batch, queries, keys, heads, key_heads, depth, value_depth;
    word mask_strides[4];
    word scale;
    word block;  // Scheduled: queries at a time.
};

// Over the middle axis of [outer][size][inner].
struct softmax {
    const float *x;
    float *y;
    word outer, size, inner, log;
};

// Sums the middle axis of [outer][size][inner], and divides. With several threads, `partial_sums` must come first.
struct sum {
    const float *x;
    float *y;
    float *partials;  // [outer][threads][inner]
    word outer, size, inner, divisor;
    word parts;  // Scheduled: into how many the axis is cut.
};

// Normalises each row. `scale` and `bias` are as long as a row, or both NULL.
struct norm {
    const float *x, *scale, *bias;
    float *y;
    word rows, size, center, epsilon;
};
