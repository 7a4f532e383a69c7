// The widest float vector of the instruction set being compiled, and the few operations that C's operators lack.
// No kernel reads or writes past a tensor: tails go through `load_part` and `store_part`.
#pragma once

#include "kernel.h"

#if defined(__AVX512F__)
#define LANES 16
#define REGISTERS 32
#elif defined(__AVX2__)
#define LANES 8
#define REGISTERS 16
#elif defined(__aarch64__)
#define LANES 4
#define REGISTERS 32
#else
#define LANES 4
#define REGISTERS 16
#endif

enum { INTEGER_PANEL_VECTORS = REGISTERS / 8 };

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));  // Also a mask: comparisons give 0 or -1 in each lane.
typedef float unaligned_vfloat __attribute__((vector_size(4 * LANES), aligned(4)));

INLINE vfloat load(const float *from) { return *(const unaligned_vfloat *)from; }
INLINE void store(float *to, vfloat value) { *(unaligned_vfloat *)to = value; }

INLINE vfloat splat(float value) {
#if defined(__AVX512F__)
    return _mm512_set1_ps(value);
#elif defined(__AVX2__)
    return _mm256_set1_ps(value);
#else
    return (vfloat){value, value, value, value};
#endif
}

INLINE vint lane_numbers(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vint result;
    memcpy(&result, numbers, sizeof result);
    return result;
}

// The first `count` lanes, from 0 to LANES. The others load as zero.
INLINE vfloat load_part(const float *from, word count) {
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(from, (__m256i)(lane_numbers() < (int32_t)count));
#else
    return (vfloat){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
#endif
}

INLINE void store_part(float *to, vfloat value, word count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), value);
#else
    // AVX2's masked store takes dozens of cycles on AMD processors.
    UNROLL for (int lane = 0; lane < LANES; lane++) if (lane < count) to[lane] = value[lane];
#endif
}

// A whole vector, or as much of one as the `left` floats that remain.
INLINE vfloat load_upto(const float *from, word left) { return left >= LANES ? load(from) : load_part(from, left); }

INLINE void store_upto(float *to, vfloat value, word left) {
    if (left >= LANES) store(to, value);
    else store_part(to, value, left);
}

INLINE vfloat choose(vint mask, vfloat yes, vfloat no) { return (vfloat)((mask & (vint)yes) | (~mask & (vint)no)); }

// a * b + c, fused where the processor can.
INLINE vfloat multiply_add(vfloat a, vfloat b, vfloat c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA)
    return (vfloat)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

// `value`, raised to `bound`, which is not NaN. A NaN in `value` stays.
INLINE vfloat at_least(vfloat value, vfloat bound) {
#if defined(__AVX512F__)
    return _mm512_max_ps(bound, value);
#elif defined(__AVX2__)
    return _mm256_max_ps(bound, value);
#elif defined(__SSE2__)
    return _mm_max_ps(bound, value);
#elif defined(__ARM_NEON)
    return (vfloat)vmaxq_f32((float32x4_t)bound, (float32x4_t)value);
#else
    return choose(bound > value, bound, value);
#endif
}

// `value`, lowered to `bound`, which is not NaN. A NaN in `value` stays.
INLINE vfloat at_most(vfloat value, vfloat bound) {
#if defined(__AVX512F__)
    return _mm512_min_ps(bound, value);
#elif defined(__AVX2__)
    return _mm256_min_ps(bound, value);
#elif defined(__SSE2__)
    return _mm_min_ps(bound, value);
#elif defined(__ARM_NEON)
    return (vfloat)vminq_f32((float32x4_t)bound, (float32x4_t)value);
#else
    return choose(bound < value, bound, value);
#endif
}

INLINE vfloat clamp(vfloat value, vfloat low, vfloat high) { return at_most(at_least(value, low), high); }

// These two give NaN if either side is NaN.
INLINE vfloat maximum(vfloat a, vfloat b) { return choose(b != b, b, at_least(a, b)); }
INLINE vfloat minimum(vfloat a, vfloat b) { return choose(b != b, b, at_most(a, b)); }

INLINE float sum_lanes(vfloat value) {
#if defined(__AVX512F__)
    return _mm512_reduce_add_ps(value);
#elif defined(__AVX2__)
    __m128 half = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
#else
    return (value[0] + value[2]) + (value[1] + value[3]);
#endif
}

INLINE float largest_lane(vfloat value) {
#if defined(__AVX512F__)
    return _mm512_reduce_max_ps(value);
#elif defined(__AVX2__)
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(value), _mm256_extractf128_ps(value, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
#else
    float most = value[0];
    UNROLL for (int lane = 1; lane < LANES; lane++) most = value[lane] > most ? value[lane] : most;
    return most;
#endif
}

INLINE bool any_lane(vint mask) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
    return _mm256_movemask_ps((vfloat)mask);
#else
    return (mask[0] | mask[2]) | (mask[1] | mask[3]);
#endif
}

// Whether the first `count` lanes are neither NaN nor infinite.
INLINE bool are_finite(vfloat value, word count) {
    const vfloat zeros = value * 0;
#if defined(__AVX512F__)
    return !_mm512_mask_cmp_ps_mask((__mmask16)((1u << count) - 1), zeros, zeros, _CMP_UNORD_Q);
#elif defined(__AVX2__)
    return !(_mm256_movemask_ps((vfloat)(zeros != zeros)) & ((1 << count) - 1));
#else
    return sum_lanes(choose(lane_numbers() < (int32_t)count, zeros, splat(0))) == 0;
#endif
}

#define HAS_MASKS (LANES == 16)

// As `load_upto` and `store_upto` for 1 to LANES floats, with no branch where masks are free.
INLINE vfloat load_last(const float *from, word count) {
    return HAS_MASKS ? load_part(from, count) : load_upto(from, count);
}

INLINE void store_last(float *to, vfloat value, word count) {
    if (HAS_MASKS) store_part(to, value, count);
    else store_upto(to, value, count);
}

// Stops the compiler from loading a value again for each use, which x86's memory operands tempt it to.
INLINE vfloat in_register(vfloat value) {
#if defined(__SSE2__)
    __asm__("" : "+v"(value));
#endif
    return value;
}

// Transposes LANES vectors. Each round interleaves the first half of the rows with the second.
INLINE void transpose_square(vfloat rows[LANES]) {
    const vint low = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES, high = low + LANES / 2;
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        vfloat mixed[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
#if defined(__clang__)
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                mixed[2 * i][lane] = rows[i + lane % 2 * LANES / 2][low[lane] % LANES];
                mixed[2 * i + 1][lane] = rows[i + lane % 2 * LANES / 2][high[lane] % LANES];
            }
#else
            mixed[2 * i] = __builtin_shuffle(rows[i], rows[i + LANES / 2], low);
            mixed[2 * i + 1] = __builtin_shuffle(rows[i], rows[i + LANES / 2], high);
#endif
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
}
