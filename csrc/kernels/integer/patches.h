// Lays out what each output pixel of a convolution reads as one row of `input`s. Writes may run a vector past a row.
#pragma once

#include "layer.h"

typedef uint8_t chunk __attribute__((vector_size(16)));
typedef input input_chunk __attribute__((vector_size(16 * sizeof(input))));

struct reader {
    const uint8_t *end;  // Of the tensor. Short runs read a whole chunk unless that would pass it.
    uint8_t flip;
    input zero;
};

INLINE void take_chunk(input *to, const uint8_t *from, uint8_t flip) {
    chunk bytes;
    memcpy(&bytes, from, sizeof bytes);
#if DEPTH == 2 && defined(__AVX2__)
    __m256i inputs = _mm256_cvtepu8_epi16((__m128i)(bytes ^ flip));
#else
    input_chunk inputs = __builtin_convertvector(bytes ^ flip, input_chunk);
#endif
    memcpy(to, &inputs, sizeof inputs);
}

INLINE input *take(struct reader reader, input *to, const uint8_t *from, word count) {
    word i = 0;
    if (DEPTH == 4)
        for (; i + BYTE_LANES <= count; i += BYTE_LANES)
            store_bytes((uint8_t *)(to + i), load_bytes(from + i) ^ reader.flip, BYTE_LANES);
    for (word whole = min_word(count, reader.end - from - 15); i < whole; i += 16)
        take_chunk(to + i, from + i, reader.flip);
    for (; i < count; i++) to[i] = (input)(uint8_t)(from[i] ^ reader.flip);
    return to + count;
}

INLINE input *take_zeros(struct reader reader, input *to, word count) {
    input_chunk zeros = (input_chunk){0} + reader.zero;
    for (word i = 0; i < count; i += 16) memcpy(to + i, &zeros, sizeof zeros);
    return to + count;
}

static void take_any_patch(const struct integer_layer *layer, struct reader reader, input *to, const uint8_t *image,
                           word top, word left) {
    const struct integer_axis down = layer->down, across = layer->across;
    word depth = layer->depth, pitch = layer->groups * depth;
    for (word i = 0, y = top; i < down.taps; i++, y += down.dilation)
        for (word j = 0, x = left; j < across.taps; j++, x += across.dilation) {
            bool is_inside = y >= 0 && y < down.size && x >= 0 && x < across.size;
            to = is_inside ? take(reader, to, image + (y * across.size + x) * pitch, depth)
                           : take_zeros(reader, to, depth);
        }
}

// Patches that lie wholly inside the image, and whose taps are adjacent within each row.
struct runs {
    word pixels, pixel_stride, lines, line_stride, length;
};

INLINE void take_runs(struct reader reader, input *to, word pitch, const uint8_t *from, struct runs runs) {
    word reach = (runs.pixels - 1) * runs.pixel_stride + (runs.lines - 1) * runs.line_stride + 16;
    if (runs.length <= 16 && reach <= reader.end - from) {  // A picture's few channels.
        for (word pixel = 0; pixel < runs.pixels; pixel++, to += pitch, from += runs.pixel_stride)
            for (word line = 0; line < runs.lines; line++)
                take_chunk(to + line * runs.length, from + line * runs.line_stride, reader.flip);
        return;
    }
    for (word pixel = 0; pixel < runs.pixels; pixel++, to += pitch, from += runs.pixel_stride)
        for (word line = 0; line < runs.lines; line++)
            take(reader, to + line * runs.length, from + line * runs.line_stride, runs.length);
}

INLINE bool is_pointwise(struct integer_axis axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.size == axis.new_size && !axis.before;
}

// The patches of `count` pixels from `first` on, `pitch` inputs apart.
static void take_patches(const struct integer_layer *layer, word group, word first, word count, input *to, word pitch) {
    const struct integer_axis down = layer->down, across = layer->across;
    word depth = layer->depth, channels = layer->groups * depth, line = across.size * channels;
    struct reader reader = {layer->x + layer->batch * down.size * line, input_flip(layer->x_flip), zero_input(layer)};
    if (is_pointwise(down) && is_pointwise(across) && pitch == channels && layer->groups == 1)
        return (void)take(reader, to, layer->x + first * pitch, count * pitch);

    bool has_runs = across.taps == 1 || (across.dilation == 1 && layer->groups == 1);
    for (word pixel = first, end = first + count; pixel < end;) {
        word column = pixel % across.new_size, row = pixel / across.new_size;
        word top = row % down.new_size * down.stride - down.before, left = column * across.stride - across.before;
        const uint8_t *image = layer->x + row / down.new_size * down.size * line + group * depth;
        word pixels = 1;
        bool rows_fit = top >= 0 && top + (down.taps - 1) * down.dilation < down.size;
        if (has_runs && rows_fit && left >= 0 && left + across.taps <= across.size) {
            pixels = min_word((across.size - across.taps - left) / across.stride + 1, end - pixel);
            struct runs runs = {pixels, across.stride * channels, down.taps, down.dilation * line, across.taps * depth};
            const uint8_t *corner = image + top * line + left * channels;
            if (down.taps == 3) {
                runs.lines = 3;  // As a constant, so that this copy of the loop is unrolled.
                take_runs(reader, to, pitch, corner, runs);
            } else {
                take_runs(reader, to, pitch, corner, runs);
            }
        } else {
            take_any_patch(layer, reader, to, image, top, left);
        }
        pixel += pixels;
        to += pixels * pitch;
    }
}
