// Winograd convolution in groups that have as many outputs as inputs. A bundle of channels needs no other, so each is
// transformed, multiplied and transformed back while it is in the cache.
#include "winograd.h"

enum { TILE = 4, POINTS = 36, BLOCK = 16 };

INLINE word bundle_pitch(const struct winograd *args) { return round_up(args->panel, LANES); }

static void multiply_set(const struct winograd *args, word first, const float *patches, float *sums, word stride,
                         word tiles) {
    const word floats = packed_floats(args->set, args->set), size = min_word(args->set, args->outputs - first);
    const float *weights = args->weights + first / args->set * POINTS * floats;
    struct strip strip = {.a_pitch = bundle_pitch(args), .c_pitch = bundle_pitch(args), .depth = size};
    for (word point = 0; point < POINTS; point++, weights += floats) {
        for (word left = 0; left < size; left += args->set_panel) {
            strip.a = patches + point * stride;
            strip.b = weights + left * args->set;
            strip.c = sums + point * stride + left;
            strip.columns = min_word(args->set_panel, size - left);
            strip.upcoming = strip.b + 2 * floats;
            strip.upcoming_bytes = packed_floats(args->set, strip.columns) * (word)sizeof(float);
            multiply_strip(&strip, tiles);
        }
    }
}

static void convolve_bundle(const struct winograd *args, struct span tiles, word first, float *scratch) {
    const word count = tiles.end - tiles.begin, pitch = bundle_pitch(args), stride = point_stride(count * pitch);
    const word channels = min_word(args->panel, args->outputs - first);
    float *patches = scratch, *sums = scratch + POINTS * stride;
    // The transform takes at least a vector, so a narrow bundle has some of its neighbour's channels in the way.
    const word start = min_word(first, args->inputs - LANES);
    struct winograd bundle = *args;
    bundle.x += start;
    bundle.inputs = max_word(channels, LANES);
    for (word i = 0; i < count; i++)
        scatter_patch(TILE, &bundle, place_of(args, tiles.begin + i), patches + i * pitch, stride, 1);
    for (word at = 0; at < channels; at += args->set)
        multiply_set(args, first + at, patches + first - start + at, sums + at, stride, count);
    for (word i = 0; i < count; i++)
        gather_tile(TILE, args, place_of(args, tiles.begin + i), sums + i * pitch, stride, first, channels);
}

static struct schedule schedule_groups(struct winograd *args, const struct sharing *sharing) {
    const word tiles = count_tiles(args), threads = sharing->threads, bundles = divide_up(args->outputs, args->panel);
    // Threads that share bundles each read their weights, which costs more than a few tiles do.
    const word across = args->column_parts = min_word(bundles, threads / max_word(1, min_word(threads, tiles / 8)));
    const word down = min_word(tiles, threads / across);
    const int64_t work = (int64_t)tiles * POINTS * 2 * args->set * divide_up(args->outputs, LANES);
    return (struct schedule){
        .tasks = down * across,
        .rounds = rounds_for(sharing, work, tiles / down / BLOCK),
        .scratch = 2 * POINTS * point_stride(BLOCK * bundle_pitch(args)) * (word)sizeof(float),
    };
}

KERNEL(winograd_groups, struct winograd, schedule_groups) {
    const float_mode mode = flush_subnormals(true);
    struct span mine, bundles;
    winograd_share(args, task, &mine, &bundles);
    const word blocks = divide_up(mine.end - mine.begin, BLOCK);
    for (word bundle = bundles.begin; bundle < bundles.end; bundle++)
        for (word i = 0; i < blocks; i++) {
            const struct span block = part_of(mine.end - mine.begin, i, blocks);
            const struct span tiles = {mine.begin + block.begin, mine.begin + block.end};
            convolve_bundle(args, tiles, bundle * args->panel, task->scratch);
        }
    restore_mode(mode);
}
