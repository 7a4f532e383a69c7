// A "line" is LINE_ROWS input rows of a depthwise convolution, in the form that its multiplications want.
#pragma once

#include "layer.h"

#if defined(WORDS) && defined(__aarch64__)
enum { LINE_ROWS = SHORTS_DEPTH };
typedef int16_t line_lane;
#else
enum { LINE_ROWS = DEPTH };
typedef int32_t line_lane;
#endif

enum { PIXELS = 4 };

// Some adjacent pixels of one output row.
struct strip {
    struct rounding rounding;
    const struct integer_layer *layer;
    const struct scaling *scalings;
    const line_lane **lines;
    word y_start, pixels;
};

// The window, apart from the layer so that the common ones can be constants.
struct line_window {
    word lines, taps, stride, dilation;
};
