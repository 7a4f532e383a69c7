// Maximum and average pooling of 8-bit images.
#include "bytes.h"

// The taps of one output that fall on the positions from `low` up to `high`.
INLINE struct span taps_within(const struct pool_axis *axis, word start, word low, word high) {
    struct span taps = {0, axis->taps};
    while (taps.begin < taps.end && start + taps.begin * axis->dilation < low) taps.begin++;
    while (taps.begin < taps.end && start + (taps.end - 1) * axis->dilation >= high) taps.end--;
    return taps;
}

INLINE word counted_taps(const struct pool_axis *axis, word start) {
    struct span taps = taps_within(axis, start, -axis->counted_before, axis->size + axis->counted_after);
    return taps.end - taps.begin;
}

// The taps of one output that fall inside the image.
struct area {
    const uint8_t *first;
    word rows, columns, row_stride, column_stride;
};

INLINE vbyte larger_bytes(vbyte a, vbyte b) {
#if defined(X86)
    return (vbyte)X86(max_epu8)((xint)a, (xint)b);
#else
    vbyte is_larger = (vbyte)(a > b);
    return (a & is_larger) | (b & ~is_larger);
#endif
}

// One vector of bytes of one output pixel. `left` channels remain.
INLINE vbyte pool_bytes(const struct integer_pool *args, const struct rounding *rounding, struct area area, float scale,
                        word left) {
    vint totals[4] = {{0}};
    vbyte largest = {0};
    for (word row = 0; row < area.rows; row++)
        for (word column = 0; column < area.columns; column++) {
            const uint8_t *from = area.first + row * area.row_stride + column * area.column_stride;
            if (args->is_max) {
                largest = larger_bytes(largest, load_bytes_upto(from, left) ^ (uint8_t)args->source.flip);
            } else {
                UNROLL for (int v = 0; v < 4; v++)
                    if (v * LANES < left)
                        totals[v] += load_widened(from + v * LANES, left - v * LANES) ^ (int32_t)args->source.flip;
            }
        }
    int32_t zeros = (int32_t)(args->is_max ? args->source.zero : args->source.zero * area.rows * area.columns);
    vfloat steps[4];
    UNROLL for (int v = 0; v < 4; v++) {
        if (args->is_max) totals[v] = load_widened((const uint8_t *)&largest + v * LANES, LANES);
        steps[v] = to_float(totals[v] - zeros) * scale;
        if (args->is_max && !(area.rows && area.columns)) steps[v] = splat(-UINT8_MAX);
    }
    return narrow(rounding, steps[0], steps[1], steps[2], steps[3]);
}

static struct schedule schedule_integer_pool(struct integer_pool *args, const struct sharing *sharing) {
    const int64_t row_taps = (int64_t)args->across.new_size * args->channels * args->down.taps * args->across.taps;
    return in_rounds(sharing, args->batch * args->down.new_size, row_taps / 16);
}

KERNEL(integer_pool, struct integer_pool, schedule_integer_pool) {
    const struct pool_axis *down = &args->down, *across = &args->across;
    const struct rounding rounding = rounding_to(&args->grid);
    word channels = args->channels, line = across->size * channels;
    struct span part = share(task, args->batch * down->new_size);
    for (word row = part.begin; row < part.end; row++) {
        word top = row % down->new_size * down->stride - down->before;
        struct span rows = taps_within(down, top, 0, down->size);
        for (word x = 0; x < across->new_size; x++) {
            word left = x * across->stride - across->before;
            struct span columns = taps_within(across, left, 0, across->size);
            struct area area = {args->x, rows.end - rows.begin, columns.end - columns.begin, down->dilation * line,
                                across->dilation * channels};
            if (area.rows && area.columns)
                area.first += (row / down->new_size * down->size + top + rows.begin * down->dilation) * line +
                              (left + columns.begin * across->dilation) * channels;
            float scale = word_float(args->source.scale);
            if (!args->is_max) scale /= (float)(counted_taps(down, top) * counted_taps(across, left));
            uint8_t *y = args->y + (row * across->new_size + x) * channels;
            word c = 0;
            for (; c + BYTE_LANES <= channels; c += BYTE_LANES, area.first += BYTE_LANES)
                store_bytes(y + c, pool_bytes(args, &rounding, area, scale, BYTE_LANES), BYTE_LANES);
            if (c < channels) store_bytes(y + c, pool_bytes(args, &rounding, area, scale, channels - c), channels - c);
        }
    }
}
