// The instructions of Intel's matrix unit.
#pragma once

#include "../kernel.h"

enum { AMX_ROWS = 16 };

struct amx_shapes {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
};

// Tests define these in plain C, for processors that lack the unit.
#if !defined(AMX_STAND_IN)
#define AMX_CONFIGURE(shapes) __asm__ volatile("ldtilecfg %0" : : "m"(shapes))
#define AMX_RELEASE() __asm__ volatile("tilerelease")
#define AMX_ZERO(to) __asm__ volatile("tilezero %tmm" #to)
#define AMX_LOAD(to, from, stride) \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #to : : "r"(from), "r"((word)(stride)) : "memory")
// For what is read once: it leaves the first-level cache to the other operand.
#define AMX_STREAM(to, from, stride) \
    __asm__ volatile("tileloaddt1 (%0,%1), %%tmm" #to : : "r"(from), "r"((word)(stride)) : "memory")
#define AMX_STORE(to, stride, from) \
    __asm__ volatile("tilestored %%tmm" #from ", (%0,%1)" : : "r"(to), "r"((word)(stride)) : "memory")
#define AMX_DOT(to, inputs, weights) __asm__ volatile("tdpbusd %tmm" #weights ", %tmm" #inputs ", %tmm" #to)
#endif
