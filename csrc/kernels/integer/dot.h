// The step that integer layers are made of: each 32-bit lane gains the dot product of DEPTH inputs and DEPTH weights.
// A file defines one of these before it includes a layer, and so compiles that layer for one way to multiply:
//
//     WORDS   two 16-bit products. Exact on any processor.
//     QUADS   four 8-bit products in one instruction: VNNI, or Arm's dot product. Python checks that it is there.
//     PAIRS   four 8-bit products on x86, summed in 16-bit pairs first. Python checks that no pair can saturate.
//     MATRIX  with QUADS, Arm's i8mm for dense layers.
#pragma once

#include "bytes.h"

#if defined(WORDS)
#define DEPTH 2
typedef int16_t input;
typedef int16_t weight;
#elif defined(__aarch64__)
#define DEPTH 4
#define SIGNED_INPUTS
typedef int8_t input;
typedef int8_t weight;
#else
#define DEPTH 4
typedef uint8_t input;
typedef int8_t weight;
#endif

#if defined(WORDS)
_Static_assert(DEPTH == WORDS_DEPTH, "Python packs for this depth");
#else
_Static_assert(DEPTH == QUADS_DEPTH && DEPTH == PAIRS_DEPTH, "Python packs for this depth");
#endif

// The flip that makes an `input` of a byte, given the one that makes it unsigned.
INLINE uint8_t input_flip(word flip) {
#if defined(SIGNED_INPUTS)
    flip ^= 0x80;
#endif
    return (uint8_t)flip;
}

#if defined(__ARM_NEON)
// The first halves of all lanes, then the second halves.
INLINE int16x8_t unzipped(vint pairs) {
#if defined(__aarch64__)
    return (int16x8_t)vqtbl1q_u8((uint8x16_t)pairs, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
#else
    return vcombine_s16(vmovn_s32((int32x4_t)pairs), vshrn_n_s32((int32x4_t)pairs, 16));
#endif
}
#endif

// Assembly lets these instructions be used in a library that must load without them. It also keeps sums in place,
// where GCC would copy or spill them.
INLINE vint dot(vint sums, vint inputs, vint weights) {
#if defined(QUADS) && defined(__aarch64__)
    __asm__(".arch armv8.4-a+simd+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(inputs), "w"(weights));
#elif defined(QUADS) && LANES == 8
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#elif defined(QUADS)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#elif defined(PAIRS)
    vint products = (vint)X86(madd_epi16)(X86(maddubs_epi16)((xint)inputs, (xint)weights), X86(set1_epi16)(1));
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(products));
#elif defined(__AVX2__)
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(X86(madd_epi16)((xint)inputs, (xint)weights)));
#elif defined(X86)
    sums += (vint)X86(madd_epi16)((xint)inputs, (xint)weights);
#elif defined(__ARM_NEON)
    int16x8_t a = unzipped(inputs), b = unzipped(weights);
    sums = (vint)vmlal_s16(vmlal_s16((int32x4_t)sums, vget_low_s16(a), vget_low_s16(b)), vget_high_s16(a),
                           vget_high_s16(b));
#else
    sums += (inputs & 0xffff) * ((weights << 16) >> 16) + (inputs >> 16) * (weights >> 16);
#endif
    return sums;
}
