// 3x3 convolution of stride 1 by Winograd's minimal filtering. An output tile of side 2 or 4 comes from an input patch
// of side 4 or 6 with one multiplication for each point of the patch, where the direct way takes nine for each output.
// Points are numbered column by column.
#pragma once

#include "product.h"
#if defined(__aarch64__)
#include "../arm/jobs.h"
#endif

enum { MOST_SIDE = 6 };

// The interpolation points are 0, 1, -1, then 2 and -2 for the larger tile, and infinity.
INLINE void transform_input(int tile, const vfloat *d, int step, vfloat *out) {
    if (tile == 2) {
        out[0] = d[0] - d[2 * step];
        out[1] = d[step] + d[2 * step];
        out[2] = d[2 * step] - d[step];
        out[3] = d[3 * step] - d[step];
        return;
    }
    vfloat even4 = multiply_add(d[2 * step], splat(-4), d[4 * step]),
           odd4 = multiply_add(d[step], splat(-4), d[3 * step]);
    vfloat even = d[4 * step] - d[2 * step], odd = d[3 * step] - d[step];
    out[0] = multiply_add(d[0] - d[2 * step], splat(4), even);
    out[1] = even4 + odd4;
    out[2] = even4 - odd4;
    out[3] = multiply_add(odd, splat(2), even);
    out[4] = multiply_add(odd, splat(-2), even);
    out[5] = multiply_add(odd, splat(-4), d[5 * step] - d[3 * step]);
}

INLINE void transform_output(int tile, const vfloat *m, int step, vfloat *out) {
    vfloat sum = m[step] + m[2 * step], difference = m[step] - m[2 * step];
    if (tile == 2) {
        out[0] = m[0] + sum;
        out[1] = difference + m[3 * step];
        return;
    }
    vfloat far_sum = m[3 * step] + m[4 * step], far_difference = m[3 * step] - m[4 * step];
    out[0] = m[0] + sum + far_sum;
    out[1] = multiply_add(far_difference, splat(2), difference);
    out[2] = multiply_add(far_sum, splat(4), sum);
    out[3] = multiply_add(far_difference, splat(8), difference) + m[5 * step];
}

struct place {
    word image, row, column;
};

INLINE struct place place_of(const struct winograd *args, word index) {
    word across = divide_up(args->y_width, args->tile), down = divide_up(args->y_height, args->tile);
    return (struct place){index / across / down, index / across % down * args->tile, index % across * args->tile};
}

// The channels of an input pixel, whose row and column count the padding.
INLINE const float *pixel_at(const struct winograd *args, word image, word row, word column) {
    row -= args->top, column -= args->left;
    bool inside = row >= 0 && row < args->height && column >= 0 && column < args->width;
    return inside ? args->x + ((image * args->height + row) * args->width + column) * args->x_pitch : args->zeros;
}

INLINE const loose_float *tap_at(const struct kernel_taps *taps, word tap, word input, word output) {
    const word *strides = taps->strides;
    const word offset = tap / 3 * strides[0] + tap % 3 * strides[1] + input * strides[2] + output * strides[3];
    return (const loose_float *)taps->data + offset;
}

// The transforms spread a NaN or an infinity over a tile, and can overflow. This sums such results again directly:
// `count` channels from `channel` on, of `width` pixels from `at` on.
void repair_line(const struct winograd *args, struct place at, word width, word channel, word count, vfloat *line);

// An odd number of cache lines between points keeps them out of each other's cache sets.
INLINE word point_stride(word floats) { return round_up(floats, 32) + 16; }

// Transforms every channel of one patch. Its points go `stride` floats apart, and its vectors `spread` vectors apart.
INLINE void scatter_patch(int tile, const struct winograd *args, struct place at, float *to, word stride, word spread) {
    const int side = tile + 2;
    const word channels = args->inputs;
    const float *pixels[MOST_SIDE * MOST_SIDE];
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++) pixels[i * side + j] = pixel_at(args, at.image, at.row + i, at.column + j);
#if defined(__aarch64__)
    const word size = sizeof(float);
    if (tile == 4 && spread == 1 && core_in_order)
        return winograd_patches[0](&(struct patch_job){pixels, (channels - LANES) * size, to, stride * size});
