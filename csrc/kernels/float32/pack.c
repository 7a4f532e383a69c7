// Lays right-hand matrices out in panels: weights once, and other tensors in each run.
#include "product.h"

INLINE vfloat load_loose(const loose_float *from, word count) {
    vfloat value = splat(0);
    if (count >= LANES) memcpy(&value, (const char *)from, sizeof value);
    else if ((uintptr_t)from % sizeof(float) == 0) value = load_part((const float *)from, count);
    else
        for (word lane = 0; lane < count; lane++) value[lane] = from[lane];
    return value;
}

// Walks the rows of a panel in the order of the source's, which are [channel][tap].
struct row_order {
    word taps, channels;
    word tap, channel;
};

INLINE word next_row(struct row_order *order) {
    const word row = order->tap * order->channels + order->channel;
    if (++order->tap == order->taps) order->tap = 0, order->channel++;
    return row;
}

// One vector of a panel's columns, of which `count` exist.
INLINE void pack_vector(float *to, word width, const loose_float *from, word k, word count, word k_stride,
                        word n_stride, word taps) {
    struct row_order order = {taps, k / taps, 0, 0};
    word i = 0;
    if (n_stride == 1) {
        for (; i < k; i++) store(to + next_row(&order) * width, load_loose(from + i * k_stride, count));
    } else if (k_stride == 1) {
        for (; i + LANES <= k; i += LANES) {
            vfloat square[LANES];
            UNROLL for (int row = 0; row < LANES; row++)
                square[row] = row < count ? load_loose(from + row * n_stride + i, LANES) : splat(0);
            transpose_square(square);
            UNROLL for (int row = 0; row < LANES; row++) store(to + next_row(&order) * width, square[row]);
        }
    }
    for (; i < k; i++) {
        float *row = to + next_row(&order) * width;
        for (word lane = 0; lane < LANES; lane++) row[lane] = lane < count ? from[i * k_stride + lane * n_stride] : 0;
    }
}

INLINE void pack_taps(float *packed, const loose_float *b, word k, word n, word k_stride, word n_stride, word panel,
                      struct span panels, word taps) {
    for (word left = panels.begin * panel; left < min_word(panels.end * panel, n); left += panel) {
        const word columns = min_word(panel, n - left), width = round_up(columns, LANES);
        for (word j = 0; j < columns; j += LANES) {
            const word count = min_word(LANES, columns - j);
            pack_vector(packed + left * k + j, width, b + (left + j) * n_stride, k, count, k_stride, n_stride, taps);
        }
    }
}

void pack_panels(float *packed, const float *b, word k, word n, word k_stride, word n_stride, word panel,
                 struct span panels) {
    pack_taps(packed, b, k, n, k_stride, n_stride, panel, panels, 1);
}

// A wide matrix whose rows are contiguous is read a few rows at a time, so that each of its pages is visited once.
static void pack_by_rows(float *packed, const loose_float *b, const struct pack *args, struct span panels) {
    enum { ROWS = 16 };
    for (word top = 0; top < args->k; top += ROWS) {
        const word end = min_word(top + ROWS, args->k);
        for (word left = panels.begin * args->panel; left < panels.end * args->panel; left += args->panel) {
            const word columns = min_word(args->panel, args->n - left), width = round_up(columns, LANES);
            for (word row = top; row < end; row++) {
                const loose_float *from = b + row * args->k_stride + left;
                float *to = packed + left * args->k + row * width;
                for (word j = 0; j < columns; j += LANES) store(to + j, load_loose(from + j, columns - j));
            }
        }
    }
}

static struct schedule schedule_pack(struct pack *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->matrices * divide_up(args->n, args->panel), (int64_t)args->k * args->panel / 4);
}

KERNEL(pack, struct pack, schedule_pack) {
    const word k = args->k, n = args->n, count = divide_up(n, args->panel);
    const struct span part = share(task, args->matrices * count);
    for (word matrix = part.begin / count; matrix * count < part.end; matrix++) {
        const word first = matrix * count;
        const struct span panels = {max_word(part.begin - first, 0), min_word(part.end - first, count)};
        const loose_float *b = (const loose_float *)args->b + matrix * args->matrix_stride;
        float *packed = args->packed + matrix * packed_floats(k, n);
        if (args->taps <= 1 && args->n_stride == 1) pack_by_rows(packed, b, args, panels);
        else pack_taps(packed, b, k, n, args->k_stride, args->n_stride, args->panel, panels, max_word(args->taps, 1));
    }
}
