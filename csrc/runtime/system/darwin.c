// macOS.
#if defined(__APPLE__)
#include <sys/sysctl.h>

#include "../system.h"

// 0 for a name that this release lacks. A value of 32 bits fills the low half.
static int64_t number_named(const char *name) {
    int64_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

bool system_has(enum system_feature feature) {
    switch (feature) {
    case AVX512_ON_DEMAND: return number_named("hw.optional.avx512f");
    // Every Mac with an Arm processor has these two, though macOS 11 has no names for them.
    case ARM_HALVES:
    case ARM_DOT_PRODUCT: return number_named("hw.optional.arm64");
    case ARM_INTEGER_MATRICES: return number_named("hw.optional.arm.FEAT_I8MM");
    case ARM_BFLOAT_MATRICES: return number_named("hw.optional.arm.FEAT_BF16");
    default: return false;
    }
}

// Level 0 is the performance cores. Plain "hw.l2cachesize" is that of all the efficiency cores together.
int64_t system_cache_bytes(void) {
    const int64_t sharers = number_named("hw.perflevel0.cpusperl2");
    return sharers ? number_named("hw.perflevel0.l2cachesize") / sharers : number_named("hw.l2cachesize");
}

int core_number(void) { return -1; }
#endif
