// Products of float32 tensors in 16-bit arithmetic. The weights are packed so, and a block of rows is narrowed for each
// part of the depth. Both are padded with zeros to a multiple of TERMS.
//
// IN_HALVES: panels of up to 32 columns follow a scale for each column, and all is in whole vectors of 8 columns.
// Halves have a small range, so each column's weights are scaled to less than 1, and each row's terms to less than 512.
// Only HALF_RUN terms are summed as halves, so no sum can overflow, and its rounding does not grow with the depth.
//
// IN_BFLOATS: panels of up to 16 columns are [depth / 4][column][4].
#if defined(__aarch64__)
#include "../float32/product.h"
#include "floats.h"

enum { TERMS = 8, MOST_DEPTH = 512, BLOCK_ROWS = 120, TOTAL_ROWS = 40, FLOAT_COLUMNS = MOST_VECTORS * LANES };

// The bits of the halves 1/8 and 512. A row whose largest term is between them is used as it is.
enum { LEAST_UNSCALED = 0x3000, MOST_UNSCALED = 0x6000 };
_Static_assert(512 * HALF_RUN < 65504, "a run's sum is finite");

struct narrowed_rows {
    float scales[BLOCK_ROWS];
    uint16_t terms[];
};

word narrowed_scratch(word rows) {
    return (word)sizeof(struct narrowed_rows) + min_word(rows, BLOCK_ROWS) * MOST_DEPTH * (word)sizeof(uint16_t);
}

INLINE uint16x8_t as_halves(vfloat first, vfloat second) {
    return (uint16x8_t)vcvt_high_f16_f32(vcvt_f16_f32((float32x4_t)first), (float32x4_t)second);
}

// Brings the largest term to between 16 and 32, and gives the power of two that undoes that.
static __attribute__((noinline)) float scale_to_halves(const float *row, word length, uint16_t *to) {
    uint32x4_t most = vdupq_n_u32(0);
    for (word k = 0; k < length; k += LANES) most = vmaxq_u32(most, (uint32x4_t)load(row + k) << 1);
    const word exponent = max_word(1, (word)(vmaxvq_u32(most) >> 24) - 4);
    const float factor = word_float((2 * 127 - exponent) << 23);
    for (word k = 0; k < length; k += TERMS)
        vst1q_u16(to + k, as_halves(load(row + k) * factor, load(row + k + LANES) * factor));
    return word_float(exponent << 23);
}

INLINE float to_halves(const float *row, word length, uint16_t *to) {
    uint16x8_t most = vdupq_n_u16(0);
    _Pragma("GCC unroll 2") for (word k = 0; k < length; k += TERMS) {
        const uint16x8_t halves = as_halves(load(row + k), load(row + k + LANES));
        vst1q_u16(to + k, halves);
        most = vmaxq_u16(most, halves << 1);
    }
    const int largest = vmaxvq_u16(most) >> 1;
    return largest >= LEAST_UNSCALED && largest < MOST_UNSCALED ? 1 : scale_to_halves(row, length, to);
}

INLINE void to_bfloats(const float *row, word length, uint16_t *to) {
    for (word k = 0; k < length; k += TERMS) {
        register vfloat first __asm__("v0") = load(row + k);
        register vfloat second __asm__("v1") = load(row + k + LANES);
        // bfcvtn v0.4h, v0.4s and bfcvtn2 v0.8h, v1.4s, which not every assembler knows.
        __asm__(".inst 0x0ea16800\n\t.inst 0x4ea16820" : "+&w"(first) : "w"(second));
        vst1q_u16(to + k, (uint16x8_t)first);
    }
}

// Some terms of a row, side by side and padded. They are copied to `copy` unless they lie so.
INLINE const float *terms_of(const struct product *p, word row, struct span depth, bool has_quads, float *copy) {
    const word length = depth.end - depth.begin;
    if (!p->offsets && length % TERMS == 0) return p->a + row * p->a_pitch + depth.begin;
    memset(copy + round_up(length, TERMS) - TERMS, 0, TERMS * sizeof(float));
    if (!p->offsets) return memcpy(copy, p->a + row * p->a_pitch + depth.begin, (size_t)length * sizeof(float));
    const float *pixel = p->rows[row];
    const int32_t *offsets = p->offsets + depth.begin;
    word k = 0;
    for (; has_quads && k + LANES <= length; k += LANES) store(copy + k, load(pixel + offsets[k]));
    for (; k < length; k++) copy[k] = pixel[offsets[k]];
    return copy;
}

