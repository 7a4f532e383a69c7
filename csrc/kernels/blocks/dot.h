// Sums of products of a quad of weights and four steps of a row. A file may define these before it includes this:
//
//     QUADS    VNNI, or Arm's dot product: straight into 32 bits. Python checks that the processor has it.
//     MATRIX   with QUADS, Arm's i8mm for many rows.
//
// Without them, products are summed in 16 bits for as long as they fit.
#pragma once

#include "strips.h"
#if defined(QUADS) && defined(__aarch64__)
#include "../arm/jobs.h"
#define HAS_BLOCK_ROUTINES
_Static_assert(sizeof(struct rounded) == ROUNDED_BYTES, "csrc/assembly steps through rows by this");
#endif

typedef int16_t vshort __attribute__((vector_size(4 * LANES)));

// Elsewhere, bytes are no faster to multiply than floats. Code for them is kept short, and digits are not used.
#if defined(__AVX2__) || defined(__aarch64__)
enum { HAS_FAST_BYTES = true };
#else
enum { HAS_FAST_BYTES = false };
#endif

// Stops the compiler from reordering a chain of sums, which would keep more values than there are registers.
INLINE vint pinned(vint sums) {
#if defined(__SSE2__)
    __asm__("" : "+v"(sums));
#endif
    return sums;
}

INLINE vint four_steps(const struct rounded *row, int quad) {
    int32_t steps;
    memcpy(&steps, row->steps + 4 * quad, sizeof steps);
    return splat_int(steps);
}

#if defined(QUADS)

// x86 multiplies unsigned weights by signed steps. Arm takes both signed.
#if defined(__aarch64__)
enum { HAS_SIGNED_BYTES = true };
#else
enum { HAS_SIGNED_BYTES = false };
#endif

INLINE int run_of(__attribute__((unused)) int bits) { return QUADS_IN_CHUNK; }
INLINE vint end_run(vint partial) { return partial; }

// Assembly lets these instructions be used in a library that must load without them.
INLINE vint add_quad(__attribute__((unused)) int run, vint partial, vbyte weights, const struct rounded *row,
                     int quad) {
#if defined(__aarch64__)
    const vbyte steps = load_bytes(row->steps + quad / 4 * 16);
#define BY_LANE(lane)                                                              \
    if (quad % 4 == lane)                                                          \
    __asm__(".arch armv8.4-a+simd+dotprod\n\tsdot %0.4s, %1.16b, %2.4b[" #lane "]" \
            : "+w"(partial) : "w"(weights), "w"(steps))
    BY_LANE(0);
    BY_LANE(1);
    BY_LANE(2);
    BY_LANE(3);
#elif LANES == 8
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(partial) : "x"(weights), "x"(four_steps(row, quad)));
#else
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(weights), "v"(four_steps(row, quad)));
#endif
    return partial;
}

#else

enum { HAS_SIGNED_BYTES = true };

// How many quads fit a sum of 16 bits, to which each adds two products of a code and at most 127.
INLINE int run_of(int bits) { return bits <= 4 ? 8 : bits == 5 ? 4 : bits == 6 ? 2 : 1; }

// The sums of neighbouring products. Only in a run of 1 may weights be negative.
INLINE vshort pairs_of(__attribute__((unused)) int run, vbyte weights, vint steps) {
#if defined(__AVX2__)
    xint sizes = (xint)weights, factors = (xint)steps;
    if (run == 1) {
#if defined(__AVX512F__)
        factors = _mm512_mask_sub_epi8(factors, _mm512_movepi8_mask(sizes), _mm512_setzero_si512(), factors);
#else
        factors = _mm256_sign_epi8(factors, sizes);
#endif
        sizes = X86(abs_epi8)(sizes);
    }
    return (vshort)X86(maddubs_epi16)(sizes, factors);
#elif defined(__aarch64__)
    const int8x16_t a = (int8x16_t)weights, b = (int8x16_t)steps;
    return (vshort)vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
#elif defined(__ARM_NEON)
    const int8x16_t a = (int8x16_t)weights, b = (int8x16_t)steps;
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b)), high = vmull_s8(vget_high_s8(a), vget_high_s8(b));
    return (vshort)vcombine_s16(vpadd_s16(vget_low_s16(low), vget_high_s16(low)),
                                vpadd_s16(vget_low_s16(high), vget_high_s16(high)));
#else
    const vshort a = (vshort)weights, b = (vshort)steps;
    return ((vshort)((vword)a << 8) >> 8) * ((vshort)((vword)b << 8) >> 8) + (a >> 8) * (b >> 8);
#endif
}

INLINE vint add_quad(int run, vint partial, vbyte weights, const struct rounded *row, int quad) {
    const vshort pairs = pairs_of(run, weights, four_steps(row, quad));
    return pinned((vint)((vshort)partial + pairs));
}

INLINE vint end_run(vint partial) {
#if defined(X86)
    return (vint)X86(madd_epi16)((xint)partial, X86(set1_epi16)(1));
#elif defined(__ARM_NEON)
    return (vint)vpaddlq_s16((int16x8_t)partial);
#else
    return ((vint)((vuint)partial << 16) >> 16) + (partial >> 16);
#endif
}

#endif

// A quad as `add_quad` takes it, and a code less its byte there.
INLINE vbyte operand_of(int bits, const vbyte *chunk, int quad) {
    return quad_of(bits, chunk, quad) ^ splat_byte(bits == 8 && !HAS_SIGNED_BYTES ? BYTE_BIAS : 0);
}

INLINE word operand_bias(word bits) { return bits == 8 && HAS_SIGNED_BYTES ? BYTE_BIAS : 0; }

// Adds a stretch to a total, given the products of its bytes and steps.
INLINE vfloat add_stretch(vfloat total, vfloat products, const struct meaning *meaning, const struct rounded *row,
                          int stretch) {
    const vfloat in_steps = multiply_add(products, meaning->scale, meaning->offset * row->sums[stretch]);
    return multiply_add(in_steps, splat(row->scale), total);
}
