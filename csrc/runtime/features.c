// Which instructions this processor and its operating system support.
#include <string.h>

#include "../interface/program.h"

#if defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#include <sys/auxv.h>
#endif

#if defined(__APPLE__) && defined(__aarch64__)
#include <sys/sysctl.h>

static bool has_option(const char *name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 && value;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum cpuid_word { EAX, EBX, ECX, EDX };
enum { AVX_VNNI = 4, AMX_INT8 = 25, ZEN_3_AND_4 = 0x19 };

// Older compilers have no names for the features that these two find.
static bool has_extension(unsigned subleaf, enum cpuid_word which, int bit) {
    unsigned words[4];
    return __get_cpuid_count(7, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) && words[which] >> bit & 1;
}

static unsigned family(void) {
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

// Linux saves AMX's registers only for a process that asks, and then needs room for them on its signal stacks.
static bool may_use_amx(void) {
#if defined(AMX_STAND_IN)
    return true;
#elif defined(__linux__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return has_extension(0, EDX, AMX_INT8) && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
#endif

#define FEATURE(feature, present) \
    if (!strcmp(name, feature)) return (present) != 0

int ferrule_supports(const char *name) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    FEATURE("avx2", HAS("avx2") && HAS("fma"));
    FEATURE("avx512", HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"));
    FEATURE("avx512vnni", HAS("avx512vnni"));
    FEATURE("avxvnni", has_extension(1, EAX, AVX_VNNI));
    FEATURE("amx_tiles", has_extension(0, EDX, AMX_INT8));
    FEATURE("amx", may_use_amx());
    // Zen 3 and Zen 4 add floats in two units of their own, at no cost to the two that multiply.
    FEATURE("adders", __builtin_cpu_is("amd") && family() == ZEN_3_AND_4);
#elif defined(__aarch64__)
    FEATURE("neon", 1);
#if defined(__linux__)
    enum { ASIMDHP = 1 << 10, ASIMDDP = 1 << 20, I8MM = 1 << 13, BF16 = 1 << 14 };
    FEATURE("asimdhp", getauxval(AT_HWCAP) & ASIMDHP);
    FEATURE("bfmmla", getauxval(AT_HWCAP2) & BF16);
    FEATURE("dotprod", getauxval(AT_HWCAP) & ASIMDDP);
    FEATURE("i8mm", (getauxval(AT_HWCAP) & ASIMDDP) && (getauxval(AT_HWCAP2) & I8MM));
#elif defined(__APPLE__)
    FEATURE("asimdhp", has_option("hw.optional.arm.FEAT_FP16"));
    FEATURE("bfmmla", has_option("hw.optional.arm.FEAT_BF16"));
    FEATURE("dotprod", has_option("hw.optional.arm.FEAT_DotProd"));
    FEATURE("i8mm", has_option("hw.optional.arm.FEAT_I8MM"));
#endif
#elif defined(__arm__) && defined(__linux__)
    enum { NEON = 1 << 12, VFPV4 = 1 << 16 };
    FEATURE("neon", (getauxval(AT_HWCAP) & (NEON | VFPV4)) == (NEON | VFPV4));
#endif
    FEATURE("baseline", 1);
    return 0;
}
