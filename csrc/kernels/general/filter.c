// A depthwise convolution of a few channels, such as a picture's blur. Vectors run along a row, through its pixels.
#include "../vector.h"

enum { TOGETHER = 4 };

// Vectors that are `period` floats apart begin at the same channel, and so share their weights.
INLINE void filter_vectors(const struct filter *args, const float *x, float *y, word phase, int count, word left) {
    const word period = args->channels * LANES;
    const float *weights = args->weights + phase;
    vfloat sums[TOGETHER];
    UNROLL for (int v = 0; v < count; v++) sums[v] = args->bias ? load(args->bias + phase) : splat(0);
    for (word i = 0; i < args->window_height; i++, x += args->tap_down)
        for (word j = 0; j < args->window_width; j++, weights += period)
            UNROLL for (int v = 0; v < count; v++)
                sums[v] = multiply_add(load_upto(x + j * args->tap_across + v * period, left), load(weights), sums[v]);
    UNROLL for (int v = 0; v < count; v++) store_upto(y + v * period, sums[v], left);
}

static struct schedule schedule_filter(struct filter *args, const struct sharing *sharing) {
    const int64_t taps = (int64_t)args->window_height * args->window_width;
    return in_rounds(sharing, args->pictures * args->rows, taps * divide_up(args->length, LANES));
}

KERNEL(filter, struct filter, schedule_filter) {
    const struct span part = share(task, args->pictures * args->rows);
    const word period = args->channels * LANES, length = args->length;
    for (word row = part.begin; row < part.end; row++) {
        const float *x = args->source + row / args->rows * args->picture_step + row % args->rows * args->row_step;
        float *y = args->target + row * length;
        word i = 0;
        for (; i + TOGETHER * period <= length; i += TOGETHER * period)
            for (word phase = 0; phase < period; phase += LANES)
                filter_vectors(args, x + i + phase, y + i + phase, phase, TOGETHER, LANES);
        for (; i < length; i += LANES) filter_vectors(args, x + i, y + i, i % period, 1, length - i);
    }
}
