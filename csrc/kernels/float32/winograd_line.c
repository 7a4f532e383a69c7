// Convolution along one axis by Winograd's minimal filtering, for sound and for windows such as 1x7. Eight products give
// six outputs of three taps, or four of five. The pieces of a longer window are summed as if they were more channels.
#include "product.h"

enum { POINTS = LINE_POINTS, MOST_OUTPUTS = POINTS - 2, SMALL_BLOCK = 24 };

// The interpolation points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
INLINE void transform_input(const vfloat d[POINTS], vfloat out[POINTS]) {
    out[0] = multiply_add(d[4] - d[2], splat(5.25f), d[0] - d[6]);
    out[7] = multiply_add(d[3] - d[5], splat(5.25f), d[7] - d[1]);
    vfloat even = multiply_add(d[4], splat(-4.25f), d[2] + d[6]);
    vfloat odd = multiply_add(d[3], splat(-4.25f), d[1] + d[5]);
    out[1] = even + odd, out[2] = even - odd;
    even = multiply_add(d[4], splat(-1.25f), multiply_add(d[2], splat(0.25f), d[6]));
    odd = multiply_add(d[3], splat(-1.25f), multiply_add(d[1], splat(0.25f), d[5]));
    out[3] = multiply_add(odd, splat(2), even), out[4] = multiply_add(odd, splat(-2), even);
    even = multiply_add(d[4], splat(-5), multiply_add(d[2], splat(4), d[6]));
    odd = multiply_add(d[3], splat(-5), multiply_add(d[1], splat(4), d[5]));
    out[5] = multiply_add(odd, splat(0.5f), even), out[6] = multiply_add(odd, splat(-0.5f), even);
}

// Output j is the sum of each point's product times that point to the power j. Infinity counts for the last alone.
INLINE void transform_output(int tile, const vfloat m[POINTS], vfloat *out) {
    const vfloat ones[2] = {m[1] + m[2], m[1] - m[2]}, twos[2] = {m[3] + m[4], m[3] - m[4]};
    const vfloat halves[2] = {m[5] + m[6], m[5] - m[6]};
    out[0] = m[0] + ones[0] + twos[0] + halves[0];
    UNROLL for (int j = 1; j < tile; j++) {
        const float power = (float)(1 << j);
        out[j] = multiply_add(twos[j % 2], splat(power), multiply_add(halves[j % 2], splat(1 / power), ones[j % 2]));
    }
    out[tile - 1] += m[7];
}

INLINE word tile_of(const struct winograd_line *args) { return POINTS + 1 - args->piece; }
INLINE word depth_of(const struct winograd_line *args) { return divide_up(args->size, args->piece) * args->inputs; }

// A tile's outputs are `step` apart, so `step` tiles interleave to cover a run of places.
static word tiles_in_line(const struct winograd_line *args) {
    const word run = tile_of(args) * args->step;
    return args->y_length / run * args->step + min_word(args->step, args->y_length % run);
}

// A tile's line, and the place of its first output.
struct tile_start {
    word line, place;
};

static void find_tiles(const struct winograd_line *args, struct span tiles, struct tile_start *starts) {
    const word step = args->step, in_line = tiles_in_line(args), index = tiles.begin % in_line;
    struct tile_start at = {tiles.begin / in_line, index / step * step * tile_of(args) + index % step};
    for (word i = 0, phase = index % step; i < tiles.end - tiles.begin; i++) {
        starts[i] = at;
        at.place++;
        if (++phase == step) phase = 0, at.place += step * (tile_of(args) - 1);
        if (at.place >= args->y_length) phase = 0, at = (struct tile_start){at.line + 1, 0};
    }
}

// The channels at a place that counts the padding.
INLINE const float *channels_at(const struct winograd_line *args, word line, word place) {
    place -= args->before;
    return place >= 0 && place < args->length ? args->x + (line * args->length + place) * args->x_pitch : args->zeros;
}

// Transforms every channel of each piece. A tile's points go `stride` floats apart.
INLINE void scatter_tile(const struct winograd_line *args, struct tile_start at, float *to, word stride) {
    const word inputs = args->inputs;
    for (word tap = 0; tap < args->size; tap += args->piece, to += inputs) {
        const float *from[POINTS];
        UNROLL for (int i = 0; i < POINTS; i++) from[i] = channels_at(args, at.line, at.place + (tap + i) * args->step);
        for (word next = 0; next < inputs; next += LANES) {
            const word channel = min_word(next, inputs - LANES);  // The last vector overlaps the one before.
            vfloat values[POINTS], points[POINTS];
            UNROLL for (int i = 0; i < POINTS; i++) values[i] = load(from[i] + channel);
            transform_input(values, points);
            UNROLL for (int i = 0; i < POINTS; i++) store(to + i * stride + channel, points[i]);
        }
    }
}

