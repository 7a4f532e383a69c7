// A transposed convolution with so few outputs that they would leave most of a vector empty. Vectors run along a row
// of the input instead. Each input row adds its windows to a ring of output rows, which hold a line for each channel
// and each place within a stride, so that neighbouring inputs add to neighbouring floats.
#include "../vector.h"

// A tile is VECTORS of pixels by up to COLUMNS of the weights.
enum { VECTORS = REGISTERS / 8, COLUMNS = 6, BLOCK = VECTORS * LANES };

// How a task's scratch memory is laid out.
struct workspace {
    float *block;  // [inputs, BLOCK]
    float *ring;   // [down.taps, across.stride, outputs, line]
    word *places;  // For each column of the weights, where in the ring the first pixel's product goes.
    word line, ring_row;
};

INLINE word line_floats(const struct overlap_add *args) {
    return round_up(args->across.size + divide_up(args->across.taps, args->across.stride) - 1, LANES);
}

INLINE word weight_columns(const struct overlap_add *args) {
    return args->down.taps * args->across.taps * args->outputs;
}

static void take_planes(const struct overlap_add *args, const float *x, word pixels, float *block) {
    for (word input = 0; input < args->inputs; input++)
        for (word i = 0; i < pixels; i += LANES)
            store(block + input * BLOCK + i, load_upto(x + input * args->channel_step + i, pixels - i));
}

// The block has room for a whole vector of channels past the last.
static void take_pixels(const struct overlap_add *args, const float *x, word pixels, float *block) {
    for (word i = 0; i < pixels; i += LANES)
        for (word input = 0; input < args->inputs; input += LANES) {
            const word left = min_word(args->inputs - input, LANES);
            vfloat square[LANES];
            UNROLL for (int k = 0; k < LANES; k++)
                square[k] = load_last(x + min_word(i + k, pixels - 1) * args->inputs + input, left);
            transpose_square(square);
            UNROLL for (int k = 0; k < LANES; k++) store(block + (input + k) * BLOCK + i, square[k]);
        }
}

// `block` and `ring` are at the tile's first pixel, from which `left` remain.
INLINE void add_tile(const struct overlap_add *args, const float *block, const float *weights, float *ring,
                     const word *places, word left, int columns, int vectors) {
    const word pitch = weight_columns(args);
    vfloat sums[COLUMNS][VECTORS];
    UNROLL for (int c = 0; c < columns; c++) UNROLL for (int v = 0; v < vectors; v++) sums[c][v] = splat(0);
    for (word input = 0; input < args->inputs; input++, block += BLOCK, weights += pitch) {
        vfloat x[VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) x[v] = in_register(load(block + v * LANES));
        UNROLL for (int c = 0; c < columns; c++)
            UNROLL for (int v = 0; v < vectors; v++) sums[c][v] = multiply_add(x[v], splat(weights[c]), sums[c][v]);
    }
    UNROLL for (int c = 0; c < columns; c++)
        UNROLL for (int v = 0; v < vectors; v++) {
            float *to = ring + places[c] + v * LANES;
            const word count = vectors == 1 ? left : LANES;
            store_upto(to, load_upto(to, count) + sums[c][v], count);
        }
}

static __attribute__((noinline)) void add_block(const struct overlap_add *args, const struct workspace *space,
                                                word first, word pixels, struct span columns) {
    for (word column = columns.begin; column < columns.end; column += COLUMNS) {
        const float *weights = args->weights + column;
        const word *places = space->places + column;
        float *ring = space->ring + first;
        UNROLL for (int count = 1; count <= COLUMNS; count++) {
            if (count != min_word(columns.end - column, COLUMNS)) continue;
            if (pixels == BLOCK) add_tile(args, space->block, weights, ring, places, BLOCK, count, VECTORS);
            else
                for (word i = 0; i < pixels; i += LANES)
                    add_tile(args, space->block + i, weights, ring + i, places, pixels - i, count, 1);
        }
    }
}

