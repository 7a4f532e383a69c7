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
    const float *x = operands[0], scale = *(const float *)operands[1];
    const struct rounding rounding = rounding_to(&(struct grid){*(const uint8 *)operands[2] ^ flip, 0, UINT8_MAX, flip});
    word i = 0;
    vfloat steps[4];
    for (; i + BYTE_LANES <= count; i += BYTE_LANES) {
        UNROLL for (int v = 0; v < 4; v++) steps[v] = load(x + i + v * LANES) / scale;
        store_bytes(y + i, narrow(&rounding, steps[0], steps[1], steps[2], steps[3]), BYTE_LANES);
    }
    for (; i < count; i += LANES) {
        steps[0] = load_upto(x + i, count - i) / scale;
        store_bytes(y + i, narrow(&rounding, steps[0], steps[0], steps[0], steps[0]), min_word(count - i, LANES));
    }
}

ROW_FUNCTION(quantize_evenly_uint8) { quantize_evenly(count, results, operands, 0); }
ROW_FUNCTION(quantize_evenly_int8) { quantize_evenly(count, results, operands, 0x80); }

// The third operand of the functions below. Scales are in steps of the result, and zero points are unsigned.
struct pair_of_grids {
    struct {
        word flip, zero, scale;
    } operands[2];
    struct grid grid;
};

INLINE void combine(word count, uint8 *y, const void *const *operands, bool multiplies) {
    const uint8 *x[2] = {operands[0], operands[1]};
    const struct pair_of_grids grids = *(const struct pair_of_grids *)operands[2];
    const struct rounding rounding = rounding_to(&grids.grid);
    const vfloat first_scale = splat(word_float(grids.operands[0].scale)), second_scale = splat(word_float(grids.operands[1].scale));
    for (word i = 0; i < count; i += BYTE_LANES) {
        vfloat steps[4] = {{0}};
        UNROLL for (int v = 0; v < 4; v++) {
            word at = i + v * LANES;
            if (at >= count) break;
            vfloat values[2];
            UNROLL for (int side = 0; side < 2; side++) {
                vint stored = load_widened(x[side] + at, count - at) ^ (int32)grids.operands[side].flip;
                values[side] = to_float(stored - (int32)grids.operands[side].zero);
            }
            steps[v] = multiplies ? values[0] * values[1] * first_scale : multiply_add(values[0], first_scale, values[1] * second_scale);
        }
        vbyte bytes = narrow(&rounding, steps[0], steps[1], steps[2], steps[3]);
        if (count - i >= BYTE_LANES) store_bytes(y + i, bytes, BYTE_LANES);
        else store_bytes(y + i, bytes, count - i);
    }
}

ROW_FUNCTION(integer_add) { combine(count, results, operands, false); }

// The first scale is the product of both.
ROW_FUNCTION(integer_mul) { combine(count, results, operands, true); }
