// A layer that multiplies each channel by its own factor.
#include "layer.h"

enum { PIXELS = 4 };

INLINE void scale_pixels(int pixels, const struct layer *layer, const struct band *band, const float *x, float *y,
                         struct span channels) {
    const float *factors = layer->weights + band->image * layer->image_step, *bias = layer->epilogue.bias;
    const struct activation activation = layer->epilogue.activation;
    const word x_pitch = band->x.pitch, y_pitch = band->y.pitch;
    for (word channel = channels.begin, left; (left = channels.end - channel) > 0; channel += LANES) {
        // Adding -0 changes nothing, where adding 0 would lose the sign of a zero.
        const vfloat factor = load_upto(factors + channel, left), shift = bias ? load_upto(bias + channel, left) : -splat(0);
        vfloat values[PIXELS];
        UNROLL for (int i = 0; i < pixels; i++)
            values[i] = multiply_add(load_upto(x + i * x_pitch + channel, left), factor, shift);
        activate(values, pixels, &activation);
        UNROLL for (int i = 0; i < pixels; i++) store_upto(y + i * y_pitch + channel, values[i], left);
    }
}

void scaling_band(const struct layer *layer, const struct band *band) {
    const struct span channels = channels_of(band);
    if (channels.begin >= channels.end) return;
    const word width = band->y.width, x_pitch = band->x.pitch, y_pitch = band->y.pitch;
    for (word top = band->rows.begin; top < band->rows.end; top++) {
        const float *x = row_of(&band->x, top);
        float *y = row_of(&band->y, top);
        word i = 0;
        for (; i + PIXELS <= width; i += PIXELS)
            scale_pixels(PIXELS, layer, band, x + i * x_pitch, y + i * y_pitch, channels);
        for (; i < width; i++) scale_pixels(1, layer, band, x + i * x_pitch, y + i * y_pitch, channels);
        finish_block(&layer->epilogue, y + channels.begin, y_pitch, width, channels.end - channels.begin,
                     pixel_of(band, top), channels.begin);
    }
}
