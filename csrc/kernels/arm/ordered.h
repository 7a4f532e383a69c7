// Instructions that the compiler leaves in the order in which they are written. Left to itself, it moves each load to
// just before its use, where an in-order core has to wait for it.
//
// The compiler does not know what these loads read, so a barrier or an indirect call must follow the writing of it.
#pragma once

#include "../vector.h"

INLINE vint load_in_turn(uintptr_t base, word offset) {
    vint loaded;
    if (__builtin_constant_p(offset) && !offset) __asm__ volatile("ldr %q0, [%1]" : "=w"(loaded) : "r"(base));
    else __asm__ volatile("ldr %q0, [%1, %2]" : "=w"(loaded) : "r"(base), "r"(offset));
    return loaded;
}

// Has an address worked out here, and not just before its use.
INLINE uintptr_t address_in_turn(uintptr_t address) {
    __asm__ volatile("" : "+r"(address));
    return address;
}

INLINE vfloat add_in_turn(vfloat sum, vfloat a, vfloat b) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

// The products of eight 16-bit lanes.
INLINE void add_shorts_in_turn(vint sums[2], vint a, vint b) {
    __asm__ volatile("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums[0]) : "w"(a), "w"(b));
    __asm__ volatile("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums[1]) : "w"(a), "w"(b));
}
