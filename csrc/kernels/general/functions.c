// Functions of float32 that the C library has only one number at a time. Each is good to a few units in the last place,
// and leaves to the library the numbers outside its range.
#include <math.h>

#include "../math.h"
#include "types.h"

typedef double vdouble __attribute__((vector_size(8 * LANES)));

#define QUARTER_TURN 1.57079637f

INLINE vfloat vlog(vfloat x) {
    const vint exponent = ((vint)x - 0x3f3504f3) >> 23;  // It leaves a mantissa from sqrt(1/2) to sqrt(2).
    const vfloat excess = (vfloat)((vint)x - exponent * (1 << 23)) - 1;
    const vfloat power = __builtin_convertvector(exponent, vfloat);
    const vfloat ratio = excess / (2 + excess), square = ratio * ratio;
    const vfloat tail = square * POLYNOMIAL(square, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3);
    const vfloat fraction = multiply_add(ratio, tail - excess, excess);
    return multiply_add(power, splat(0.693359375f), multiply_add(power, splat(-2.12194440e-4f), fraction));
}

// The sine of x plus so many quarter turns. Whole quarter turns are taken from x in double precision.
INLINE vfloat turned_sine(vfloat x, int quarters) {
    const vfloat rounded = multiply_add(x, splat(0.636619772f), splat(ROUNDER));
    const vdouble turns = __builtin_convertvector(unround(rounded), vdouble);
    const vdouble near = __builtin_convertvector(x, vdouble) - turns * 1.57079632673412561417;
    const vdouble wide = near - turns * 6.077100506506192e-11;
    const vfloat rest = __builtin_convertvector(wide, vfloat), square = rest * rest;
    const vfloat sine = rest * POLYNOMIAL(square, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1);
    const vfloat cosine = POLYNOMIAL(square, -1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1);
    const vint quadrant = (vint)rounded + quarters;
    return (vfloat)((vint)choose((quadrant & 1) != 0, cosine, sine) ^ (((quadrant & 2) != 0) & INT32_MIN));
}

// The angle of (x, y), of which neither is negative and one is finite and not zero.
INLINE vfloat angle_of(vfloat y, vfloat x) {
    const vint is_steep = y > x * 2.41421356f, is_middle = y > x * 0.414213562f;
    const vfloat above = choose(is_steep, -x, choose(is_middle, y - x, y));
    const vfloat ratio = above / choose(is_steep, y, choose(is_middle, y + x, x)), square = ratio * ratio;
    const vfloat series =
        POLYNOMIAL(square, 1.0f / 17, -1.0f / 15, 1.0f / 13, -1.0f / 11, 1.0f / 9, -1.0f / 7, 0.2f, -1.0f / 3);
    const vfloat base = choose(is_steep, splat(QUARTER_TURN), choose(is_middle, splat(QUARTER_TURN / 2), splat(0)));
    return base + multiply_add(ratio * square, series, ratio);
}

// With FMA the square is not rounded. GCC would turn the product into that on 32-bit Arm, but with the rounding.
INLINE vfloat other_side(vfloat x) {
#if defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA)
    return vsqrt(multiply_add(-x, x, splat(1)));
#else
    return vsqrt((1 - x) * (1 + x));
#endif
}

INLINE vfloat vacos(vfloat x) {
    const vfloat angle = angle_of(other_side(x), vabs(x));
    return choose(x < 0, 2 * QUARTER_TURN - angle, angle);
}

#define QUICK(name, expression, is_in_range)                                                  \
    INLINE vfloat name##_of(vfloat x) {                                                       \
        vfloat y = expression;                                                                \
        const vint is_outside = ~(is_in_range);                                               \
        if (__builtin_expect(any_lane(is_outside), 0))                                        \
            for (int i = 0; i < LANES; i++) y[i] = is_outside[i] ? name##f(x[i]) : y[i];      \
        return y;                                                                             \
    }                                                                                         \
    ROW_FUNCTION(quick_##name) {                                                              \
        const float *x = operands[0];                                                         \
        for (word i = 0; i < count; i += LANES)                                               \
            store_upto((float *)results + i, name##_of(load_upto(x + i, count - i)), count - i); \
    }

// Such a number is its own angle. Arithmetic on 32-bit NEON would lose it if it is subnormal.
INLINE vint is_tiny(vfloat x) { return vabs(x) < 1e-20f; }

QUICK(log, vlog(x), (x > 1e-37f) & (x < 1e38f))
QUICK(sin, choose(x == 0, x, turned_sine(x, 0)), vabs(x) < 1e5f)
QUICK(cos, turned_sine(x, 1), vabs(x) < 1e5f)
QUICK(atan, choose(is_tiny(x), x, with_sign(angle_of(vabs(x), splat(1)), x)), vabs(x) < 1e30f)
QUICK(asin, choose(is_tiny(x), x, with_sign(angle_of(vabs(x), other_side(x)), x)), vabs(x) <= 1)
QUICK(acos, vacos(x), vabs(x) <= 1)
