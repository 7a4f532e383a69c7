// Linux and Android, with any C library.
#if defined(__linux__)
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../system.h"

bool system_has(enum system_feature feature) {
    switch (feature) {
#if defined(__x86_64__)
    // Linux saves AMX's registers only for a process that asks, and then needs room for them on its signal stacks.
    case AMX_PERMISSION: {
        enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
        return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
    }
#elif defined(__aarch64__)
    case ARM_HALVES: return getauxval(AT_HWCAP) >> 10 & 1;
    case ARM_DOT_PRODUCT: return getauxval(AT_HWCAP) >> 20 & 1;
    case ARM_INTEGER_MATRICES: return getauxval(AT_HWCAP2) >> 13 & 1;
    case ARM_BFLOAT_MATRICES: return getauxval(AT_HWCAP2) >> 14 & 1;
#elif defined(__arm__)
    case ARM_NEON: {
        enum { NEON = 1 << 12, VFPV4 = 1 << 16 };
        return (getauxval(AT_HWCAP) & (NEON | VFPV4)) == (NEON | VFPV4);
    }
#endif
    default: return false;
    }
}

// The first line of one of the files that describe a core's second-level cache.
static bool read_cache_file(long core, const char *name, char *line, int size) {
    char path[96];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%ld/cache/index2/%s", core, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    const bool has_line = fgets(line, size, file);
    fclose(file);
    return has_line;
}

// Of a mask such as "00,000000f0".
static int count_bits(const char *mask) {
    int count = 0;
    for (; *mask; mask++) {
        if (*mask >= '0' && *mask <= '9') count += __builtin_popcount(*mask - '0');
        if (*mask >= 'a' && *mask <= 'f') count += __builtin_popcount(*mask - 'a' + 10);
    }
    return count;
}

// Of unequal cores, the fast ones nearly always have the highest numbers.
int64_t system_cache_bytes(void) {
    const long core = sysconf(_SC_NPROCESSORS_CONF) - 1;
    char kilobytes[32], mask[512];
    if (!read_cache_file(core, "size", kilobytes, sizeof kilobytes)) return 0;
    const int sharers = read_cache_file(core, "shared_cpu_map", mask, sizeof mask) ? count_bits(mask) : 0;
    return sharers ? (int64_t)atoi(kilobytes) * 1024 / sharers : 0;
}

int core_number(void) { return sched_getcpu(); }

#if defined(__aarch64__)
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
#endif
