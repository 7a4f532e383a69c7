// Maximum and average pooling.
#include "../math.h"
#include "layer.h"

// How many of an output's taps fall on the input widened by `counted`.
static word counted_taps(const struct window *window, word output, word size, const word counted[2]) {
    struct window widened = *window;
    widened.before -= counted[0];
    struct span taps = taps_inside(&widened, output, size + counted[0] + counted[1]);
    return taps.end - taps.begin;
}

enum { TOGETHER = 4 };

// The rows of a window that lie inside the image.
struct window_rows {
    const float **starts;
    word count, counted;
};

// `pixels` neighbours from `column` on, whose windows must be cut alike. One alone would wait for each tap.
INLINE void pool_pixels(bool is_max, int pixels, const struct layer *layer, const struct band *band,
                        struct window_rows rows, word column, struct span channels, float *y) {
    const struct window *across = &layer->across;
    const struct span taps = taps_inside(across, column, band->x.width);
    const word step = across->dilation * band->x.pitch, next = across->stride * band->x.pitch;
    const word start = column * next - across->before * band->x.pitch;
    const word divisor = is_max ? 1 : rows.counted * counted_taps(across, column, band->x.width, layer->counted[1]);
    for (word channel = channels.begin, left; (left = channels.end - channel) > 0; channel += LANES) {
        vfloat results[TOGETHER];
        UNROLL for (int k = 0; k < pixels; k++) results[k] = splat(is_max ? -INFINITE : 0);
        for (word i = 0; i < rows.count; i++)
            for (word j = taps.begin; j < taps.end; j++)
                UNROLL for (int k = 0; k < pixels; k++) {
                    const vfloat value = load_upto(rows.starts[i] + (start + k * next + j * step + channel), left);
                    results[k] = is_max ? maximum(results[k], value) : results[k] + value;
                }
        if (!is_max) UNROLL for (int k = 0; k < pixels; k++) results[k] /= (float)divisor;
        activate(results, pixels, &layer->epilogue.activation);
        UNROLL for (int k = 0; k < pixels; k++) store_upto(y + k * band->y.pitch + channel, results[k], left);
    }
}

INLINE void pool_row(bool is_max, const struct layer *layer, const struct band *band, word top, struct span channels) {
    const struct window *down = &layer->down;
    const struct span lines = taps_inside(down, top, band->x.height);
    const struct window_rows rows = {
        band->scratch, lines.end - lines.begin, counted_taps(down, top, band->x.height, layer->counted[0])};
    for (word i = 0; i < rows.count; i++)
        rows.starts[i] = row_of(&band->x, top * down->stride - down->before + (lines.begin + i) * down->dilation);
    float *y = row_of(&band->y, top);
    for (word column = 0, pixels; column < band->y.width; column += pixels, y += pixels * band->y.pitch) {
        const struct span read = reach(&layer->across, (struct span){column, column + TOGETHER});
        pixels = column + TOGETHER <= band->y.width && read.begin >= 0 && read.end <= band->x.width ? TOGETHER : 1;
        if (pixels == TOGETHER) pool_pixels(is_max, TOGETHER, layer, band, rows, column, channels, y);
        else pool_pixels(is_max, 1, layer, band, rows, column, channels, y);
    }
}

word pool_scratch(const struct layer *layer) { return layer->down.size * (word)sizeof(float *); }

void pool_band(const struct layer *layer, const struct band *band) {
    const struct span channels = channels_of(band);
    if (channels.begin >= channels.end) return;
    for (word top = band->rows.begin; top < band->rows.end; top++) {
        if (layer->kind == MAX_POOL) pool_row(true, layer, band, top, channels);
        else pool_row(false, layer, band, top, channels);
        finish_block(&layer->epilogue, row_of(&band->y, top) + channels.begin, band->y.pitch, band->y.width,
                     channels.end - channels.begin, pixel_of(band, top), channels.begin);
    }
}
