// A panel is up to VECTORS vectors of channels, as int8 [steps][vectors][LANES][PANEL_DEPTH].
#pragma once

#include "layer.h"

#if defined(MATRIX)
enum { PANEL_DEPTH = MATRIX_DEPTH };
#elif defined(WORDS) && defined(__aarch64__)
enum { PANEL_DEPTH = SHORTS_DEPTH };
#else
enum { PANEL_DEPTH = DEPTH };
#endif

enum { VECTORS = INTEGER_PANEL_VECTORS, MOST_ROWS = 6 };
#if defined(AMX) || defined(MATRIX)
enum { ROWS = 4 };
#elif (defined(PAIRS) && REGISTERS < 32) || defined(__aarch64__)
enum { ROWS = 5 };
#else
enum { ROWS = MOST_ROWS };
#endif

// What the tiles of one block of patches and one panel of weights share.
struct panel {
    struct scaling scalings[VECTORS];
    struct rounding rounding;
    struct grid grid;
    bool gives_floats, has_byte_tiles;
    void *y;
    const input *patches;
    const int32_t *patch_sums;
    const int8_t *weights;
    word weight_zeros, pitch, rows, columns, y_start, y_pitch;
#if defined(AMX)
    word step;
    vint (*products)[VECTORS];  // Of the latest 32 rows.
#endif
};
