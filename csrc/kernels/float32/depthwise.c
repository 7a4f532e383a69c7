// Depthwise convolution. A run of neighbouring outputs is summed in registers, so that each input is loaded once for
// all the outputs of the run that use it. Weights are [taps][channels] with channels padded to whole vectors.
#include "layer.h"
#if defined(__aarch64__)
#include "../arm/ordered.h"
#endif

enum { MOST_RUN = 8, MOST_WINDOW = 7, MOST_WINDOW_ROWS = 16 };

// One output row. Only the window's rows that lie inside the image are listed.
struct row {
    const float *x[MOST_WINDOW_ROWS];
    word count;
    const float *weights, *bias;
    const struct activation *activation;
    float *y;
    word weight_pitch, x_step, y_step;  // From one tap, input or output of a run to the next.
    struct span channels;
};

#if defined(__aarch64__)
// Adds one row of the window. An in-order core must have its loads done early, and a sum's terms far apart.
INLINE void add_line(int length, int size, int stride, vfloat *sums, uintptr_t x, word x_step, const float **weights,
                     word weight_pitch, struct span inside) {
    enum { MOST_INPUTS = 2 * MOST_RUN + MOST_WINDOW, FROM_ONE_BASE = 5 };
    static const vfloat zeros;
    const int inputs = (length - 1) * stride + size, edge = size / 2;
    const word step = x_step * (word)sizeof(float);
    uintptr_t bases[MOST_INPUTS];
    word offsets[MOST_INPUTS];
    UNROLL for (int input = 0; input < inputs; input++) {
        const bool is_early = input < edge, is_late = input >= inputs - edge;
        const bool is_outside = (is_early && input < inside.begin) || (is_late && input >= inside.end);
        const int back = is_early || is_late ? 0 : (input - edge) % FROM_ONE_BASE;
        const uintptr_t own = is_outside ? (uintptr_t)&zeros : x + (uintptr_t)(input * step);
        bases[input] = back ? bases[input - back] : address_in_turn(own);
        offsets[input] = back * step;
    }
    vfloat taps[MOST_WINDOW], values[MOST_INPUTS];
    UNROLL for (int tap = 0; tap < size; tap++)
        taps[tap] = (vfloat)load_in_turn((uintptr_t)*weights, tap * weight_pitch * (word)sizeof(float));
    *weights += size * weight_pitch;
    UNROLL for (int input = 0; input < inputs; input++)
        values[input] = (vfloat)load_in_turn(bases[input], offsets[input]);
    UNROLL for (int tap = 0; tap < size; tap++)
        UNROLL for (int i = 0; i < length; i++) sums[i] = add_in_turn(sums[i], values[i * stride + tap], taps[tap]);
}
#endif

// The parameters before `row` are constants. Inputs of the run from `inside.begin` up to `inside.end` are in the image,
// and no more than half a window at either end is not. The last vector of channels overlaps the one before.
INLINE void convolve_run(int length, int size, int stride, const struct row *row, word x_offset, word y_offset,
                         struct span inside) {
    const word x_step = row->x_step, y_step = row->y_step, weight_pitch = row->weight_pitch;
    const word lanes = HAS_MASKS ? min_word(LANES, row->channels.end - row->channels.begin) : LANES;
    for (word next = row->channels.begin; next < row->channels.end; next += LANES) {
        const word channel = min_word(next, row->channels.end - lanes);
        vfloat sums[MOST_RUN], start = row->bias ? load_last(row->bias + channel, lanes) : splat(0);
        UNROLL for (int i = 0; i < length; i++) sums[i] = start;
        const float *weights = row->weights + channel;
        for (word line = 0; line < row->count; line++) {
            uintptr_t x = (uintptr_t)row->x[line] + (uintptr_t)(x_offset + channel) * sizeof(float);
#if defined(__aarch64__)
            add_line(length, size, stride, sums, x, x_step, &weights, weight_pitch, inside);
#else
            const int inputs = (length - 1) * stride + size;
            vfloat taps[MOST_WINDOW];
            UNROLL for (int tap = 0; tap < size; tap++, weights += weight_pitch) taps[tap] = load(weights);
            UNROLL for (int input = 0; input < inputs; input++, x += (uintptr_t)x_step * sizeof(float)) {
                // Left to itself, the compiler keeps a pointer for each input and runs out of registers.
                __asm__("" : "+r"(x));
                if (input < size / 2 && input < inside.begin) continue;
                if (input >= inputs - size / 2 && input >= inside.end) continue;
                vfloat value = in_register(load_last((const float *)x, lanes));
                UNROLL for (int i = 0; i < length; i++) {
                    int tap = input - i * stride;
                    if (tap >= 0 && tap < size) sums[i] = multiply_add(value, taps[tap], sums[i]);
                }
            }
#endif
        }
        activate(sums, length, row->activation);
        float *y = row->y + y_offset + channel;
        UNROLL for (int i = 0; i < length; i++, y += y_step) store_last(y, sums[i], lanes);
    }
}

typedef void run_function(const struct row *row, word x_offset, word y_offset, struct span inside);

