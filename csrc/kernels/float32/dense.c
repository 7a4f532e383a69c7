// Convolution as a matrix product whose left-hand matrix is never built: a pointer for each output pixel and an offset
// for each tap and channel say where its elements are. Rows that need padding are first copied with it.
#include "bfloats.h"

// Copies the window's reach with zeros around it. Channels stay first or last, as they are in the source.
static struct image padded_copy(const struct image *x, struct span rows, struct span columns, float *to) {
    word height = rows.end - rows.begin, width = columns.end - columns.begin;
    bool planar = x->channel_stride != 1;
    word planes = planar ? x->channels : 1, pitch = planar ? 1 : x->channels;
    struct image copy = {
        .data = to, .channels = x->channels, .row_stride = width * pitch, .pitch = pitch,
        .channel_stride = planar ? height * width : 1};
    word begin = max_word(columns.begin, 0), count = min_word(columns.end, x->width) - begin,
         before = begin - columns.begin;
    for (word plane = 0; plane < planes; plane++) {
        for (word row = rows.begin; row < rows.end; row++, to += copy.row_stride) {
            if (row < 0 || row >= x->height || count <= 0) {
                memset(to, 0, (size_t)copy.row_stride * sizeof(float));
                continue;
            }
            const float *from = row_of(x, row) + plane * x->channel_stride + begin * x->pitch;
            memset(to, 0, (size_t)(before * pitch) * sizeof(float));
            if (x->pitch == pitch) memcpy(to + before * pitch, from, (size_t)(count * pitch) * sizeof(float));
            else
                for (word i = 0; i < count; i++)
                    memcpy(to + (before + i) * pitch, from + i * x->pitch, (size_t)pitch * sizeof(float));
            memset(to + (before + count) * pitch, 0, (size_t)((width - before - count) * pitch) * sizeof(float));
        }
    }
    return copy;
}

struct image windows_of(const struct layer *layer, const struct band *band, bool must_copy, float *copy) {
    struct span rows = reach(&layer->down, band->rows);
    struct span columns = reach(&layer->across, (struct span){0, band->y.width});
    struct image x = band->x;
    if (must_copy || x.ring || rows.begin < 0 || rows.end > x.height || columns.begin < 0 || columns.end > x.width)
        return padded_copy(&x, rows, columns, copy);
    x.data += rows.begin * x.row_stride + columns.begin * x.pitch;
    return x;
}

// Scratch holds a pointer for each pixel, an offset for each term, the padded copy, and what the product needs.
word dense_scratch(const struct layer *layer, const struct image *x, const struct image *y, word rows) {
    const word pixels = rows * y->width, product = product_scratch(pixels, layer->paired_depth, layer->arithmetic);
    if (is_pointwise(layer, x, y)) return product;
#if defined(HAS_X86_BFLOATS)
    if (layer->arithmetic != IN_FLOATS) return bfloat_window_scratch(layer, x, y, rows);
#endif
    const word terms = layer->down.size * layer->across.size * (x->channels / layer->groups);
    return round_up(pixels, 16) * (word)sizeof(float *) + round_up(terms, 16) * (word)sizeof(int32_t) +
           copy_floats(layer, x, y, rows) * (word)sizeof(float) + product;
}

void dense_band(const struct layer *layer, const struct band *band) {
    const struct image *y = &band->y;
    const struct window *down = &layer->down, *across = &layer->across;
    const word inputs = band->x.channels / layer->groups;
    struct product product = {
        .b = layer->weights,
        .c_pitch = y->pitch,
        .n = y->channels / layer->groups,
        .k = down->size * across->size * inputs,
        .panel = layer->panel,
        .epilogue = &layer->epilogue,
        .distant = !y->ring && y->image_stride * (word)sizeof(float) > cache_bytes / 2,
        .paired_depth = layer->paired_depth,
        .arithmetic = layer->arithmetic,
        .scratch = band->scratch,
    };
    const struct span panels = part_of(divide_up(product.n, product.panel), band->part, band->parts);
    // The phases of a dilation or of a transposed convolution have gaps between their rows, so each is its own product.
    const bool has_gaps = band->row_pixels != y->width || y->row_stride != y->width * y->pitch;

    if (is_pointwise(layer, &band->x, y)) {
        for (word top = band->rows.begin, ring = band->x.ring, end; top < band->rows.end; top = end) {
            end = has_gaps ? top + 1 : ring ? min_word(band->rows.end, (top / ring + 1) * ring) : band->rows.end;
            product.a = row_of(&band->x, top);
            product.a_pitch = band->x.pitch;
            product.c = row_of(y, top);
            product.m = (end - top) * y->width;
            product.row = pixel_of(band, top);
            multiply(&product, panels);
        }
        return;
    }
#if defined(HAS_X86_BFLOATS)
    if (layer->arithmetic != IN_FLOATS) return multiply_bfloat_windows(layer, band, product, panels, has_gaps);
#endif

    const word height = band->rows.end - band->rows.begin;
    const float **pixels = band->scratch;
    int32_t *offsets = (int32_t *)(pixels + round_up(height * y->width, 16));
    float *copy = (float *)(offsets + round_up(product.k, 16));
    product.scratch = copy + copy_floats(layer, &band->x, y, height);
    const struct image x = windows_of(layer, band, false, copy);

    for (word i = 0; i < height; i++)
        for (word j = 0; j < y->width; j++)
            pixels[i * y->width + j] = x.data + i * down->stride * x.row_stride + j * across->stride * x.pitch;

    const word together = has_gaps ? 1 : height;
    product.offsets = offsets;
    product.m = together * y->width;
    for (word group = 0; group < layer->groups; group++) {
        int32_t *next = offsets;
        for (word i = 0; i < down->size; i++)
            for (word j = 0; j < across->size; j++)
                for (word channel = group * inputs; channel < (group + 1) * inputs; channel++)
                    *next++ = (int32_t)(i * down->dilation * x.row_stride + j * across->dilation * x.pitch +
                                        channel * x.channel_stride);
        product.b = layer->weights + group * packed_floats(product.k, product.n);
        product.column = group * product.n;
        for (word i = 0; i < height; i += together) {
            product.rows = pixels + i * y->width;
            product.c = row_of(y, band->rows.begin + i) + product.column;
            product.row = pixel_of(band, band->rows.begin + i);
            multiply(&product, panels);
        }
    }
}

// A transposed convolution whose windows tile the output. Each input pixel gives a run of neighbouring output pixels,
// so an output row is one product, with the weights of one row of the window. The output's pixels have no gaps.
void spread_band(const struct layer *layer, const struct band *band) {
    const struct image *y = &band->y;
    const word columns = layer->across.size * y->channels;
    struct epilogue in_registers = layer->epilogue;  // Its bias is as long as a run.
    in_registers.count = 0;
    for (word row = band->rows.begin; row < band->rows.end; row++) {
        struct product product = {
            .a = row_of(&band->x, row / layer->down.size),
            .a_pitch = band->x.pitch,
            .b = layer->weights + row % layer->down.size * packed_floats(band->x.channels, columns),
            .c = row_of(y, row),
            .c_pitch = columns,
            .m = band->x.width,
            .n = columns,
            .k = band->x.channels,
            .panel = layer->panel,
            .epilogue = &in_registers,
        };
        multiply(&product, (struct span){0, divide_up(columns, layer->panel)});
        finish_block(&layer->epilogue, product.c, y->pitch, y->width, y->channels, pixel_of(band, row), 0);
    }
}
