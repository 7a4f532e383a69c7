// A row at a time, straight from the packed codes. Memory sets its speed.
#pragma once

#include "dot.h"

// `bits`, `stretches` and `digits` are constants.
INLINE vfloat row_by_strip(int bits, int stretches, int digits, const struct rounded *row, const vbyte *codes,
                           const struct meaning *meanings, word chunks) {
    const int quads = QUADS_IN_CHUNK / stretches, run = run_of(bits);
    vfloat total = splat(0);
#if defined(HAS_BLOCK_ROUTINES)
    if (digits == 1) {
        block_rows[bits][stretches - 1](&(struct block_job){&row, codes, meanings, &total, chunks});
        return total;
    }
#endif
    for (const vbyte *end = codes + chunks * bits; codes < end; codes += bits, row += digits) {
        fetch_ahead(codes, bits * BYTE_LANES);
        UNROLL for (int stretch = 0; stretch < stretches; stretch++, meanings++) {
            vint sums[DIGITS] = {0}, partial[DIGITS] = {0};
            UNROLL for (int i = 0; i < quads; i++) {
                const int quad = stretch * quads + i;
                const vbyte weights = operand_of(bits, codes, quad);
                UNROLL for (int digit = 0; digit < digits; digit++) {
                    partial[digit] = add_quad(run, partial[digit], weights, row + digit, quad);
                    if ((i + 1) % run && i + 1 < quads) continue;
                    sums[digit] += end_run(partial[digit]);
                    partial[digit] = splat_int(0);
                }
            }
            vfloat products = to_float(sums[0]);
            if (digits > 1) {
                const vfloat lesser = to_float(sums[1] * DIGIT_BASE + sums[2]);
                products = multiply_add(lesser, splat(1.0f / (DIGIT_BASE * DIGIT_BASE)), products);
            }
            total = add_stretch(total, products, meanings, row, stretch);
        }
    }
    return total;
}

INLINE void multiply_strips(int bits, int stretches, int digits, const struct strip_product *args,
                            const struct portion *portion, struct meaning *meanings) {
    const word chunks = divide_up(args->form.k, CHUNK);
    for (word strip = portion->strips.begin; strip < portion->strips.end; strip++) {
        find_meanings(args, strip, (struct span){0, chunks}, operand_bias(bits), meanings, 1);
        const vbyte *codes = codes_at(args, strip, 0);
        for (word row = 0; row < args->m; row++) {
            const struct rounded *steps = args->rounded + row * chunks * digits;
            const vfloat sums = row_by_strip(bits, stretches, digits, steps, codes, meanings, chunks);
            store_sums(&portion->product, row, strip, sums);
        }
    }
}

static word few_rows_scratch(const struct block_form *form) {
    return divide_up(form->k, CHUNK) * stretches_in_chunk(form->block) * (word)sizeof(struct meaning);
}

static void multiply_few_rows(const struct strip_product *args, const struct portion *portion, void *scratch) {
    const bool is_short = args->form.block == SHORT_BLOCK;
#define MULTIPLY(stretches, digits) \
    WITH_CONSTANT_BITS(args->form.bits, multiply_strips(bits, stretches, digits, args, portion, scratch))
    if (args->digits == 1 && is_short) MULTIPLY(2, 1)
    else if (args->digits == 1) MULTIPLY(1, 1)
    else if (HAS_FAST_BYTES && is_short) MULTIPLY(2, DIGITS)
    else if (HAS_FAST_BYTES) MULTIPLY(1, DIGITS)
}
