// Element types by their numpy names, and the functions over rows of them that general kernels are built from.
#pragma once

#include "../kernel.h"

typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef uint8_t uint8;
typedef uint16_t uint16;
typedef uint32_t uint32;
typedef uint64_t uint64;
typedef float float32;
typedef double float64;

#define EACH_SIGNED(define) define(int8) define(int16) define(int32) define(int64)
#define EACH_UNSIGNED(define) define(uint8) define(uint16) define(uint32) define(uint64)
#define EACH_INTEGER(define) EACH_SIGNED(define) EACH_UNSIGNED(define)
#define EACH_FLOAT(define) define(float32) define(float64)
#define EACH_NUMBER(define) EACH_INTEGER(define) EACH_FLOAT(define)

// These keep a NaN from either side.
#define LARGER(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define SMALLER(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
#pragma GCC diagnostic ignored "-Wtautological-compare"

#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// Python finds a row function by name, as it does a kernel, and passes its address to a step.
#define ROW_FUNCTION(name)                                                                            \
    static row_function name##_row;                                                                   \
    REGISTER(name, NULL, (void (*)(const void *, const struct task *))(void (*)(void))name##_row, NULL) \
    static void name##_row(word count, void *results, const void *const *operands)

#define UNARY(name, type, result, expression)          \
    ROW_FUNCTION(name) {                               \
        const type *first = operands[0];               \
        INDEPENDENT for (word i = 0; i < count; i++) { \
            type a = first[i];                         \
            ((result *)results)[i] = (result)(expression); \
        }                                              \
    }

#define BINARY(name, type, result, expression)                   \
    ROW_FUNCTION(name) {                                         \
        const type *first = operands[0], *second = operands[1];  \
        INDEPENDENT for (word i = 0; i < count; i++) {           \
            type a = first[i], b = second[i];                    \
            ((result *)results)[i] = (result)(expression);       \
        }                                                        \
    }
