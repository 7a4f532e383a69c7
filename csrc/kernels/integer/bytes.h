// Vectors of 8-bit integers, and the way from floats back to them.
//
// Kernels see int8 and uint8 alike: xor with a `flip` of 0x80 turns one into the other, 128 steps along.
#pragma once

#include "../vector.h"

enum { BYTE_LANES = 4 * LANES, HAS_BYTE_MASKS = LANES == 16 };

typedef uint8_t vbyte __attribute__((vector_size(BYTE_LANES)));

#if defined(__AVX512F__)
#define X86(name) _mm512_##name
typedef __m512i xint;
#elif defined(__AVX2__)
#define X86(name) _mm256_##name
typedef __m256i xint;
#elif defined(__SSE2__)
#define X86(name) _mm_##name
typedef __m128i xint;
#endif

INLINE vint splat_int(int32_t value) { return (vint){0} + value; }
INLINE vbyte splat_byte(word value) { return (vbyte){0} + (uint8_t)value; }
INLINE vfloat to_float(vint value) { return __builtin_convertvector(value, vfloat); }

INLINE vbyte load_bytes(const void *from) {
    vbyte value;
    memcpy(&value, from, sizeof value);
    return value;
}

// A whole vector, or as much of one as the `left` bytes that remain.
INLINE vbyte load_bytes_upto(const uint8_t *from, word left) {
    if (left >= BYTE_LANES) return load_bytes(from);
#if defined(__AVX512F__)
    return (vbyte)_mm512_maskz_loadu_epi8((1ull << left) - 1, from);
#else
    vbyte value = {0};
    memcpy(&value, from, (size_t)left);
    return value;
#endif
}

// The first `count` bytes, from 1 to BYTE_LANES.
INLINE void store_bytes(uint8_t *to, vbyte value, word count) {
    if (__builtin_constant_p(count) && !(count & (count - 1))) return (void)memcpy(to, &value, (size_t)count);
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi8(to, ~0ull >> (BYTE_LANES - count), (__m512i)value);
#else
    if (count == BYTE_LANES) return (void)memcpy(to, &value, BYTE_LANES);
    const uint8_t *from = (const uint8_t *)&value;
    UNROLL for (word piece = BYTE_LANES / 2; piece; piece /= 2)
        if (count & piece) {
            memcpy(to, from, (size_t)piece);
            to += piece;
            from += piece;
        }
#endif
}

// As `store_bytes`, where `count` is known to be at most `most`, a constant.
INLINE void store_some(uint8_t *to, vbyte value, word count, int most) {
#if defined(__AVX512F__)
    __mmask64 mask = ~0ull >> (BYTE_LANES - count);
    if (__builtin_constant_p(count)) return store_bytes(to, value, count);
    if (most <= 16) return _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm512_castsi512_si128((xint)value));
    if (most <= 32) return _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm512_castsi512_si256((xint)value));
#endif
    store_bytes(to, value, HAS_BYTE_MASKS ? count : min_word(count, most));
}

// A vector that starts with piece `index` of `value`, where pieces are a quarter or a half. All must be constants.
INLINE vbyte from_piece(vbyte value, int index, int width) {
    int quarter = index * width / LANES;
#if defined(__AVX512F__)
    xint all = (xint)value;
    if (quarter == 1) return (vbyte)_mm512_castsi128_si512(_mm512_extracti32x4_epi32(all, 1));
    if (quarter == 2) return (vbyte)_mm512_castsi256_si512(_mm512_extracti64x4_epi64(all, 1));
    if (quarter == 3) return (vbyte)_mm512_castsi128_si512(_mm512_extracti32x4_epi32(all, 3));
    return value;
#elif defined(__AVX2__)
    __m128i half = quarter < 2 ? _mm256_castsi256_si128((xint)value) : _mm256_extracti128_si256((xint)value, 1);
    return (vbyte)_mm256_castsi128_si256(quarter % 2 ? _mm_unpackhi_epi64(half, half) : half);
#else
    vint all = (vint)value;
    return quarter ? (vbyte)(vint){all[quarter], all[quarter | 1]} : value;
#endif
}

// Up to LANES unsigned bytes, one to a lane.
INLINE vint load_widened(const uint8_t *from, word left) {
    vbyte bytes = {0};
    if (left >= LANES) memcpy(&bytes, from, LANES);
    else bytes = load_bytes_upto(from, left);
#if defined(__AVX512F__)
    return (vint)_mm512_cvtepu8_epi32(left >= LANES ? _mm_loadu_si128((const void *)from)
                                                    : _mm512_castsi512_si128((xint)bytes));
#elif defined(__AVX2__)
    return (vint)_mm256_cvtepu8_epi32(left >= LANES ? _mm_loadl_epi64((const void *)from)
                                                    : _mm256_castsi256_si128((xint)bytes));
#elif defined(__ARM_NEON)
    return (vint)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)bytes))));