static void narrow_rows(const struct product *p, struct span rows, struct span depth, bool has_quads) {
    struct narrowed_rows *narrowed = p->scratch;
    const word length = round_up(depth.end - depth.begin, TERMS);
    float copy[MOST_DEPTH];
    for (word i = 0; i < rows.end - rows.begin; i++) {
        const float *terms = terms_of(p, rows.begin + i, depth, has_quads, copy);
        if (p->arithmetic == IN_BFLOATS) to_bfloats(terms, length, narrowed->terms + i * length);
        else narrowed->scales[i] = to_halves(terms, length, narrowed->terms + i * length);
    }
}

// A job for the narrowed rows and a panel of `width` columns from `left` on. It fetches the next panel.
INLINE void aim_job(struct tile_job *job, const struct product *p, const void *panels, word left, word width,
                    struct span depth) {
    const word size = sizeof(uint16_t), all = round_up(p->k, TERMS);
    job->a = ((const struct narrowed_rows *)p->scratch)->terms;
    job->a_pitch = job->grouped = round_up(depth.end - depth.begin, TERMS) * size;
    job->panel = (const char *)panels + (left * all + depth.begin * width) * size;
    job->fetch = width * all * size;
}

static void multiply_halves(const struct product *p, struct span rows, word left, word columns, struct span depth) {
    const struct narrowed_rows *narrowed = p->scratch;
    const word width = round_up(columns, TERMS);
    vfloat totals[TOTAL_ROWS * 2 * MOST_VECTORS];
    struct tile_job sums, scaling;
    aim_job(&sums, p, p->b + round_up(p->n, TERMS), left, width, depth);
    scaling.a_pitch = width * (word)sizeof(float);
    for (word top = rows.begin; top < rows.end; top += TOTAL_ROWS) {
        const word height = min_word(TOTAL_ROWS, rows.end - top);
        sums.c = totals;
        run_tiles(core_in_order ? &half_tiles_in_order : &half_tiles, &sums, height, width / TERMS);
        for (word done = 0; done < columns; done += FLOAT_COLUMNS) {
            const struct strip strip = strip_of(p, top, left + done, min_word(FLOAT_COLUMNS, columns - done), depth);
            scaling.a = totals + done / LANES;
            scaling.scales = p->b + left + done;
            scaling.row_terms = narrowed->scales + (top - rows.begin);
            run_float_tiles(&scaling_tiles, &scaling, &strip, height);
        }
    }
}

static void multiply_bfloats(const struct product *p, struct span rows, word left, word columns, struct span depth) {
    const struct strip strip = strip_of(p, rows.begin, left, columns, depth);
    struct tile_job job;
    aim_job(&job, p, p->b, left, round_up(columns, LANES), depth);
    run_float_tiles(&bfloat_tiles, &job, &strip, rows.end - rows.begin);
}

void multiply_narrowed(const struct product *p, struct span panels) {
    const word end = min_word(panels.end * p->panel, p->n), blocks = divide_up(p->m, BLOCK_ROWS);
    const word step = round_up(divide_up(p->k, divide_up(p->k, MOST_DEPTH)), TERMS);
    const bool has_quads = gathers_quads(p);
    for (word block = 0; block < blocks; block++) {
        const struct span rows = part_of(p->m, block, blocks);
        for (word k = 0; k < p->k; k += step) {
            const struct span depth = {k, min_word(k + step, p->k)};
            narrow_rows(p, rows, depth, has_quads);
            for (word left = panels.begin * p->panel; left < end; left += p->panel) {
                const word columns = min_word(p->panel, end - left);
                if (p->arithmetic == IN_BFLOATS) multiply_bfloats(p, rows, left, columns, depth);
                else multiply_halves(p, rows, left, columns, depth);
                if (depth.end == p->k)
                    finish_block(p->epilogue, p->c + rows.begin * p->c_pitch + left, p->c_pitch, rows.end - rows.begin,
                                 columns, p->row + rows.begin, p->column + left);
            }
        }
    }
}
#endif
