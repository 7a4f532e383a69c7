// The scalar functions of `map`, named op_dtype. Bool uses those of uint8.
#include <tgmath.h>

#include "types.h"

#define FOR_NUMBERS(type)                          \
    BINARY(add_##type, type, type, a + b)          \
    BINARY(sub_##type, type, type, a - b)          \
    BINARY(mul_##type, type, type, a * b)          \
    BINARY(max_##type, type, type, LARGER(a, b))   \
    BINARY(min_##type, type, type, SMALLER(a, b))  \
    BINARY(eq_##type, type, uint8, a == b)         \
    BINARY(lt_##type, type, uint8, a < b)          \
    BINARY(le_##type, type, uint8, a <= b)         \
    UNARY(neg_##type, type, type, -a)
EACH_NUMBER(FOR_NUMBERS)

static uint64 power(uint64 base, uint64 exponent) {
    uint64 result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static uint64 signed_power(int64 base, int64 exponent) {
    if (exponent >= 0) return power((uint64)base, (uint64)exponent);
    return base == 1 || base == -1 ? power((uint64)base, exponent & 1) : 0;
}

#define FITS(shift, type) ((uint64)(shift) < 8 * sizeof(type))

// Dividing the lowest value by -1 traps on x86.
#define FOR_SIGNED(type)                                                      \
    BINARY(div_##type, type, type, b == 0 ? 0 : b == -1 ? -a : a / b)         \
    BINARY(rem_##type, type, type, b == 0 || b == -1 ? 0 : a % b)             \
    BINARY(pow_##type, type, type, signed_power(a, b))                        \
    BINARY(shl_##type, type, type, FITS(b, type) ? (uint64)a << b : 0)        \
    BINARY(shr_##type, type, type, FITS(b, type) ? a >> b : -(a < 0))         \
    UNARY(abs_##type, type, type, a < 0 ? -a : a)                             \
    UNARY(sign_##type, type, type, (a > 0) - (a < 0))
EACH_SIGNED(FOR_SIGNED)

#define FOR_UNSIGNED(type)                                             \
    BINARY(div_##type, type, type, b == 0 ? 0 : a / b)                 \
    BINARY(rem_##type, type, type, b == 0 ? 0 : a % b)                 \
    BINARY(pow_##type, type, type, power(a, b))                        \
    BINARY(shl_##type, type, type, FITS(b, type) ? (uint64)a << b : 0) \
    BINARY(shr_##type, type, type, FITS(b, type) ? a >> b : 0)         \
    UNARY(abs_##type, type, type, a)                                   \
    UNARY(sign_##type, type, type, a != 0)
EACH_UNSIGNED(FOR_UNSIGNED)

// These only move bits, so the unsigned type serves every type of its width.
#define FOR_WIDTHS(type)                                          \
    BINARY(and_##type, type, type, a & b)                         \
    BINARY(or_##type, type, type, a | b)                          \
    BINARY(xor_##type, type, type, a ^ b)                         \
    UNARY(not_##type, type, type, ~a)                             \
    ROW_FUNCTION(where_##type) {                                  \
        const uint8 *condition = operands[0];                     \
        const type *first = operands[1], *second = operands[2];   \
        INDEPENDENT for (word i = 0; i < count; i++) {            \
            type a = first[i], b = second[i];                     \
            ((type *)results)[i] = condition[i] ? a : b;          \
        }                                                         \
    }
EACH_UNSIGNED(FOR_WIDTHS)
UNARY(not_bool, uint8, uint8, !a)

// While the quotient is this small, double precision finds the remainder exactly, and much sooner than the library.
INLINE float32 remainder_float32(float32 a, float32 b) {
    const float64 quotient = (float64)a / b;
    if (!(fabs(quotient) < 0x1p27) || isinf(b)) return fmod(a, b);
    return copysign((float32)(a - (float64)(int32)quotient * b), a);
}

INLINE float64 remainder_float64(float64 a, float64 b) { return fmod(a, b); }

#define FROM_LIBM(name, type) UNARY(name##_##type, type, type, name(a))
#define FOR_FLOATS(type)                                                                        \
    BINARY(div_##type, type, type, a / b)                                                       \
    BINARY(rem_##type, type, type, remainder_##type(a, b))                                      \
    BINARY(pow_##type, type, type, pow(a, b))                                                   \
    BINARY(atan2_##type, type, type, atan2(a, b))                                               \
    UNARY(abs_##type, type, type, fabs(a))                                                      \
    UNARY(sign_##type, type, type, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a)                     \
    UNARY(round_##type, type, type, rint(a))                                                    \
    UNARY(isnan_##type, type, uint8, a != a)                                                    \
    FROM_LIBM(floor, type) FROM_LIBM(ceil, type) FROM_LIBM(sqrt, type)                          \
    FROM_LIBM(exp, type) FROM_LIBM(log, type) FROM_LIBM(erf, type)                              \
    FROM_LIBM(sin, type) FROM_LIBM(cos, type) FROM_LIBM(tan, type)                              \
    FROM_LIBM(asin, type) FROM_LIBM(acos, type) FROM_LIBM(atan, type)                           \
    FROM_LIBM(sinh, type) FROM_LIBM(cosh, type) FROM_LIBM(tanh, type)                           \
    FROM_LIBM(asinh, type) FROM_LIBM(acosh, type) FROM_LIBM(atanh, type)
EACH_FLOAT(FOR_FLOATS)
