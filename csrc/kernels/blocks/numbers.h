// Scales, offsets and weights of any `number_type`, as floats.
#pragma once

#include "../../interface/blocks.h"
#include "../integer/bytes.h"

typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));

INLINE word width_of(word type) { return type == FLOAT32_NUMBERS ? 4 : type >= INT8_NUMBERS ? 1 : 2; }

INLINE vuint load_words(const char *from) {
#if defined(__AVX512F__)
    return (vuint)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
#elif defined(__AVX2__)
    return (vuint)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
#elif defined(__SSE2__)
    return (vuint)_mm_unpacklo_epi16(_mm_loadl_epi64((const void *)from), _mm_setzero_si128());
#elif defined(__ARM_NEON)
    return (vuint)vmovl_u16(vld1_u16((const uint16_t *)from));
#else
    uint16_t words[LANES];
    memcpy(words, from, sizeof words);
    return (vuint){words[0], words[1], words[2], words[3]};
#endif
}

INLINE vfloat load_float16(const char *from) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif defined(__AVX2__)
    vfloat floats;  // Every processor with AVX2 has this instruction, but the compiler does not know that.
    __asm__("vcvtph2ps %1, %0" : "=x"(floats) : "m"(*(const char(*)[16])from));
    return floats;
#elif defined(__aarch64__)
    return (vfloat)vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16((const uint16_t *)from)));
#else
    enum { SIGN = 0x8000, LEAST_NORMAL = 0x400, INFINITE = 0x7c00, EXPONENT_GAP = 112 << 23 };
    const vuint halves = load_words(from);
    const vint size = (vint)halves & ~SIGN;
    const vint normal = (size << 13) + EXPONENT_GAP + ((size >= INFINITE) & EXPONENT_GAP);
    const vfloat positive = choose(size < LEAST_NORMAL, to_float(size) * 0x1p-24f, (vfloat)normal);
    return (vfloat)((vuint)positive | (halves & SIGN) << 16);
#endif
}

// Vector `index` of an array.
INLINE vfloat load_numbers(word type, const char *array, word index) {
    if (type == FLOAT16_NUMBERS) return load_float16(array + index * 2 * LANES);
    if (type == FLOAT32_NUMBERS) return load((const float *)array + index * LANES);
    if (type == BFLOAT16_NUMBERS) return (vfloat)(load_words(array + index * 2 * LANES) << 16);
    const vint bytes = load_widened((const uint8_t *)array + index * LANES, LANES);
    return to_float(type == INT8_NUMBERS ? (bytes ^ 128) - 128 : bytes);
}
