// Winograd convolution with weights that are transformed ahead of time.
#include "winograd.h"

// Tiles at a time.
enum { SMALL_BLOCK = 12, LARGE_BLOCK = 16 };

static float sum_directly(const struct winograd *args, struct place at, word channel) {
    const word inputs = args->inputs / args->groups, first = channel / (args->outputs / args->groups) * inputs;
    float sum = 0;
    for (word tap = 0; tap < 9; tap++) {
        const float *x = pixel_at(args, at.image, at.row + tap / 3, at.column + tap % 3) + first;
        for (word k = 0; k < inputs && sum == sum; k++) sum += x[k] * *tap_at(&args->taps, tap, k, channel);
    }
    return sum;
}

void repair_line(const struct winograd *args, struct place at, word width, word channel, word count, vfloat *line) {
    for (word j = 0; j < width; j++, at.column++)
        for (word lane = 0; lane < count; lane++)
            if (!__builtin_isfinite(line[j][lane])) line[j][lane] = sum_directly(args, at, channel + lane);
}

INLINE void fetch(const float *base, word first, word floats) {
    for (word i = 0; i < floats; i += 16)
        __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)(first + i) * sizeof(float)), 0, 2);
}

INLINE void fetch_pixels(const float *base, word first, word count, word pitch, word channels) {
    if (pitch == channels) return fetch(base, first * pitch, count * pitch);
    for (word pixel = first; pixel < first + count; pixel++) fetch(base, pixel * pitch, channels);
}

// The transforms wait for memory and the products do not, so between products this fetches one row of pixels of what a
// tile will add and write, and of what the tile `ahead` will read.
INLINE void fetch_row(int tile, const struct winograd *args, struct place at, struct place ahead, word row) {
    const word pixel = (at.image * args->y_height + at.row + row) * args->y_width + at.column;
    fetch_pixels(args->y, pixel, tile, args->y_pitch, args->outputs);
    if (args->epilogue.residual) fetch_pixels(args->epilogue.residual, pixel, tile, args->epilogue.pitch, args->outputs);
    const word source =
        (ahead.image * args->height + ahead.row + row + 2 - args->top) * args->width + ahead.column + 2 - args->left;
    fetch_pixels(args->x, source, tile, args->x_pitch, args->inputs);
}

INLINE void convolve_block(int tile, const struct winograd *args, struct span tiles, struct span panels,
                           float *scratch) {
    const word points = (tile + 2) * (tile + 2), count = tiles.end - tiles.begin, pitch = round_up(args->inputs, LANES);
    const word patch_stride = point_stride(count * pitch), sum_stride = point_stride(count * args->panel);
    const bool is_large = args->height * args->width * args->inputs * (word)sizeof(float) > cache_bytes / 2;
    float *patches = scratch, *sums = scratch + points * patch_stride;
    for (word i = 0; i < count; i++)
        scatter_patch(tile, args, place_of(args, tiles.begin + i), patches + i * pitch, patch_stride, 1);

    for (word panel = panels.begin; panel < panels.end; panel++) {
        word first = panel * args->panel, columns = min_word(args->panel, args->outputs - first);
        word floats = packed_floats(args->inputs, columns);
        struct strip strip = {
            .a_pitch = pitch,
            .b = args->weights + first * points * args->inputs,
            .c_pitch = args->panel,
            .depth = args->inputs,
            .columns = round_up(columns, LANES == 16 ? 8 : LANES),
            .upcoming_bytes = floats * (word)sizeof(float),
        };
        for (word point = 0; point < points; point++, strip.b += floats) {
            strip.a = patches + point * patch_stride;
            strip.c = sums + point * sum_stride;
            strip.upcoming = strip.b + floats;
            multiply_strip(&strip, count);
            if (!is_large || panel != panels.begin) continue;
            struct span rows = part_of(count * tile, point, points);
            for (word i = rows.begin; i < rows.end; i++) {
                word index = tiles.begin + i / tile;
                fetch_row(tile, args, place_of(args, index), place_of(args, index + count), i % tile);
            }
        }
        for (word i = 0; i < count; i++)
            gather_tile(tile, args, place_of(args, tiles.begin + i), sums + i * args->panel, sum_stride, first,
                        columns);
    }
}

struct schedule share_tiles(struct winograd *args, const struct sharing *sharing, word block, word least) {
    const word tiles = count_tiles(args), threads = sharing->threads;
    const int64_t terms = (int64_t)tiles * (args->tile + 2) * (args->tile + 2) * args->inputs;
    // Threads that share tiles each transform them, so they share panels only when each would get too few tiles.
    const word tile_parts = max_word(1, min_word(threads, tiles / least));
    const word across = args->column_parts = min_word(divide_up(args->outputs, args->panel), threads / tile_parts);
    word down = min_word(tiles, threads / across);
    if (across == 1) down *= pieces_for(sharing, terms * args->outputs / LANES, tiles / down / (2 * block));
    args->block = min_word(block, round_up(divide_up(tiles, down), LEAN_GROUP));
    const word rounds = rounds_for(sharing, terms * divide_up(args->outputs, LANES), tiles / down / args->block);
    return (struct schedule){.tasks = down * across, .rounds = rounds};
}

static struct schedule schedule_winograd(struct winograd *args, const struct sharing *sharing) {
    const word points = (args->tile + 2) * (args->tile + 2), pitch = round_up(args->inputs, LANES);
    const word point_bytes = points * (word)sizeof(float);
    // Weights that stay in the cache beside a block cost nothing to read again. Others are worth a larger block.
    const bool weights_stay = point_bytes * packed_floats(args->inputs, args->outputs) <= winograd_room();
    const word large_block = max_word(LARGE_BLOCK, winograd_room() / (point_bytes * (pitch + args->panel)));
    struct schedule schedule =
        weights_stay ? share_tiles(args, sharing, SMALL_BLOCK, 4) : share_tiles(args, sharing, large_block, 16);
    schedule.scratch = point_bytes * (point_stride(args->block * pitch) + point_stride(args->block * args->panel));
    return schedule;
}

KERNEL(winograd, struct winograd, schedule_winograd) {
    const float_mode mode = flush_subnormals(true);
    struct span mine, panels;
    winograd_share(args, task, &mine, &panels);
    word blocks = divide_up(mine.end - mine.begin, args->block);
    for (word i = 0; i < blocks; i++) {
        struct span block = part_of(mine.end - mine.begin, i, blocks);
        struct span tiles = {mine.begin + block.begin, mine.begin + block.end};
        if (args->tile == 2) convolve_block(2, args, tiles, panels, task->scratch);
        else convolve_block(4, args, tiles, panels, task->scratch);
    }
    restore_mode(mode);
}
