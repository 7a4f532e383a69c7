// The way from an integer layer's sums to its results.
#pragma once

#include "dot.h"

// What is constant for one vector of output channels. Weights are int8, or are centred on their zero point already.
struct channels {
    vint weight_sum;   // Of the weights minus their zero point.
    vint weight_zero;
    vfloat scale;      // The weights' scale over the result's.
    vfloat bias;       // In steps of the result.
};

#define IS_VECTOR(member, place) (offsetof(struct channels, member) == place * sizeof(vint))
_Static_assert(IS_VECTOR(weight_sum, CHANNEL_SUM) && IS_VECTOR(weight_zero, CHANNEL_ZERO) &&
                   IS_VECTOR(scale, CHANNEL_SCALE) && IS_VECTOR(bias, CHANNEL_BIAS),
               "Python lays channels out by `enum channel_vector`");

// What a block of pixels may take, when it is to stay in the first-level cache and when in the second.
enum { NEAR_BYTES = 16 << 10, FAR_BYTES = 256 << 10 };

// The vector multiply-adds of a whole layer.
INLINE int64_t layer_work(const struct integer_layer *layer) {
    const int64_t pixels = layer->batch * layer->down.new_size * layer->across.new_size;
    return pixels * layer->down.taps * layer->across.taps * layer->depth * layer->groups * layer->filters / LANES;
}

// The same with the input's scale and zero point, which may be known only at run time.
struct scaling {
    vint start, weight_zero;
    vfloat scale, bias;
};

INLINE input zero_input(const struct integer_layer *layer) {
    return (input)(uint8_t)(*layer->x_zero ^ input_flip(layer->x_flip));
}

INLINE struct scaling scaling_of(const struct integer_layer *layer, word vector) {
    const struct channels *channels = layer->channels + vector;
    vint start = channels->weight_sum * -(int32_t)zero_input(layer);
    return (struct scaling){start, channels->weight_zero, channels->scale * *layer->x_scale, channels->bias};
}

INLINE vfloat scaled(vint sums, const struct scaling *scaling) {
    return multiply_add(to_float(sums), scaling->scale, scaling->bias);
}

INLINE void store_floats(float *to, vfloat value, word left, const struct grid *grid) {
    store_upto(to, clamp(value, splat(word_float(grid->low)), splat(word_float(grid->high))), left);
}
