// Layers that slide a window over an image, and compute any run of output rows on request.
#pragma once

#include "pointwise.h"

// The most layers in a chain. Scratch memory starts with a word for each.
enum { MOST_LAYERS = 16 };

// One request. The rows do not wrap around the output's ring.
struct band {
    struct image x, y;  // Of one image of the batch.
    word image;
    struct span rows;
    word part, parts;  // Which share of the channels.
    word first_pixel,
        row_pixels;  // In what the epilogue sees: where this image starts, and how far apart its rows are.
    void *scratch;
};

INLINE float *row_of(const struct image *image, word row) {
    return image->data + (image->ring ? row % image->ring : row) * image->row_stride;
}

INLINE word pixel_of(const struct band *band, word row) { return band->first_pixel + row * band->row_pixels; }

// The input positions, padding included, that a run of outputs reads.
INLINE struct span reach(const struct window *window, struct span outputs) {
    return (struct span){
        outputs.begin * window->stride - window->before,
        (outputs.end - 1) * window->stride - window->before + (window->size - 1) * window->dilation + 1};
}

// The taps of one output that fall on positions from 0 up to `size`.
INLINE struct span taps_inside(const struct window *window, word output, word size) {
    word start = output * window->stride - window->before;
    struct span taps = {0, window->size};
    if (start < 0) taps.begin = min_word(window->size, divide_up(-start, window->dilation));
    if (start + (window->size - 1) * window->dilation >= size)
        taps.end = start < size ? divide_up(size - start, window->dilation) : 0;
    taps.end = max_word(taps.begin, taps.end);
    return taps;
}

// The band's share of the channels. It starts on a vector.
INLINE struct span channels_of(const struct band *band) {
    struct span vectors = part_of(divide_up(band->y.channels, LANES), band->part, band->parts);
    return (struct span){vectors.begin * LANES, min_word(vectors.end * LANES, band->y.channels)};
}

// The input that a band's windows cover, from the first one's corner. Where that is not in memory as a plain rectangle,
// or with `must_copy`, it is copied to `copy` with its padding.
struct image windows_of(const struct layer *layer, const struct band *band, bool must_copy, float *copy);

// The floats of that copy, for a band of `rows`.
INLINE word copy_floats(const struct layer *layer, const struct image *x, const struct image *y, word rows) {
    const struct span down = reach(&layer->down, (struct span){0, rows});
    const struct span across = reach(&layer->across, (struct span){0, y->width});
    return round_up((down.end - down.begin) * (across.end - across.begin) * x->channels, 16);
}

// Whether a layer is a product of its input's pixels, as they lie in memory.
INLINE bool is_pointwise(const struct layer *layer, const struct image *x, const struct image *y) {
    const struct window *down = &layer->down, *across = &layer->across;
    return down->size == 1 && across->size == 1 && down->stride == 1 && across->stride == 1 && !down->before &&
           !across->before && x->height == y->height && x->width == y->width && layer->groups == 1 &&
           x->channel_stride == 1;
}

// The bytes of scratch memory that each kind needs for a band of `rows`.
word dense_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows);
word narrow_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows);
word pool_scratch(const struct layer *layer);

// The stage of the step that follows.
INLINE struct stage *next_stage(const struct stage *stage) {
    const struct step *step = (const struct step *)stage - 1;
    return (struct stage *)((word *)stage + step->length);
}

struct schedule schedule_layers(struct stage *stage, const struct sharing *sharing);

void narrow_band(const struct layer *layer, const struct band *band);
void dense_band(const struct layer *layer, const struct band *band);
void spread_band(const struct layer *layer, const struct band *band);
void depthwise_band(const struct layer *layer, const struct band *band);
void scaling_band(const struct layer *layer, const struct band *band);
void pool_band(const struct layer *layer, const struct band *band);