#endif
    for (word next = 0; next < channels; next += LANES) {
        word channel = min_word(next, channels - LANES);  // The last vector overlaps the one before.
        vfloat patch[MOST_SIDE * MOST_SIDE], line[MOST_SIDE];
        UNROLL for (int i = 0; i < side; i++) {
            UNROLL for (int j = 0; j < side; j++) line[j] = load(pixels[i * side + j] + channel);
            transform_input(tile, line, 1, patch + i * side);
        }
        float *point = to + channel * spread;
        UNROLL for (int j = 0; j < side; j++) {
            transform_input(tile, patch + j, side, line);
            UNROLL for (int i = 0; i < side; i++, point += stride) store(point, line[i]);
        }
    }
}

// Turns the points of one tile into its outputs for `columns` channels from `first` on.
INLINE void gather_tile(int tile, const struct winograd *args, struct place at, const float *from, word stride,
                        word first, word columns) {
    const int side = tile + 2;
    const struct epilogue *epilogue = &args->epilogue;
    const word rows = min_word(tile, args->y_height - at.row), width = min_word(tile, args->y_width - at.column);
    const word corner = (at.image * args->y_height + at.row) * args->y_width + at.column, pitch = args->y_pitch;
    for (word offset = 0; offset < columns; offset += LANES) {
        const word left = min_word(LANES, columns - offset), channel = first + offset;
        vfloat half[MOST_SIDE * MOST_SIDE], line[MOST_SIDE];
        const float *point = from + offset;
        UNROLL for (int j = 0; j < side; j++) {
            UNROLL for (int i = 0; i < side; i++, point += stride) line[i] = load(point);
            transform_output(tile, line, 1, half + j * tile);
        }
        vfloat bias = epilogue->bias ? load_last(epilogue->bias + channel, left) : splat(0);
        UNROLL for (int i = 0; i < tile; i++) {
            if (i >= rows) break;
            word pixel = corner + i * args->y_width;
            transform_output(tile, half + i, tile, line);
            vfloat total = line[0];
            UNROLL for (int j = 1; j < tile; j++) total += line[j];
            if (__builtin_expect(!are_finite(total, left), 0)) {
                vfloat spilled[MOST_SIDE];
                UNROLL for (int j = 0; j < tile; j++) spilled[j] = line[j];
                repair_line(args, (struct place){at.image, at.row + i, at.column}, width, channel, left, spilled);
                UNROLL for (int j = 0; j < tile; j++) line[j] = spilled[j];
            }
            UNROLL for (int j = 0; j < tile; j++) line[j] += bias;
            if (epilogue->residual)
                UNROLL for (int j = 0; j < tile; j++)
                    if (j < width)
                        line[j] += load_last(epilogue->residual + (pixel + j) * epilogue->pitch + channel, left);
            activate(line, tile, &epilogue->activation);
            UNROLL for (int j = 0; j < tile; j++)
                if (j < width) store_last(args->y + (pixel + j) * pitch + channel, line[j], left);
        }
    }
    for (word i = 0, pixel = corner; i < rows; i++, pixel += args->y_width)
        finish_block(epilogue, args->y + pixel * pitch + first, pitch, width, columns, pixel, first);
}

INLINE word count_tiles(const struct winograd *args) {
    return args->batch * divide_up(args->y_height, args->tile) * divide_up(args->y_width, args->tile);
}

// Shares out tiles in blocks of at most `block`, of which a thread should have `least`. It leaves the scratch open.
struct schedule share_tiles(struct winograd *args, const struct sharing *sharing, word block, word least);

// This task's tiles, of the whole batch, and its panels of output channels.
INLINE void winograd_share(const struct winograd *args, const struct task *task, struct span *tiles,
                           struct span *panels) {
    word across = args->column_parts, down = task->count / across;
    *tiles = part_of(count_tiles(args), task->index / across, down);
    *panels = part_of(divide_up(args->outputs, args->panel), task->index % across, across);
}
