// The usual integer depthwise convolution: 3x3, to bytes.
#pragma once

#include "../integer/line.h"
#include "tile_vectors.h"

// Computes the channels that fill whole tiles, and gives their number.
static word convolve_usual_channels(const struct strip *strip) {
    const struct integer_layer *layer = strip->layer;
    const struct integer_axis across = layer->across;
    if (layer->down.taps != 3 || across.taps != 3 || across.dilation != 1 || across.stride > 2 || layer->gives_floats)
        return 0;
    tile_routine *const *by_pixels =
        (LINE_ROWS == 1 ? short_depthwise : quad_depthwise)[core_in_order][across.stride - 1];
    // Each vector of weights has a tap across for 4 channels, or one tap of 8 channels.
    const word channels = layer->groups, weight_vectors = LINE_ROWS == 1 ? 2 * 9 : 4 * 3;
    const word whole = strip->pixels / DEPTHWISE_PIXELS, rest = strip->pixels % DEPTHWISE_PIXELS;
    struct tile_vectors vectors;
    struct tile_job job;
    aim_at_vectors(&job, &vectors);
    job.a_pitch = channels * (word)sizeof(line_lane);
    if (LINE_ROWS == 1) {
        job.second_line = (const char *)strip->lines[1] - (const char *)strip->lines[0];
        job.third_line = (const char *)strip->lines[2] - (const char *)strip->lines[0];
    }
    job.c_pitch = channels;
    job.bounds = &strip->rounding;
    word first = 0;
    for (; first + BYTE_LANES <= channels; first += BYTE_LANES) {
        take_vectors(&vectors, strip->scalings + first / LANES, MOST_VECTORS);
        job.a = strip->lines[0] + first;
        job.panel = (const vint *)layer->weights + first / BYTE_LANES * weight_vectors;
        job.c = (uint8_t *)layer->y + strip->y_start + first;
        if (whole) by_pixels[DEPTHWISE_PIXELS - 1](&job, whole);
        if (rest) by_pixels[rest - 1](&job, 1);
    }
    return first;
}
