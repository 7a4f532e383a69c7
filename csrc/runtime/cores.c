#define _GNU_SOURCE
#include "cores.h"

#include "pool.h"

#if defined(__linux__)
#include <sched.h>

int core_number(void) { return sched_getcpu(); }
#else
int core_number(void) { return -1; }
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { ARM = 0x41, QUALCOMM = 0x51 };

static bool asks_for_order(void) {
    enum { MAY_READ_IDENTITY = 1 << 11 };
    // Before Linux 4.11 there is no telling. Loops for in-order cores cost the others less than the reverse.
    if (!(getauxval(AT_HWCAP) & MAY_READ_IDENTITY)) return true;
    uint64_t identity;
    __asm__ volatile("mrs %0, midr_el1" : "=r"(identity));
    const unsigned maker = identity >> 24 & 0xff, part = identity >> 4 & 0xfff;
    // The Silver cores of Kryo 2xx, 3xx and 4xx.
    if (maker == QUALCOMM) return part == 0x801 || part == 0x803 || part == 0x805;
    // Cortex-A34, A53, A35 and A55, then A510, A520 and A320.
    return maker == ARM && ((part >= 0xd02 && part <= 0xd05) || part == 0xd46 || part == 0xd80 || part == 0xd8f);
}

// Reading the identity traps into the kernel, so the answer is kept for a millisecond.
bool core_is_in_order(void) {
    static _Thread_local int64_t expiry;
    static _Thread_local bool answer;
    const int64_t now = nanoseconds();
    if (now >= expiry) {
        answer = asks_for_order();
        expiry = now + 1000000;
    }
    return answer;
}
#endif