#else
    return (vint){bytes[0], bytes[1], bytes[2], bytes[3]};
#endif
}

#if defined(__aarch64__)

// A grid, ready for `narrow`. csrc/assembly reads it too.
struct rounding {
    int16x8_t floor, ceiling;
    vbyte zero;  // Flipped.
};

INLINE struct rounding rounding_to(const struct grid *grid) {
    return (struct rounding){
        .floor = vdupq_n_s16((int16_t)(grid->low - grid->zero)),
        .ceiling = vdupq_n_s16((int16_t)(grid->high - grid->zero)),
        .zero = splat_byte(grid->zero ^ grid->flip),
    };
}

INLINE int16x8_t whole_steps(const struct rounding *to, vfloat a, vfloat b) {
    const int16x8_t steps = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32((float32x4_t)a)), vcvtnq_s32_f32((float32x4_t)b));
    return vminq_s16(vmaxq_s16(steps, to->floor), to->ceiling);
}

// Four vectors of steps from the zero point, rounded to even and saturated, as one vector of bytes in the same order.
INLINE vbyte narrow(const struct rounding *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    return (vbyte)vuzp1q_u8((uint8x16_t)whole_steps(to, a, b), (uint8x16_t)whole_steps(to, c, d)) + to->zero;
}

#else

// A grid, ready for `narrow`.
struct rounding {
    vfloat floor, ceiling;
    vint zero;  // In both halves of each lane.
    vbyte low, flip;
};

INLINE struct rounding rounding_to(const struct grid *grid) {
    return (struct rounding){
        .floor = splat((float)(grid->low - grid->zero)),
        .ceiling = splat((float)(grid->high - grid->zero)),
        .zero = splat_int((int32_t)grid->zero * 0x10001),
        .low = splat_byte(grid->low),
        .flip = splat_byte(grid->flip),
    };
}

// Four vectors of steps from the zero point, rounded to even and saturated, as one vector of bytes in the same order.
INLINE vbyte narrow(const struct rounding *to, vfloat a, vfloat b, vfloat c, vfloat d) {
    vfloat steps[4] = {a, b, c, d};
#if defined(X86)
    xint whole[4];
    UNROLL for (int i = 0; i < 4; i++) whole[i] = X86(cvtps_epi32)(at_most(steps[i], to->ceiling));
    xint first = X86(adds_epi16)(X86(packs_epi32)(whole[0], whole[1]), (xint)to->zero);
    xint second = X86(adds_epi16)(X86(packs_epi32)(whole[2], whole[3]), (xint)to->zero);
    vint packed = (vint)X86(max_epu8)(X86(packus_epi16)(first, second), (xint)to->low);
    // Packing works within each 128 bits.
#if defined(__AVX512F__)
    packed = (vint)_mm512_permutexvar_epi32((xint)(vint){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15},
                                            (xint)packed);
#elif defined(__AVX2__)
    packed = (vint)_mm256_permutevar8x32_epi32((xint)packed, (xint)(vint){0, 4, 1, 5, 2, 6, 3, 7});
#endif
    return (vbyte)packed ^ to->flip;
#else
    // Adding 1.5 * 2^23 leaves the rounded value in the low bits.
    vint whole[4];
    UNROLL for (int i = 0; i < 4; i++) whole[i] = (vint)(clamp(steps[i], to->floor, to->ceiling) + 0x1.8p23f);
    vbyte packed;
#if defined(__ARM_NEON)
    int16x8_t first = vcombine_s16(vmovn_s32((int32x4_t)whole[0]), vmovn_s32((int32x4_t)whole[1]));
    int16x8_t second = vcombine_s16(vmovn_s32((int32x4_t)whole[2]), vmovn_s32((int32x4_t)whole[3]));
    packed = (vbyte)vcombine_s8(vmovn_s16(first), vmovn_s16(second));
#else
    for (int i = 0; i < BYTE_LANES; i++) packed[i] = (uint8_t)whole[i / LANES][i % LANES];
#endif
    return (packed + (uint8_t)to->zero[0]) ^ to->flip;
#endif
}

#endif

// `zero` is the zero point as it is stored.
INLINE void quantize_floats(uint8_t *y, const float *x, word count, float scale, uint8_t zero, word flip) {
    const struct rounding rounding = rounding_to(&(struct grid){zero ^ flip, 0, UINT8_MAX, flip});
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
