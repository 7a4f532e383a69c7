// Row functions on quantised values: to and from floats, and arithmetic that stays in registers between them.
#include "../general/types.h"
#include "bytes.h"

// Saturating first keeps the value small enough for adding 1.5 * 2^23 to round it, which vectorises everywhere.
INLINE int32 round_steps(float steps) {
    steps = steps > -0x1p17f ? steps : -0x1p17f;
    steps = (steps < 0x1p17f ? steps : 0x1p17f) + 0x1.8p23f;
    return (union { float value; int32 bits; }){.value = steps}.bits - 0x4b400000;
}

#define QUANTIZE(type, lowest, highest)                                                     \
    ROW_FUNCTION(quantize_##type) {                                                         \
        const float *x = operands[0], *scale = operands[1];                                 \
        const type *zero = operands[2];                                                     \
        INDEPENDENT for (word i = 0; i < count; i++) {                                      \
            int32 value = round_steps(x[i] / scale[i]) + zero[i];                           \
            value = value > lowest ? value : lowest;                                        \
            ((type *)results)[i] = (type)(value < highest ? value : highest);               \
        }                                                                                   \
    }                                                                                       \
    ROW_FUNCTION(dequantize_##type) {                                                       \
        const type *x = operands[0], *zero = operands[2];                                   \
        const float *scale = operands[1];                                                   \
        INDEPENDENT for (word i = 0; i < count; i++) ((float *)results)[i] = (float)(x[i] - zero[i]) * scale[i]; \
    }
QUANTIZE(int8, INT8_MIN, INT8_MAX)
QUANTIZE(uint8, 0, UINT8_MAX)
QUANTIZE(int16, INT16_MIN, INT16_MAX)
QUANTIZE(uint16, 0, UINT16_MAX)

// For one scale and one zero point.
INLINE void quantize_evenly(word count, uint8 *y, const void *const *operands, word flip) {
    quantize_floats(y, operands[0], count, *(const float *)operands[1], *(const uint8 *)operands[2], flip);
}

ROW_FUNCTION(quantize_evenly_uint8) { quantize_evenly(count, results, operands, 0); }
ROW_FUNCTION(quantize_evenly_int8) { quantize_evenly(count, results, operands, 0x80); }

#if defined(__aarch64__)
// A whole vector of bytes, less their zero point.
INLINE void load_centred(const uint8 *from, const struct source_grid *grid, vfloat values[4]) {
    const uint8x16_t bytes = (uint8x16_t)(load_bytes(from) ^ splat_byte(grid->flip));
    const uint8x16_t zero = (uint8x16_t)splat_byte(grid->zero);
    const uint16x8_t halves[2] = {vsubl_u8(vget_low_u8(bytes), vget_low_u8(zero)), vsubl_high_u8(bytes, zero)};
    UNROLL for (int i = 0; i < 2; i++) {
        values[2 * i] = to_float((vint)vmovl_s16(vget_low_s16((int16x8_t)halves[i])));
        values[2 * i + 1] = to_float((vint)vmovl_high_s16((int16x8_t)halves[i]));
    }
}
#endif

INLINE vfloat combined(vfloat a, vfloat b, vfloat first_scale, vfloat second_scale, bool multiplies) {
    return multiplies ? a * b * first_scale : multiply_add(a, first_scale, b * second_scale);
}

