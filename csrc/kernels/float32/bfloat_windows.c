// Convolution in bfloat16. A band's input is narrowed once, into planes of [line][pixel][chunk's terms]. A tap then
// reads a plane from some line and pixel on, so the pixels of a tile are neighbours whatever the window is.
#include "bfloats.h"

#if defined(HAS_X86_BFLOATS)

// Along one axis, taps that are `period` apart share a plane, and lie `shift` places apart in it.
struct shared_taps {
    word period, shift;
    word planes, length;
};

static struct shared_taps taps_apart(word taps, word outputs) { return (struct shared_taps){taps, 0, taps, outputs}; }

static struct shared_taps taps_together(const struct window *window, word outputs) {
    word period = 1;
    while (period < window->size && period * window->dilation % window->stride) period++;
    const word shift = period * window->dilation / window->stride;
    return (struct shared_taps){period, shift, period, outputs + (window->size - 1) / period * shift};
}

struct window_planes {
    struct shared_taps down, across;
    word taps_across, run, run_chunks, chunks;
    word plane_terms;
    word line_floats;  // Of the padded line that a folded window is read from.
};

static struct window_planes planes_for(const struct layer *layer, const struct image *x, word rows, word width) {
    struct window_planes planes = {
        .down = taps_together(&layer->down, rows),
        .across = taps_together(&layer->across, width),
        .taps_across = layer->folds ? 1 : layer->across.size,
        .run = layer->folds ? layer->across.size * x->channels : x->channels,
    };
    if (planes.down.planes * planes.down.length > layer->down.size * rows)
        planes.down = taps_apart(layer->down.size, rows);
    // The pixels past a line's end are multiplied for nothing.
    if (layer->folds || 3 * (planes.across.length - width) > width)
        planes.across = taps_apart(planes.taps_across, width);
    planes.run_chunks = divide_up(planes.run, CHUNK);
    planes.chunks = layer->down.size * planes.taps_across * planes.run_chunks;
    // An odd number of cache lines, so that a pixel's chunks fall into different sets.
    planes.plane_terms = (planes.down.length * planes.across.length | 1) * CHUNK;
    const struct span columns = reach(&layer->across, (struct span){0, width});
    planes.line_floats = layer->folds ? round_up((columns.end - columns.begin) * x->channels, 16) : 0;
    return planes;
}

// Scratch holds the start of each chunk, the padded line, the planes, and room for the last tile.
word bfloat_window_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows) {
    const struct window_planes planes = planes_for(layer, x, rows, y->width);
    const word count = planes.down.planes * planes.across.planes * planes.run_chunks;
    return round_up(planes.chunks, 16) * (word)sizeof(int32_t) + planes.line_floats * (word)sizeof(float) +
           (count * (planes.plane_terms + CHUNK) + TILE_TERMS) * (word)sizeof(uint16_t);
}

INLINE void clear_pixels(uint16_t *to, word count, const struct window_planes *planes) {
    for (word chunk = 0; chunk < planes->run_chunks && count > 0; chunk++, to += planes->plane_terms)
        memset(to, 0, (size_t)count * CHUNK * sizeof *to);
}

// A line of one plane: the pixels `first`, `first + stride` and so on of a row of the input.
static void narrow_pixels(uint16_t *to, const float *row, const struct image *x, word first, word stride,
                          const struct window_planes *planes) {
    const struct window spacing = {planes->across.length, 1, stride, -first};
    const struct span inside = taps_inside(&spacing, 0, x->width);
    const word step = planes->plane_terms, channels = x->channels, pitch = x->pitch;
    clear_pixels(to, inside.begin, planes);
    for (word i = inside.begin; i < inside.end; i++)
        narrow_run(to + i * CHUNK, step, row + (first + i * stride) * pitch, channels);
    clear_pixels(to + inside.end * CHUNK, spacing.size - inside.end, planes);
}

// A loop that the compiler turns into shuffles.
static void weave_colours(float *restrict to, const float *restrict from, word count, word plane) {
    for (word i = 0; i < count; i++, to += 3) to[0] = from[i], to[1] = from[plane + i], to[2] = from[2 * plane + i];
}

