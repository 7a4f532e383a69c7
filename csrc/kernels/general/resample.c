// Linear and cubic resizing of two adjacent axes, from tables of taps.
#include "../vector.h"

INLINE void blend_columns(const struct resample *args, const float *from, float *to, word taps) {
    word channels = args->channels, length = args->across.new_size;
    const int32_t *columns = args->columns;
    const float *weights = args->column_weights;
    for (word x = 0; x < length; x++, columns += taps, weights += taps, to += channels) {
        if (channels == 1) {
            float sum = 0;
            for (word k = 0; k < taps; k++) sum += from[columns[k]] * weights[k];
            *to = sum;
            continue;
        }
        for (word c = 0; c < channels; c += LANES) {
            vfloat sum = splat(0);
            for (word k = 0; k < taps; k++)
                sum = multiply_add(load_upto(from + columns[k] * channels + c, channels - c), splat(weights[k]), sum);
            store(to + c, sum);  // Scratch has room for the spare lanes, and the next pixel overwrites them.
        }
    }
}

INLINE vfloat blend_at(const float *const *lines, const float *weights, word i, word taps) {
    vfloat sum = splat(0);
    for (word k = 0; k < taps; k++) sum = multiply_add(load(lines[k] + i), splat(weights[k]), sum);
    return sum;
}

INLINE void blend_rows(const float *const *lines, const float *weights, float *to, word length, word taps) {
    // A store that straddles two cache lines costs as much as two.
    word i = min_word(length, (word)(-(uintptr_t)to / sizeof(float) % LANES));
    store_part(to, blend_at(lines, weights, 0, taps), i);
    for (; i + LANES <= length; i += LANES) store(to + i, blend_at(lines, weights, i, taps));
    store_part(to + i, blend_at(lines, weights, i, taps), length - i);
}

INLINE word kept_stride(word length) { return round_up(length, LANES) + LANES; }

static struct schedule schedule_resample(struct resample *args, const struct sharing *sharing) {
    const word length = args->across.new_size * args->channels;
    struct schedule schedule = in_tasks(sharing, args->outer * args->down.new_size, length / 2 + 1);
    // For each tap: a kept row, its number and a pointer to it.
    schedule.scratch = args->down.count * (kept_stride(length) * (word)sizeof(float) + 2 * (word)sizeof(word));
    return schedule;
}

// Scratch keeps the last `down.count` rows, already resized across. One row's taps are adjacent, so they never collide.
KERNEL(resample, struct resample, schedule_resample) {
    word taps = args->down.count, length = args->across.new_size * args->channels;
    word stride = kept_stride(length);
    float *kept = task->scratch;
    word *kept_rows = (word *)(kept + taps * stride);
    const float **lines = (const float **)(kept_rows + taps);
    for (word k = 0; k < taps; k++) {
        kept_rows[k] = -1;
        store(kept + k * stride + length, splat(0));
    }
    struct span part = share(task, args->outer * args->down.new_size);
    for (word row = part.begin; row < part.end; row++) {
        word y = row % args->down.new_size;
        for (word k = 0; k < taps; k++) {
            word source_row = row / args->down.new_size * args->down.size + args->rows[y * taps + k];
            word slot = source_row % taps;
            lines[k] = kept + slot * stride;
            if (kept_rows[slot] == source_row) continue;
            kept_rows[slot] = source_row;
            const float *from = args->source + source_row * args->across.size * args->channels;
            if (args->across.count == 2) blend_columns(args, from, kept + slot * stride, 2);
            else blend_columns(args, from, kept + slot * stride, args->across.count);
        }
        const float *weights = args->row_weights + y * taps;
        float *to = args->target + row * length;
        // As local copies, the two lines and weights stay in registers.
        if (taps == 2)
            blend_rows((const float *[]){lines[0], lines[1]}, (float[]){weights[0], weights[1]}, to, length, 2);
        else
            blend_rows(lines, weights, to, length, taps);
    }
}
