// Rotary embeddings: pairs of channels, each turned by its angle.
#include "../vector.h"

INLINE void turn_halves(float *y, const float *x, const float *cos, const float *sin, word pairs) {
    for (word i = 0; i < pairs; i += LANES) {
        const word left = pairs - i;
        const vfloat a = load_upto(x + i, left), b = load_upto(x + pairs + i, left);
        const vfloat c = load_upto(cos + i, left), s = load_upto(sin + i, left);
        store_upto(y + i, a * c - b * s, left);
        store_upto(y + pairs + i, a * s + b * c, left);
    }
}

INLINE void turn_neighbours(float *restrict y, const float *restrict x, const float *restrict cos,
                            const float *restrict sin, word pairs) {
    for (word i = 0; i < pairs; i++) {
        const float a = x[2 * i], b = x[2 * i + 1];
        y[2 * i] = a * cos[i] - b * sin[i];
        y[2 * i + 1] = a * sin[i] + b * cos[i];
    }
}

static struct schedule schedule_rotary(struct rotary *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->batch * args->tokens, args->heads * args->depth / 2);
}

KERNEL(rotary, struct rotary, schedule_rotary) {
    const word depth = args->depth, pairs = args->pairs;
    const struct span part = share(task, args->batch * args->tokens);
    for (word token = part.begin; token < part.end; token++) {
        const word *strides = args->angle_strides;
        const word angle = token / args->tokens * strides[0] + token % args->tokens * strides[1];
        for (word head = token * args->heads; head < (token + 1) * args->heads; head++) {
            const float *x = args->x + head * depth;
            float *y = args->y + head * depth;
            if (args->interleaved) turn_neighbours(y, x, args->cos + angle, args->sin + angle, pairs);
            else turn_halves(y, x, args->cos + angle, args->sin + angle, pairs);
            if (depth > 2 * pairs) memcpy(y + 2 * pairs, x + 2 * pairs, (size_t)(depth - 2 * pairs) * sizeof(float));
        }
    }
}
