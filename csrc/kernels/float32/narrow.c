// Convolution with so few outputs that they would leave most of a vector empty, as in the last layer of a network that
// makes a mask or a picture. The lanes run along a row of the window instead, and are added up at the end.
// Weights are [row of the window][vector][output][lane].
#include "layer.h"

enum { PIXELS = 3 };

// `outputs` and `pixels` are constants. `x` is the corner of the first pixel's window.
INLINE void convolve_pixels(int outputs, int pixels, const struct layer *layer, const struct image *image,
                            const float *x, float *y, word y_pitch) {
    const word run = layer->across.size * image->channels, step = layer->across.stride * image->channels;
    const float *weights = layer->weights;
    vfloat sums[PIXELS * MOST_NARROW_OUTPUTS], results[PIXELS];
    UNROLL for (int i = 0; i < pixels * outputs; i++) sums[i] = splat(0);
    for (word line = 0; line < layer->down.size; line++, x += layer->down.dilation * image->row_stride) {
        for (word k = 0; k < run; k += LANES, weights += outputs * LANES) {
            UNROLL for (int i = 0; i < pixels; i++) {
                vfloat value = load_last(x + i * step + k, min_word(run - k, LANES));
                UNROLL for (int j = 0; j < outputs; j++)
                    sums[i * outputs + j] = multiply_add(value, load(weights + j * LANES), sums[i * outputs + j]);
            }
        }
    }
    const vfloat bias = layer->epilogue.bias ? load_part(layer->epilogue.bias, outputs) : splat(0);
    UNROLL for (int i = 0; i < pixels; i++) {
        vfloat totals = splat(0);
        UNROLL for (int j = 0; j < outputs; j++)
            totals = choose(lane_numbers() == j, splat(sum_lanes(sums[i * outputs + j])), totals);
        results[i] = totals + bias;
    }
    activate(results, pixels, &layer->epilogue.activation);
    UNROLL for (int i = 0; i < pixels; i++) UNROLL for (int j = 0; j < outputs; j++) y[i * y_pitch + j] = results[i][j];
}

INLINE void convolve_row(int outputs, const struct layer *layer, const struct image *image, const float *x, float *y,
                         const struct image *result) {
    const word step = layer->across.stride * image->channels, pitch = result->pitch;
    word i = 0;
    for (; i + PIXELS <= result->width; i += PIXELS)
        convolve_pixels(outputs, PIXELS, layer, image, x + i * step, y + i * pitch, pitch);
    for (; i < result->width; i++) convolve_pixels(outputs, 1, layer, image, x + i * step, y + i * pitch, pitch);
}

word narrow_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows) {
    return copy_floats(layer, x, y, rows) * (word)sizeof(float);
}

void narrow_band(const struct layer *layer, const struct band *band) {
    const struct image *y = &band->y;
    const struct image x = windows_of(layer, band, band->x.pitch != band->x.channels, band->scratch);
    for (word row = band->rows.begin; row < band->rows.end; row++) {
        const float *from = x.data + (row - band->rows.begin) * layer->down.stride * x.row_stride;
        float *to = row_of(y, row);
        if (y->channels == 1) convolve_row(1, layer, &x, from, to, y);
        else if (y->channels == 2) convolve_row(2, layer, &x, from, to, y);
        else if (y->channels == 3) convolve_row(3, layer, &x, from, to, y);
        else convolve_row(MOST_NARROW_OUTPUTS, layer, &x, from, to, y);
        finish_block(&layer->epilogue, to, y->pitch, y->width, y->channels, pixel_of(band, row), 0);
    }
}