#define DEFINE(length, size, stride)                                                                  \
    static void run_##length##_##size##_##stride(const struct row *row, word x_offset, word y_offset, \
                                                 struct span inside) {                                \
        convolve_run(length, size, stride, row, x_offset, y_offset, inside);                          \
    }
#define LIST(length, size, stride) run_##length##_##size##_##stride,
#define EACH_LENGTH(X, ...)                                                                                       \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) \
    X(7, __VA_ARGS__) X(8, __VA_ARGS__)
#define EACH_SIZE(X, stride) EACH_LENGTH(X, 3, stride) EACH_LENGTH(X, 5, stride) EACH_LENGTH(X, 7, stride)
#define EACH_RUN(X) EACH_SIZE(X, 1) EACH_SIZE(X, 2)

EACH_RUN(DEFINE)
static run_function *const runs[] = {EACH_RUN(LIST)};

static bool has_runs(const struct layer *layer, const struct band *band) {
    const struct window *across = &layer->across;
    word margin = across->size / 2 * across->dilation;
    struct span columns = reach(across, (struct span){0, band->y.width});
    return (across->size == 3 || across->size == 5 || across->size == 7) && layer->down.size <= MOST_WINDOW_ROWS &&
           (across->stride == 1 || (across->stride == 2 && across->dilation == 1)) &&
           (HAS_MASKS || channels_of(band).end - channels_of(band).begin >= LANES) && columns.begin >= -margin &&
           columns.end <= band->x.width + margin;
}

static void row_by_runs(const struct layer *layer, const struct band *band, word top) {
    const struct window *down = &layer->down, *across = &layer->across;
    const word dilation = across->dilation, weight_pitch = round_up(band->y.channels, LANES);
    const struct span lines = taps_inside(down, top, band->x.height);
    struct row row;
    row.count = lines.end - lines.begin;
    for (word i = 0; i < row.count; i++)
        row.x[i] = row_of(&band->x, top * down->stride - down->before + (lines.begin + i) * down->dilation);
    row.weights = layer->weights + lines.begin * across->size * weight_pitch;
    row.bias = layer->epilogue.bias;
    row.activation = &layer->epilogue.activation;
    row.y = row_of(&band->y, top);
    row.weight_pitch = weight_pitch;
    row.x_step = dilation * band->x.pitch;
    row.y_step = dilation * band->y.pitch;
    row.channels = channels_of(band);

    run_function *const *by_length = runs + ((across->stride - 1) * 3 + across->size / 2 - 1) * MOST_RUN;
    // Outputs that are `dilation` apart share their inputs, as neighbours do without dilation.
    for (word phase = 0; phase < min_word(dilation, band->y.width); phase++) {
        word outputs = divide_up(band->y.width - phase, dilation), count = divide_up(outputs, MOST_RUN);
        word shortest = outputs / count, longer = outputs % count, start = phase - across->before;
        struct span inside = {start < 0 ? divide_up(-start, dilation) : 0, divide_up(band->x.width - start, dilation)};
        for (word i = 0, done = 0; i < count; i++) {
            word length = shortest + (i < longer), skipped = done * across->stride;
            by_length[length - 1](&row, start * band->x.pitch + skipped * row.x_step,
                                  phase * band->y.pitch + done * row.y_step,
                                  (struct span){inside.begin - skipped, inside.end - skipped});
            done += length;
        }
    }
}

// Any window and any number of channels.
static void row_by_pixels(const struct layer *layer, const struct band *band, word top) {
    const struct window *down = &layer->down, *across = &layer->across;
    const struct span lines = taps_inside(down, top, band->x.height), channels = channels_of(band);
    const word weight_pitch = round_up(band->y.channels, LANES);
    float *y = row_of(&band->y, top);
    for (word column = 0; column < band->y.width; column++, y += band->y.pitch) {
        struct span taps = taps_inside(across, column, band->x.width);
        for (word channel = channels.begin; channel < channels.end; channel += LANES) {
            word left = channels.end - channel;
            vfloat sum = layer->epilogue.bias ? load_upto(layer->epilogue.bias + channel, left) : splat(0);
            for (word i = lines.begin; i < lines.end; i++) {
                const float *x = row_of(&band->x, top * down->stride - down->before + i * down->dilation) + channel;
                for (word j = taps.begin; j < taps.end; j++) {
                    vfloat value = load_upto(
                        x + (column * across->stride - across->before + j * across->dilation) * band->x.pitch, left);
                    sum = multiply_add(value, load(layer->weights + (i * across->size + j) * weight_pitch + channel),
                                       sum);
                }
            }
            activate(&sum, 1, &layer->epilogue.activation);
            store_upto(y + channel, sum, left);
        }
    }
}

void depthwise_band(const struct layer *layer, const struct band *band) {
    const struct span channels = channels_of(band);
    if (channels.begin >= channels.end) return;
    const bool by_runs = has_runs(layer, band);
    for (word top = band->rows.begin; top < band->rows.end; top++) {
        if (by_runs) row_by_runs(layer, band, top);
        else row_by_pixels(layer, band, top);
        finish_block(&layer->epilogue, row_of(&band->y, top) + channels.begin, band->y.pitch, band->y.width,
                     channels.end - channels.begin, pixel_of(band, top), channels.begin);
    }
}