static void gather_pixels(float *to, const float *from, word count, word pitch, word channels, word channel_stride) {
    for (word i = 0; i < count; i++)
        for (word channel = 0; channel < channels; channel++)
            to[i * channels + channel] = from[i * pitch + channel * channel_stride];
}

// As `narrow_pixels`, where a run is a whole row of the window. The padding of `line` is zeros already.
static void narrow_folded(uint16_t *to, const float *row, const struct image *x, const struct window *across,
                          const struct window_planes *planes, float *line) {
    const struct span columns = reach(across, (struct span){0, planes->across.length});
    const word first = max_word(columns.begin, 0), count = min_word(columns.end, x->width) - first;
    const word channels = x->channels, pitch = x->pitch;
    if (count > 0) {
        float *inside = line + (first - columns.begin) * channels;
        const float *from = row + first * pitch;
        if (x->channel_stride == 1 && pitch == channels) memcpy(inside, from, (size_t)(count * pitch) * sizeof *from);
        else if (channels == 3 && pitch == 1) weave_colours(inside, from, count, x->channel_stride);
        else gather_pixels(inside, from, count, pitch, channels, x->channel_stride);
    }
    const word step = planes->plane_terms, run = planes->run, hop = across->stride * channels;
    for (word i = 0, end = planes->across.length; i < end; i++) narrow_run(to + i * CHUNK, step, line + i * hop, run);
}

static void narrow_band_input(const struct layer *layer, const struct band *band, const struct window_planes *planes,
                              float *line, uint16_t *terms) {
    const struct window *down = &layer->down, *across = &layer->across;
    const word length = planes->across.length, tap_terms = planes->run_chunks * planes->plane_terms;
    memset(line, 0, (size_t)planes->line_floats * sizeof *line);
    for (word place = 0; place < planes->down.length; place++)
        for (word i = 0; i < planes->down.planes; i++) {
            const word row = (band->rows.begin + place) * down->stride + i * down->dilation - down->before;
            for (word j = 0; j < planes->across.planes; j++) {
                uint16_t *to = terms + (i * planes->across.planes + j) * tap_terms + place * length * CHUNK;
                const word first = j * across->dilation - across->before;
                if (row < 0 || row >= band->x.height) clear_pixels(to, length, planes);
                else if (layer->folds) narrow_folded(to, row_of(&band->x, row), &band->x, across, planes, line);
                else narrow_pixels(to, row_of(&band->x, row), &band->x, first, across->stride, planes);
            }
        }
}

static void find_chunks(int32_t *starts, word taps_down, const struct window_planes *planes) {
    const struct shared_taps down = planes->down, across = planes->across;
    for (word i = 0; i < taps_down; i++)
        for (word j = 0; j < planes->taps_across; j++) {
            const word plane = (i % down.period * across.planes + j % across.period) * planes->run_chunks;
            const word pixel = i / down.period * down.shift * across.length + j / across.period * across.shift;
            for (word chunk = 0; chunk < planes->run_chunks; chunk++)
                *starts++ = (int32_t)((plane + chunk) * planes->plane_terms + pixel * CHUNK);
        }
}

void multiply_bfloat_windows(const struct layer *layer, const struct band *band, struct product product,
                             struct span panels, bool has_gaps) {
    const word height = band->rows.end - band->rows.begin, width = band->y.width;
    const struct window_planes planes = planes_for(layer, &band->x, height, width);
    int32_t *starts = band->scratch;
    float *line = (float *)(starts + round_up(planes.chunks, 16));
    uint16_t *terms = (uint16_t *)(line + planes.line_floats);
    find_chunks(starts, layer->down.size, &planes);
    narrow_band_input(layer, band, &planes, line, terms);

    const word lines = has_gaps ? 1 : height, pitch = planes.across.length;
    struct narrowed_rows rows = {terms, starts, TILE_TERMS, planes.chunks, planes.run, lines, width, pitch};
    product.k = planes.chunks * CHUNK;
    for (word top = band->rows.begin; top < band->rows.end; top += lines, rows.data += pitch * CHUNK) {
        product.c = row_of(&band->y, top);
        product.row = pixel_of(band, top);
        multiply_rows(&product, &rows, 0, (struct span){0, product.k}, panels, (struct upcoming_rows){0});
    }
}
#endif
