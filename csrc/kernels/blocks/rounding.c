// Turns activations into bytes, with a scale for each chunk.
#include <float.h>
#include <math.h>

#include "strips.h"

enum { CHUNK_VECTORS = CHUNK / LANES, MOST_STEPS = 127 };

// For numbers under 2^22. Adding this leaves the nearest whole number in the low bits.
static const float ROUNDER = 0x1.8p23f;

INLINE void store_steps(int8_t *to, const vint *whole) {
#if defined(__AVX512F__)
    UNROLL for (int i = 0; i < CHUNK_VECTORS; i++)
        _mm_storeu_si128((__m128i *)to + i, _mm512_cvtepi32_epi8((xint)whole[i]));
#elif defined(X86)
    UNROLL for (int i = 0; i < CHUNK_VECTORS; i += 4) {
        const xint first = X86(packs_epi32)((xint)whole[i], (xint)whole[i + 1]);
        xint bytes = X86(packs_epi16)(first, X86(packs_epi32)((xint)whole[i + 2], (xint)whole[i + 3]));
#if defined(__AVX2__)
        bytes = _mm256_permutevar8x32_epi32(bytes, (xint)(vint){0, 4, 1, 5, 2, 6, 3, 7});
#endif
        memcpy(to + i * LANES, &bytes, sizeof bytes);
    }
#elif defined(__ARM_NEON)
    UNROLL for (int i = 0; i < CHUNK_VECTORS; i += 2) {
        const int16x8_t shorts = vcombine_s16(vmovn_s32((int32x4_t)whole[i]), vmovn_s32((int32x4_t)whole[i + 1]));
        vst1_s8(to + i * LANES, vmovn_s16(shorts));
    }
#else
    for (int i = 0; i < CHUNK; i++) to[i] = (int8_t)whole[i / LANES][i % LANES];
#endif
}

// The largest magnitude. Compared as integers, NaN is larger than any.
INLINE float largest_of(const vfloat *values) {
    vint most = {0};
    UNROLL for (int i = 0; i < CHUNK_VECTORS; i++) {
        const vint size = (vint)values[i] & INT32_MAX;
        most = (vint)choose(size > most, (vfloat)size, (vfloat)most);
    }
    return are_finite((vfloat)most, LANES) ? largest_lane((vfloat)most) : NAN;
}

INLINE void round_chunk(int digits, bool has_halves, const float *x, struct rounded *to) {
    vfloat rest[CHUNK_VECTORS], halves[2] = {splat(0), splat(0)};
    UNROLL for (int i = 0; i < CHUNK_VECTORS; i++) rest[i] = load(x + i * LANES);
    const float largest = largest_of(rest);
    // A scale that would be subnormal is taken as zero, as subnormal numbers are in other products.
    const float inverse = largest >= FLT_MIN * MOST_STEPS ? MOST_STEPS / largest : 0;
    float worth = 1;
    UNROLL for (int digit = 0; digit < digits; digit++, worth /= DIGIT_BASE) {
        vint whole[CHUNK_VECTORS];
        UNROLL for (int i = 0; i < CHUNK_VECTORS; i++) {
            rest[i] = in_register(rest[i] * (digit ? DIGIT_BASE : inverse));
            const vfloat shifted = rest[i] + ROUNDER, steps = shifted - ROUNDER;
            whole[i] = (vint)((vuint)shifted - (vuint)splat(ROUNDER));
            halves[2 * i / CHUNK_VECTORS] += steps * worth;
            rest[i] -= steps;
        }
        store_steps(to[digit].steps, whole);
    }
    to->scale = largest * (1.0f / MOST_STEPS);
    to->sums[0] = sum_lanes(has_halves ? halves[0] : halves[0] + halves[1]);
    to->sums[1] = has_halves ? sum_lanes(halves[1]) : 0;
}

INLINE void round_row(int digits, const struct round_rows *args, word row) {
    const float *x = args->x + row * args->k;
    struct rounded *to = args->rounded + row * divide_up(args->k, CHUNK) * digits;
    float last[CHUNK];
    for (word left = args->k; left > 0; left -= CHUNK, x += CHUNK, to += digits) {
        if (left < CHUNK) memcpy(memset(last, 0, sizeof last), x, (size_t)left * sizeof(float));
        round_chunk(digits, args->block == SHORT_BLOCK, left < CHUNK ? last : x, to);
    }
}

static struct schedule schedule_rounding(struct round_rows *args, const struct sharing *sharing) {
    if (args->digits > 1 && args->m > MOST_ROWS_IN_DIGITS) return (struct schedule){0};
    return in_tasks(sharing, args->m, args->k * args->digits);
}

KERNEL(round_rows, struct round_rows, schedule_rounding) {
    const struct span rows = share(task, args->m);
    for (word row = rows.begin; row < rows.end; row++) {
        if (args->digits == 1) round_row(1, args, row);
        else round_row(DIGITS, args, row);
    }
}
