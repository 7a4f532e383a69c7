// Transforms the weights of a convolution for winograd.c or winograd_line.c, once.
#include "winograd.h"

// The input channels at a time. Their taps stay in the first-level cache, and each point gets a long run of them.
enum { INPUTS = 8, MOST_FLOATS = INPUTS * PANEL_VECTORS * LANES };

// Fills [tap][input][width], where the columns past the last output are zeros.
static void take_taps(const struct winograd_weights *args, float taps[9][MOST_FLOATS], struct span inputs,
                      struct span outputs, word width) {
    const word count = outputs.end - outputs.begin, stride = args->taps.strides[3];
    for (word input = inputs.begin; input < inputs.end; input++) {
        for (word tap = 0; tap < 9; tap++) {
            const loose_float *from = tap_at(&args->taps, tap, input, outputs.begin);
            float *to = taps[tap] + (input - inputs.begin) * width;
            for (word i = 0; i < count; i++) to[i] = from[i * stride];
            for (word i = count; i < width; i++) to[i] = 0;
        }
    }
}

// Many factors are zero. Products are rounded on their own, so x86 gets the same with FMA and without.
static void transform_point(const float *factors, float taps[9][MOST_FLOATS], float *to, word floats) {
    const float *rows[9];
    vfloat used[9];
    int count = 0;
    for (int tap = 0; tap < 9; tap++)
        if (factors[tap]) rows[count] = taps[tap], used[count++] = splat(factors[tap]);
    for (word i = 0; i < floats; i += LANES) {
        vfloat sum = splat(0);
        for (int term = 0; term < count; term++) sum += in_register(load(rows[term] + i) * used[term]);
        store(to + i, sum);
    }
}

static struct schedule schedule_weights(struct winograd_weights *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->outputs, args->panel), args->inputs * args->points * args->panel);
}

KERNEL(winograd_weights, struct winograd_weights, schedule_weights) {
    _Alignas(64) float taps[9][MOST_FLOATS];
    const struct span panels = share(task, divide_up(args->outputs, args->panel));
    for (word left = panels.begin * args->panel; left < panels.end * args->panel; left += args->panel) {
        const struct span outputs = {left, min_word(left + args->panel, args->outputs)};
        const word width = round_up(outputs.end - left, LANES);
        float *panel = args->weights + left * args->points * args->inputs;
        for (word first = 0; first < args->inputs; first += INPUTS) {
            const struct span inputs = {first, min_word(first + INPUTS, args->inputs)};
            take_taps(args, taps, inputs, outputs, width);
            for (word point = 0; point < args->points; point++) {
                float *to = panel + (point * args->inputs + first) * width;
                transform_point(args->transform + 9 * point, taps, to, (inputs.end - first) * width);
            }
        }
    }
}

static struct schedule schedule_line_weights(struct line_weights *args, const struct sharing *sharing) {
    return in_tasks(sharing, divide_up(args->outputs, args->panel), args->inputs * args->size * LINE_POINTS * args->panel);
}

// The points of one piece of the window for one input, and up to a vector of outputs. They go `stride` floats apart.
static void transform_piece(const struct line_weights *args, const loose_float *from, word taps, word outputs, float *to,
                            word stride) {
    vfloat points[LINE_POINTS] = {0};
    for (word tap = 0; tap < taps; tap++, from += args->taps.strides[1]) {
        float lanes[LANES] = {0};
        for (word i = 0; i < outputs; i++) lanes[i] = from[i * args->taps.strides[3]];
        UNROLL for (int point = 0; point < LINE_POINTS; point++)
            points[point] += in_register(load(lanes) * args->transform[point * args->piece + tap]);
    }
    UNROLL for (int point = 0; point < LINE_POINTS; point++) store(to + point * stride, points[point]);
}

KERNEL(line_weights, struct line_weights, schedule_line_weights) {
    const word *strides = args->taps.strides, depth = divide_up(args->size, args->piece) * args->inputs;
    const struct span panels = share(task, divide_up(args->outputs, args->panel));
    for (word left = panels.begin * args->panel; left < panels.end * args->panel; left += args->panel) {
        const word end = min_word(left + args->panel, args->outputs);
        float *to = args->weights + left * depth;
        for (word tap = 0; tap < args->size; tap += args->piece) {
            const word taps = min_word(args->piece, args->size - tap);
            for (word input = 0; input < args->inputs; input++) {
                const loose_float *from = (const loose_float *)args->taps.data + tap * strides[1] + input * strides[2];
                for (word output = left; output < end; output += LANES, to += LANES)
                    transform_piece(args, from + output * strides[3], taps, min_word(LANES, end - output), to,
                                    packed_floats(depth, args->outputs));
            }
        }
    }
}