static float sum_directly(const struct winograd_line *args, word line, word place, word output) {
    const word *strides = args->taps.strides;
    float sum = 0;
    for (word tap = 0; tap < args->size; tap++) {
        const float *x = channels_at(args, line, place + tap * args->step);
        const loose_float *weights = (const loose_float *)args->taps.data + tap * strides[1] + output * strides[3];
        for (word k = 0; k < args->inputs && sum == sum; k++) sum += x[k] * weights[k * strides[2]];
    }
    return sum;
}

// The transforms spread a NaN or an infinity over a tile, and can overflow. Such results are summed again directly.
static void repair(const struct winograd_line *args, struct tile_start at, word width, word channel, word count,
                   vfloat *results) {
    for (word j = 0; j < width; j++, at.place += args->step)
        for (word lane = 0; lane < count; lane++)
            if (!__builtin_isfinite(results[j][lane]))
                results[j][lane] = sum_directly(args, at.line, at.place, channel + lane);
}

// Turns the points of one tile into its outputs for `columns` channels from `first` on.
INLINE void gather_tile(int tile, const struct winograd_line *args, struct tile_start at, const float *from,
                        word stride, word first, word columns) {
    const struct epilogue *epilogue = &args->epilogue;
    const word step = args->step, pixel = at.line * args->y_length + at.place, ahead = args->y_length - at.place;
    const word width = ahead > (tile - 1) * step ? tile : divide_up(ahead, step);
    for (word offset = 0; offset < columns; offset += LANES) {
        const word left = min_word(LANES, columns - offset), channel = first + offset;
        vfloat points[POINTS], results[MOST_OUTPUTS];
        UNROLL for (int i = 0; i < POINTS; i++) points[i] = load(from + i * stride + offset);
        transform_output(tile, points, results);
        vfloat total = results[0];
        UNROLL for (int j = 1; j < tile; j++) total += results[j];
        if (__builtin_expect(!are_finite(total, left), 0)) {
            vfloat spilled[MOST_OUTPUTS];
            UNROLL for (int j = 0; j < tile; j++) spilled[j] = results[j];
            repair(args, at, width, channel, left, spilled);
            UNROLL for (int j = 0; j < tile; j++) results[j] = spilled[j];
        }
        const vfloat bias = epilogue->bias ? load_last(epilogue->bias + channel, left) : splat(0);
        UNROLL for (int j = 0; j < tile; j++) results[j] += bias;
        if (epilogue->residual)
            UNROLL for (int j = 0; j < tile; j++)
                if (j < width)
                    results[j] += load_last(epilogue->residual + (pixel + j * step) * epilogue->pitch + channel, left);
        activate(results, tile, &epilogue->activation);
        UNROLL for (int j = 0; j < tile; j++)
            if (j < width) store_last(args->y + (pixel + j * step) * args->y_pitch + channel, results[j], left);
    }
}

// Applies the instructions to what some tiles have written. Neighbouring tiles of a run give neighbouring pixels.
static void finish_tiles(const struct winograd_line *args, const struct tile_start *starts, word count, word first,
                         word columns) {
    const word tile = tile_of(args), step = args->step;
    for (word i = 0, together; i < count; i += together) {
        const struct tile_start at = starts[i];
        const word phase = at.place % step, pixel = at.line * args->y_length + at.place;
        const word ahead = args->y_length - at.place, runs = phase ? 0 : min_word((count - i) / step, ahead / (tile * step));
        together = runs ? runs * step : min_word(min_word(count - i, step - phase), ahead);
        for (word j = 0; j < (runs ? 1 : tile) && j * step < ahead; j++) {
            const word rows = runs ? together * tile : min_word(together, ahead - j * step), top = pixel + j * step;
            finish_block(&args->epilogue, args->y + top * args->y_pitch + first, args->y_pitch, rows, columns, top, first);
        }
    }
}

// An odd number of cache lines between points keeps them out of each other's cache sets.
INLINE word point_stride(word floats) { return round_up(floats, 32) + 16; }

INLINE word starts_floats(word count) { return round_up(count * (word)(sizeof(struct tile_start) / sizeof(float)), 16); }