INLINE void combine(word count, uint8 *y, const void *const *operands, bool multiplies) {
    const uint8 *x[2] = {operands[0], operands[1]};
    const struct pair_of_grids grids = *(const struct pair_of_grids *)operands[2];
    const struct rounding rounding = rounding_to(&grids.grid);
    const vfloat first_scale = splat(word_float(grids.operands[0].scale));
    const vfloat second_scale = splat(word_float(grids.operands[1].scale));
    word i = 0;
#if defined(__aarch64__)
    for (; i + BYTE_LANES <= count; i += BYTE_LANES) {
        vfloat values[2][4], steps[4];
        UNROLL for (int side = 0; side < 2; side++) load_centred(x[side] + i, &grids.operands[side], values[side]);
        UNROLL for (int v = 0; v < 4; v++)
            steps[v] = combined(values[0][v], values[1][v], first_scale, second_scale, multiplies);
        store_bytes(y + i, narrow(&rounding, steps[0], steps[1], steps[2], steps[3]), BYTE_LANES);
    }
#endif
    for (; i < count; i += BYTE_LANES) {
        vfloat steps[4] = {{0}};
        UNROLL for (int v = 0; v < 4; v++) {
            word at = i + v * LANES;
            if (at >= count) break;
            vfloat values[2];
            UNROLL for (int side = 0; side < 2; side++) {
                vint stored = load_widened(x[side] + at, count - at) ^ (int32)grids.operands[side].flip;
                values[side] = to_float(stored - (int32)grids.operands[side].zero);
            }
            steps[v] = combined(values[0], values[1], first_scale, second_scale, multiplies);
        }
        vbyte bytes = narrow(&rounding, steps[0], steps[1], steps[2], steps[3]);
        if (count - i >= BYTE_LANES) store_bytes(y + i, bytes, BYTE_LANES);
        else store_bytes(y + i, bytes, count - i);
    }
}

ROW_FUNCTION(integer_add) { combine(count, results, operands, false); }

// The first scale is the product of both.
ROW_FUNCTION(integer_mul) { combine(count, results, operands, true); }

// Each byte's entry in a table of 256, which is the second operand.
ROW_FUNCTION(translate_bytes) {
    const uint8 *x = operands[0], *table = operands[1];
    uint8 *y = results;
    word i = 0;
#if defined(__AVX512F__)
    // Words are the narrowest that can be looked up across a whole register, so the table is read as 128 pairs.
    xint pairs[4];
    UNROLL for (int part = 0; part < 4; part++) pairs[part] = (xint)load_bytes(table + 64 * part);
    for (; i + 32 <= count; i += 32) {
        xint bytes = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)(x + i)));
        xint places = _mm512_srli_epi16(bytes, 1);
        xint low = _mm512_permutex2var_epi16(pairs[0], places, pairs[1]);
        xint high = _mm512_permutex2var_epi16(pairs[2], places, pairs[3]);
        xint pair = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(bytes, _mm512_set1_epi16(128)), low, high);
        pair = _mm512_mask_srli_epi16(pair, _mm512_test_epi16_mask(bytes, _mm512_set1_epi16(1)), pair, 8);
        _mm256_storeu_si256((void *)(y + i), _mm512_cvtepi16_epi8(pair));
    }
#elif defined(__AVX2__)
    // A shuffle looks up 16 entries, and gives 0 where the top bit is set, as adding 0x70 does for every other byte.
    for (; i + 32 <= count; i += 32) {
        vbyte bytes = load_bytes(x + i), found = {0};
        UNROLL for (int part = 0; part < 16; part++, bytes -= 16) {
            xint entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + 16 * part)));
            found |= (vbyte)_mm256_shuffle_epi8(entries, _mm256_adds_epu8((xint)bytes, _mm256_set1_epi8(0x70)));
        }
        store_bytes(y + i, found, 32);
    }
#elif defined(__aarch64__)
    uint8x16x4_t parts[4];
    UNROLL for (int part = 0; part < 4; part++) parts[part] = vld1q_u8_x4(table + 64 * part);
    for (; i + 16 <= count; i += 16) {
        uint8x16_t bytes = vld1q_u8(x + i), found = bytes;
        UNROLL for (int part = 0; part < 4; part++, bytes -= 64) found = vqtbx4q_u8(found, parts[part], bytes);
        vst1q_u8(y + i, found);
    }
#endif
    for (; i < count; i++) y[i] = table[x[i]];
}
