// Elementary functions of a vector, good to a few units in the last place. Each keeps NaN.
// The polynomials are minimax fits on the stated ranges, highest power first.
#pragma once

#include "vector.h"

#define INFINITE __builtin_inff()

#define POLYNOMIAL(x, ...) \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vfloat polynomial(vfloat x, const float *coefficients, int count) {
    vfloat sum = splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

INLINE vfloat vabs(vfloat x) { return (vfloat)((vint)x & INT32_MAX); }

// `magnitude`, which is not negative, with the sign of `x`.
INLINE vfloat with_sign(vfloat magnitude, vfloat x) { return (vfloat)((vint)magnitude | ((vint)x & INT32_MIN)); }

INLINE vfloat vsqrt(vfloat x) {
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(x);
#else
    UNROLL for (int lane = 0; lane < LANES; lane++) x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
}

// Adding this to a small float rounds it to a whole number, which is left in the low bits.
#define ROUNDER 12582912.0f

// The whole number in a float that ROUNDER was added to. The barrier stops a compiler from cancelling the two.
INLINE vfloat unround(vfloat rounded) {
#if defined(__arm__)
    __asm__("" : "+m"(rounded));
#endif
    return rounded - ROUNDER;
}

// x * 2^n, where `rounded` is n + ROUNDER and n is from -252 to 254.
INLINE vfloat times_power_of_two(vfloat x, vfloat rounded) {
#if defined(__AVX512F__)
    return _mm512_scalef_ps(x, unround(rounded));
#else
    vint n = (vint)rounded - (vint)splat(ROUNDER), half = n >> 1;
    return x * (vfloat)((half + 127) << 23) * (vfloat)((n - half + 127) << 23);
#endif
}

// The same in fewer steps, for n from -126 to 127. With 128 it may be infinite.
INLINE vfloat times_normal_power(vfloat x, vfloat rounded) {
#if defined(__AVX512F__)
    return times_power_of_two(x, rounded);
#else
    return x * (vfloat)(((vint)rounded << 23) + (127 << 23));
#endif
}

// 2^x for x from -126 to 127, with no checks.
INLINE vfloat vexp2_bounded(vfloat x) {
    vfloat rounded = x + ROUNDER, fraction = x - unround(rounded);
    vfloat power = POLYNOMIAL(fraction, 0.00132647459f, 0.00967152044f, 0.0555073395f, 0.240222424f, 0.693147004f, 1);
    return times_normal_power(power, rounded);
}

// e^x over a power of two, whose exponent plus ROUNDER goes in `rounded`.
INLINE vfloat exp_mantissa(vfloat x, vfloat *rounded) {
    *rounded = multiply_add(x, splat(1.44269504f), splat(ROUNDER));
    vfloat n = unround(*rounded);
    vfloat rest = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
    return POLYNOMIAL(rest, 0.0082903197f, 0.0418979973f, 0.166676372f, 0.499991477f, 0.999999702f, 1);
}

// e^x for x of at most 89.
INLINE vfloat vexp_bounded(vfloat x) {
    vfloat rounded, mantissa = exp_mantissa(at_least(x, splat(-110)), &rounded);
    return times_power_of_two(mantissa, rounded);
}

INLINE vfloat vexp(vfloat x) { return vexp_bounded(at_most(x, splat(89))); }

// 1 + e^-x, to divide by. Beside the 1 no tiny power counts, and from 2^127.5 on it may be infinite.
INLINE vfloat one_plus_decay(vfloat x) {
    vfloat rounded, mantissa = exp_mantissa(-clamp(x, splat(-89), splat(20)), &rounded);
    return 1 + times_normal_power(mantissa, rounded);
}

INLINE vfloat vsigmoid(vfloat x) { return 1 / one_plus_decay(x); }

INLINE vfloat vtanh(vfloat x) {
    vfloat size = vabs(x), square = x * x;
    vfloat series = POLYNOMIAL(square, -0.005716966f, 0.0206505209f, -0.0537434779f, 0.133314908f, -0.333332837f);
    vfloat large = 1 - 2 / (vexp2_bounded(at_most(size, splat(10)) * 2.88539008f) + 1);
    return with_sign(choose(size < 0.625f, multiply_add(size * square, series, size), large), x);
}

INLINE vfloat verf(vfloat x) {
    vfloat size = at_most(vabs(x), splat(4));
    vfloat small = size * POLYNOMIAL(size * size, 7.88904799e-05f, -0.000802082184f, 0.00518953335f, -0.0268544443f,
                                     0.112836003f, -0.37612626f, 1.12837911f);
    // log2(erfc(x)) on [1, 4].
    vfloat tail = POLYNOMIAL(size, 0.000267730386f, -0.00424099434f, 0.0314585827f, -0.148651838f, -0.920764625f,
                             -1.62597537f, -0.000510243757f);
    return with_sign(choose(size < 1, small, 1 - vexp2_bounded(tail)), x);
}

// Within 2e-7 of x * P(Z < x) for a standard normal Z, which is max(x, 0) - |x| * P(Z > |x|).
INLINE vfloat vgelu(vfloat x) {
    vfloat size = at_most(vabs(x), splat(6));
    // log2(P(Z > x)) on [0, 6].
    vfloat tail = POLYNOMIAL(size, 2.50327648e-05f, -0.000699154509f, 0.00785377808f, -0.0530702919f, -0.459014058f,
                             -1.15112889f, -0.999999523f);
    return multiply_add(-size, vexp2_bounded(tail), at_least(x, splat(0)));
}

// log(1 + x) for x from 0 to 1, as 2 * atanh(x / (2 + x)).
INLINE vfloat vlog1p_bounded(vfloat x) {
    vfloat ratio = x / (2 + x);
    return ratio * POLYNOMIAL(ratio * ratio, 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2);
}