static void convolve_block(const struct winograd_line *args, struct span tiles, struct span panels, float *scratch) {
    const word count = tiles.end - tiles.begin, depth = depth_of(args), pitch = round_up(depth, LANES);
    const word patch_stride = point_stride(count * pitch), sum_stride = point_stride(count * args->panel);
    const word matrix = packed_floats(depth, args->outputs);
    struct tile_start *starts = (struct tile_start *)scratch;
    float *patches = scratch + starts_floats(count), *sums = patches + POINTS * patch_stride;
    find_tiles(args, tiles, starts);
    for (word i = 0; i < count; i++) scatter_tile(args, starts[i], patches + i * pitch, patch_stride);

    for (word panel = panels.begin; panel < panels.end; panel++) {
        const word first = panel * args->panel, columns = min_word(args->panel, args->outputs - first);
        const float *next_panel = args->weights + (panel + 1 < panels.end ? panel + 1 : panels.begin) * args->panel * depth;
        struct strip strip = {
            .a_pitch = pitch,
            .b = args->weights + first * depth,
            .c_pitch = args->panel,
            .depth = depth,
            .columns = round_up(columns, LANES == 16 ? 8 : LANES),
            .upcoming_bytes = packed_floats(depth, columns) * (word)sizeof(float),
        };
        for (word point = 0; point < POINTS; point++, strip.b += matrix) {
            strip.a = patches + point * patch_stride;
            strip.c = sums + point * sum_stride;
            strip.upcoming = point + 1 < POINTS ? strip.b + matrix : next_panel;
            multiply_strip(&strip, count);
        }
        for (word i = 0; i < count; i++) {
            const float *from = sums + i * args->panel;
            switch (tile_of(args)) {
            case 2: gather_tile(2, args, starts[i], from, sum_stride, first, columns); break;
            case 3: gather_tile(3, args, starts[i], from, sum_stride, first, columns); break;
            case 4: gather_tile(4, args, starts[i], from, sum_stride, first, columns); break;
            case 5: gather_tile(5, args, starts[i], from, sum_stride, first, columns); break;
            default: gather_tile(6, args, starts[i], from, sum_stride, first, columns);
            }
        }
    }
    const word first = panels.begin * args->panel;
    if (args->epilogue.count)
        finish_tiles(args, starts, count, first, min_word(panels.end * args->panel, args->outputs) - first);
}

static struct schedule schedule_winograd_line(struct winograd_line *args, const struct sharing *sharing) {
    const word tiles = args->lines * tiles_in_line(args), depth = depth_of(args), threads = sharing->threads;
    const word pitch = round_up(depth, LANES), point_bytes = POINTS * (word)sizeof(float);
    // Weights that stay in the cache beside a block cost nothing to read again. Others are worth a larger block.
    const bool weights_stay = point_bytes * packed_floats(depth, args->outputs) <= winograd_room() / 2;
    const word large_block = max_word(SMALL_BLOCK, winograd_room() / (point_bytes * (pitch + args->panel)));
    const word block = weights_stay ? SMALL_BLOCK : large_block;
    const int64_t work = (int64_t)tiles * POINTS * depth * divide_up(args->outputs, LANES);
    // Threads that share tiles each transform them, so they share panels only when each would get too few tiles.
    const word tile_parts = max_word(1, min_word(threads, tiles / SMALL_BLOCK));
    const word across = args->column_parts = min_word(divide_up(args->outputs, args->panel), threads / tile_parts);
    word down = min_word(tiles, threads / across);
    if (across == 1) down *= pieces_for(sharing, work, tiles / down / block);
    args->block = min_word(block, divide_up(tiles, down));
    const word floats = POINTS * (point_stride(args->block * pitch) + point_stride(args->block * args->panel));
    return (struct schedule){
        .tasks = down * across,
        .rounds = rounds_for(sharing, work, tiles / down / args->block),
        .scratch = (starts_floats(args->block) + floats) * (word)sizeof(float),
    };
}

KERNEL(winograd_line, struct winograd_line, schedule_winograd_line) {
    const float_mode mode = flush_subnormals(true);
    const word across = args->column_parts;
    const struct span mine = part_of(args->lines * tiles_in_line(args), task->index / across, task->count / across);
    const struct span panels = part_of(divide_up(args->outputs, args->panel), task->index % across, across);
    const word blocks = divide_up(mine.end - mine.begin, args->block);
    for (word i = 0; i < blocks; i++) {
        const struct span block = part_of(mine.end - mine.begin, i, blocks);
        convolve_block(args, (struct span){mine.begin + block.begin, mine.begin + block.end}, panels, task->scratch);
    }
    restore_mode(mode);
}
