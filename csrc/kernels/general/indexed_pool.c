// A max pool that also says where each maximum lies. One row of results at a time takes each tap of the window in turn.
#include "types.h"

enum { ACROSS = MOST_POOLED_AXES - 1, NO_TAP = -1 };

// The first maximum wins, and so does the first NaN.
INLINE void compete(float *restrict best, int32 *restrict winners, const float *restrict x, word count, word stride,
                    int32 tap) {
    for (word i = 0; i < count; i++) {
        const float value = x[i * stride], old = best[i];
        const int32 winner = winners[i];
        const bool wins = (winner == NO_TAP) | ((old == old) & !(value <= old));
        best[i] = wins ? value : old;
        winners[i] = wins ? tap : winner;
    }
}

// Lets the tap whose first window finds it at `start` compete in every window of the row that holds it inside `line`.
static void visit(const struct indexed_pool *args, float *best, int32 *winners, const float *line, word start,
                  int32 tap) {
    const struct pool_axis *axis = &args->axes[ACROSS];
    const word stride = axis->stride, channels = args->channels;
    const word first = start < 0 ? divide_up(-start, stride) : 0;
    const word count = min_word(axis->new_size, divide_up(max_word(axis->size - start, 0), stride)) - first;
    if (count <= 0) return;
    line += (start + first * stride) * channels, best += first * channels, winners += first * channels;
    if (stride == 1) compete(best, winners, line, count * channels, 1, tap);
    else if (channels == 1 && stride == 2) compete(best, winners, line, count, 2, tap);
    else if (channels == 1) compete(best, winners, line, count, stride, tap);
    else
        for (word i = 0; i < count; i++)
            compete(best + i * channels, winners + i * channels, line + i * stride * channels, channels, 1, tap);
}

INLINE word rows_of(const struct indexed_pool *args) {
    return args->batch * args->axes[0].new_size * args->axes[1].new_size;
}

INLINE word taps_of(const struct indexed_pool *args) {
    return args->axes[0].taps * args->axes[1].taps * args->axes[ACROSS].taps;
}

static struct schedule schedule_indexed_pool(struct indexed_pool *args, const struct sharing *sharing) {
    const word length = args->axes[ACROSS].new_size * args->channels;
    struct schedule schedule = in_rounds(sharing, rows_of(args), (int64_t)(8 + length) * (4 + taps_of(args)));
    schedule.scratch = taps_of(args) * (word)sizeof(int64) + length * (word)sizeof(int32);
    return schedule;
}

KERNEL(indexed_pool, struct indexed_pool, schedule_indexed_pool) {
    const struct pool_axis deep = args->axes[0], down = args->axes[1], across = args->axes[ACROSS];
    const word channels = args->channels, length = across.new_size * channels;
    const int64 plane = (int64)deep.size * down.size * across.size;
    int64 *places = task->scratch;  // The index of each tap of the row's first window, in the first channel.
    int32 *winners = (int32 *)(places + taps_of(args));
    const struct span part = share(task, rows_of(args));
    for (word row = part.begin; row < part.end; row++) {
        const word item = row / down.new_size / deep.new_size;
        const word front = row / down.new_size % deep.new_size * deep.stride - deep.before;
        const word top = row % down.new_size * down.stride - down.before;
        float *best = args->values + row * length;
        for (word i = 0; i < length; i++) best[i] = -__builtin_inff(), winners[i] = NO_TAP;
        int32 tap = 0;
        for (word line = 0; line < deep.taps * down.taps; line++) {
            const word z = front + line / down.taps * deep.dilation, y = top + line % down.taps * down.dilation;
            if (z < 0 || z >= deep.size || y < 0 || y >= down.size) continue;
            const float *source = args->source + ((item * deep.size + z) * down.size + y) * across.size * channels;
            for (word k = 0, x = -across.before; k < across.taps; k++, tap++, x += across.dilation) {
                places[tap] = item * channels * plane + z * args->steps[0] + y * args->steps[1] + x * args->steps[2];
                visit(args, best, winners, source, x, tap);
            }
        }
        int64 *indices = args->indices + row * length;
        const int64 move = (int64)across.stride * args->steps[ACROSS];
        for (word x = 0, i = 0; x < across.new_size; x++)
            for (word channel = 0; channel < channels; channel++, i++)
                indices[i] = winners[i] == NO_TAP ? -1 : places[winners[i]] + x * move + channel * plane;
    }
}
