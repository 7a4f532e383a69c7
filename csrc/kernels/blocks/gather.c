// Rows of a table in blocks. It reads the graph's own tensors, so a table that is mapped stays mostly on the disk.
#include "numbers.h"

static float number_at(const char *array, word type, word index) {
    _Alignas(vfloat) char vector[sizeof(vfloat)] = {0};
    memcpy(vector, array + index * width_of(type), (size_t)width_of(type));
    return load_numbers(type, vector, 0)[0];
}

INLINE float code_at(const uint8_t *codes, word bits, word index) {
    const word byte = index * bits / 8, shift = index * bits % 8;
    const unsigned both = codes[byte] | (shift + bits > 8 ? codes[byte + 1] << 8 : 0);
    return (float)(both >> shift & ((1u << bits) - 1));
}

static void widen_row(const struct block_gather *args, word row, float *to) {
    const struct block_form *form = &args->form;
    const word blocks = form->k / form->block, bits = form->bits, size = form->block;
    for (word block = row * blocks; block < (row + 1) * blocks; block++, to += size) {
        const uint8_t *codes = args->codes + block * (size * bits / 8);
        const word group = form->group ? block / (form->group / size) : 0;
        float scale = number_at(args->scales, form->scales.type, block);
        float shift = args->shifts ? number_at(args->shifts, form->shifts.type, block) : 0;
        if (args->scale_factors) scale *= number_at(args->scale_factors, form->scale_factors.type, group);
        if (args->offset_factors) shift *= number_at(args->offset_factors, form->offset_factors.type, group);
        const float zero = form->has_zero_points ? shift : (float)form->zero;
        const float offset = form->has_zero_points ? 0 : shift;
        for (word i = 0; i < size; i++) to[i] = (code_at(codes, bits, i) - zero) * scale + offset;
    }
}

static struct schedule schedule_gather(struct block_gather *args, const struct sharing *sharing) {
    return in_tasks(sharing, args->count, 4 * (int64_t)args->form.k);
}

KERNEL(block_gather, struct block_gather, schedule_gather) {
    const struct span part = share(task, args->count);
    const word size = args->form.n;
    const void *indices = args->indices;
    for (word at = part.begin; at < part.end; at++) {
        const int64_t index = args->is_wide ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
        if (index < -size || index >= size) return out_of_range(task, index, size);
        widen_row(args, (word)(index < 0 ? index + size : index), args->y + at * args->form.k);
    }
}
