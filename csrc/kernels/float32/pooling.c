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

INLINE void pool_row(bool is_max, const struct layer *layer, const struct band *band, word top, struct span channels) {
    const struct window *down = &layer->down, *across = &layer->across;
    const struct span lines = taps_inside(down, top, band->x.height);
    const word count = lines.end - lines.begin, step = across->dilation * band->x.pitch;
    const float **rows = band->scratch;
    for (word i = 0; i < count; i++)
        rows[i] = row_of(&band->x, top * down->stride - down->before + (lines.begin + i) * down->dilation);
    float *y = row_of(&band->y, top);
    for (word column = 0; column < band->y.width; column++, y += band->y.pitch) {
        struct span taps = taps_inside(across, column, band->x.width);
        word start = (column * across->stride - across->before) * band->x.pitch;
        float divisor = is_max ? 1
                               : (float)(counted_taps(down, top, band->x.height, layer->counted[0]) *
                                         counted_taps(across, column, band->x.width, layer->counted[1]));
        for (word channel = channels.begin; channel < channels.end; channel += LANES) {
            word left = channels.end - channel;
            vfloat result = splat(is_max ? -INFINITE : 0);
            for (word i = 0; i < count; i++) {
                for (word j = taps.begin; j < taps.end; j++) {
                    vfloat value = load_upto(rows[i] + (start + j * step + channel), left);
                    result = is_max ? maximum(result, value) : result + value;
                }
            }
            if (!is_max) result /= divisor;
            activate(&result, 1, &layer->epilogue.activation);
            store_upto(y + channel, result, left);
        }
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
