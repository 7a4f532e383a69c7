// Tables that depend on sizes alone.
#include <math.h>

#include "../kernel.h"

// Where an output position lies in the input. The order of operations is that of the kind's definition, so that a
// position exactly on or between two samples rounds the same way.
static double source_position(const struct resize_table *args, word index) {
    const struct resize_reals *reals = args->reals;
    const double size = (double)args->taps.size, new_size = (double)args->taps.new_size, step = (double)index;
    const double numerator = reals->scale ? 1 : size, denominator = reals->scale ? reals->scale : new_size;
    const double centre = (step + 0.5) * numerator / denominator;
    switch ((enum resize_coordinates)args->coordinates) {
    case COORDINATES_ALIGN_CORNERS: return step * (size - 1) / fmax(new_size - 1, 1);
    case COORDINATES_TF_CROP_AND_RESIZE: {
        const double share = new_size > 1 ? step / (new_size - 1) : step + 0.5;
        const volatile double distance = share * (reals->end - reals->start);  // Not fused with the addition.
        return (reals->start + distance) * (size - 1);
    }
    case COORDINATES_ASYMMETRIC: return step * numerator / denominator;
    case COORDINATES_TF_HALF_PIXEL_FOR_NN: return centre;
    case COORDINATES_PYTORCH_HALF_PIXEL: return new_size == 1 ? step : centre - 0.5;
    case COORDINATES_HALF_PIXEL_SYMMETRIC: return centre + (size - new_size * numerator / denominator) / 2 - 0.5;
    case COORDINATES_HALF_PIXEL: break;
    }
    return centre - 0.5;
}

// A scale is a float32, and so is exact only to that precision.
static float nearest_sample(enum resize_rounding rounding, float position) {
    if (rounding == ROUNDING_FLOOR) return floorf(position);
    if (rounding == ROUNDING_CEIL) return ceilf(position);
    return rounding == ROUNDING_ROUND_PREFER_FLOOR ? ceilf(position - 0.5f) : floorf(position + 0.5f);
}

static int32_t inside(double sample, word size) { return (int32_t)fmin(fmax(sample, 0), (double)(size - 1)); }

// Horner's step with the product rounded, which leaves a cubic's zeros exactly where the definition has them.
static double times_plus(double a, double b, double c) {
    const volatile double product = a * b;
    return product + c;
}

static double weight_of(const struct resize_table *args, double sample, double position, double sharpness) {
    if (args->exclude_outside && (sample < 0 || sample >= (double)args->taps.size)) return 0;
    const volatile double distance = fabs(sample - position) * sharpness;
    const double a = args->reals->cubic_a;
    if (args->mode == RESIZE_LINEAR) return fmax(1 - distance, 0);
    if (distance <= 1) return times_plus(times_plus(a + 2, distance, -(a + 3)), distance * distance, 1);
    return distance < 2 ? a * times_plus(times_plus(distance - 5, distance, 8), distance, -4) : 0;
}

TABLE(resize_table, struct resize_table) {
    const struct taps taps = args->taps;
    const double scale = args->reals->scale ? args->reals->scale : (double)taps.new_size / (double)taps.size;
    const double sharpness = args->antialias ? fmin(scale, 1) : 1;
    for (word i = 0; i < taps.new_size; i++) {
        const double position = source_position(args, i);
        if (args->mode == RESIZE_NEAREST) {
            args->indices[i] = inside(nearest_sample((enum resize_rounding)args->rounding, (float)position), taps.size);
            continue;
        }
        const double first = floor(position) + (double)(1 - taps.count / 2);
        double total = 0;
        for (word k = 0; k < taps.count; k++) total += weight_of(args, first + (double)k, position, sharpness);
        for (word k = 0; k < taps.count; k++) {
            const double weight = weight_of(args, first + (double)k, position, sharpness);
            args->indices[i * taps.count + k] = inside(first + (double)k, taps.size);
            args->weights[i * taps.count + k] = (float)(total ? weight / total : weight);
        }
    }
}

static word wrapped(word position, word period) { return (position % period + period) % period; }

static word padded_from(enum pad_mode mode, word position, word size) {
    if (mode == PAD_EDGE || size == 1) return min_word(max_word(position, 0), size - 1);
    if (mode == PAD_WRAP) return wrapped(position, size);
    // A symmetric pad repeats the edges, and a reflecting one does not.
    const word repeats_edge = mode == PAD_SYMMETRIC, period = 2 * (size - 1 + repeats_edge);
    const word phase = wrapped(position, period);
    return phase < size ? phase : period - repeats_edge - phase;
}

TABLE(pad_table, struct pad_table) {
    for (word i = 0; i < args->new_size; i++)
        args->indices[i] = (int32_t)padded_from((enum pad_mode)args->mode, i - args->before, args->size);
}

static word counted_taps(const struct pool_axis *axis, word output) {
    word count = 0, at = output * axis->stride - axis->before;
    for (word tap = 0; tap < axis->taps; tap++, at += axis->dilation)
        count += at >= -axis->counted_before && at < axis->size + axis->counted_after;
    return count;
}

// Each axis, from the last to the first, repeats the table so far. Going backwards keeps that intact until the end.
TABLE(count_table, struct count_table) {
    args->counts[0] = 1;
    for (word rank = args->rank, filled = 1; rank > 0; filled *= args->axes[--rank].new_size) {
        const struct pool_axis *axis = &args->axes[rank - 1];
        for (word output = axis->new_size - 1; output >= 0; output--) {
            const word count = counted_taps(axis, output);
            for (word i = 0; i < filled; i++) args->counts[output * filled + i] = args->counts[i] * count;
        }
    }
}

TABLE(number_table, struct number_table) { *args->target = args->number; }

TABLE(pair_table, struct pair_table) {
    word *pairs = args->pairs, filled = 1;
    pairs[0] = pairs[1] = 0;
    for (word rank = args->rank; rank > 0; rank--) {
        const struct batch_axis *axis = &args->axes[rank - 1];
        for (word i = filled; i < filled * axis->size; i++) {
            pairs[2 * i] = pairs[2 * (i - filled)] + axis->a_stride;
            pairs[2 * i + 1] = pairs[2 * (i - filled) + 1] + axis->b_stride;
        }
        filled *= axis->size;
    }
}