// Adds some rows of an input row's windows. `top` is the row of the ring that the first of those reaches.
static void add_windows(const struct overlap_add *args, const struct workspace *space, const float *x, struct span taps,
                        word top) {
    const word run = args->across.taps * args->outputs, stride = args->across.stride;
    word *place = space->places + taps.begin * run;
    for (word row = top; row < top + taps.end - taps.begin; row++) {
        const word start = row % args->down.taps * space->ring_row;
        for (word tap = 0, phase = 0, shift = 0; tap < args->across.taps; tap++) {
            for (word output = 0; output < args->outputs; output++)
                *place++ = start + (phase * args->outputs + output) * space->line + shift;
            if (++phase == stride) phase = 0, shift++;
        }
    }
    for (word first = 0; first < args->across.size; first += BLOCK) {
        const word pixels = min_word(args->across.size - first, BLOCK);
        if (args->channel_step == 1) take_pixels(args, x + first * args->inputs, pixels, space->block);
        else take_planes(args, x + first, pixels, space->block);
        add_block(args, space, first, pixels, (struct span){taps.begin * run, taps.end * run});
    }
}

// Weaves the lines of a finished row into pixels, and clears them.
static void finish_row(const struct overlap_add *args, const struct workspace *space, float *lines, float *y) {
    const word stride = args->across.stride, before = args->across.before, step = stride * args->outputs;
    for (word pixel = 0; pixel < min_word(stride, args->across.new_size); pixel++) {
        const word phase = ((pixel + before) % stride + stride) % stride, first = (pixel + before - phase) / stride;
        const word count = divide_up(args->across.new_size - pixel, stride);
        // Negative padding adds pixels that no window reaches.
        const word begin = min_word(max_word(-first, 0), count), end = min_word(space->line - first, count);
        for (word output = 0; output < args->outputs; output++) {
            const float *line = lines + (phase * args->outputs + output) * space->line;
            const float bias = args->bias ? args->bias[output] : 0;
            float *to = y + pixel * args->outputs + output;
            word i = 0;
            for (; i < begin; i++) to[i * step] = bias;
            for (; i + 4 <= end; i += 4)
                UNROLL for (int k = 0; k < 4; k++) to[(i + k) * step] = line[first + i + k] + bias;
            for (; i < count; i++) to[i * step] = i < end ? line[first + i] + bias : bias;
        }
    }
    memset(lines, 0, (size_t)space->ring_row * sizeof(float));
}

// `rows` are counted with the padding. Only the taps that reach them are computed, so tasks repeat no product.
static void make_rows(const struct overlap_add *args, const struct workspace *space, const float *x, struct span rows,
                      float *y) {
    const struct pool_axis down = args->down;
    word next = rows.begin < down.taps ? 0 : (rows.begin - down.taps) / down.stride + 1;
    for (word row = rows.begin; row < rows.end; row++, y += args->across.new_size * args->outputs) {
        for (; next < down.size && next * down.stride <= row; next++) {
            const word top = next * down.stride;
            const struct span taps = {max_word(rows.begin - top, 0), min_word(rows.end - top, down.taps)};
            add_windows(args, space, x + next * args->row_step, taps, top + taps.begin - rows.begin);
        }
        finish_row(args, space, space->ring + (row - rows.begin) % down.taps * space->ring_row, y);
    }
}

static struct schedule schedule_overlap_add(struct overlap_add *args, const struct sharing *sharing) {
    const word columns = weight_columns(args), lines = args->down.taps * args->across.stride * args->outputs;
    const int64_t row_work = (int64_t)divide_up(args->across.size, LANES) * args->inputs * columns / args->down.stride;
    struct schedule schedule = in_rounds(sharing, args->pictures * args->down.new_size, row_work + args->across.new_size);
    const word floats = round_up(args->inputs, LANES) * BLOCK + lines * line_floats(args);
    schedule.scratch = floats * (word)sizeof(float) + columns * (word)sizeof(word);
    return schedule;
}

KERNEL(overlap_add, struct overlap_add, schedule_overlap_add) {
    const word height = args->down.new_size, line = line_floats(args);
    const word ring_row = args->across.stride * args->outputs * line;
    float *ring = (float *)task->scratch + round_up(args->inputs, LANES) * BLOCK;
    const struct workspace space = {task->scratch, ring, (word *)(ring + args->down.taps * ring_row), line, ring_row};
    memset(ring, 0, (size_t)(args->down.taps * ring_row) * sizeof(float));
    const struct span part = share(task, args->pictures * height);
    for (word row = part.begin, count; row < part.end; row += count) {
        const word top = row % height + args->down.before;
        count = min_word(part.end - row, height - row % height);
        make_rows(args, &space, args->source + row / height * args->picture_step, (struct span){top, top + count},
                  args->target + row * args->across.new_size * args->outputs);
    }
}
