// Which instructions this processor and its operating system support, and how large a core's cache is.
#include <string.h>

#include "../interface/program.h"
#include "system.h"

#if defined(__x86_64__)
#include "x86.h"

// Asked once, since each question leaves a virtual machine for its host.
static struct x86 x86;

__attribute__((constructor)) static void examine(void) { x86 = examine_x86(); }

static bool may_use_amx(void) {
#if defined(AMX_STAND_IN)
    return true;
#else
    return x86.amx_int8 && system_has(AMX_PERMISSION);
#endif
}
#endif

#define FEATURE(feature, present) \
    if (!strcmp(name, feature)) return (present) != 0

int ferrule_supports(const char *name) {
#if defined(__x86_64__)
    FEATURE("avx2", x86.avx2);
    FEATURE("avxvnni", x86.avx_vnni);
    FEATURE("avx512", x86.avx512);
    FEATURE("avx512vnni", x86.avx512_vnni);
#if defined(AMX_STAND_IN)
    FEATURE("avx512bf16", true);
    FEATURE("amx_bf16", true);
#endif
    FEATURE("avx512bf16", x86.avx512_bf16);
    // These two only look. "amx" also asks for the registers, and no AMX instruction may run before it has.
    FEATURE("amx_tiles", x86.amx_int8);
    FEATURE("amx_bf16", x86.amx_bf16);
    FEATURE("amx", may_use_amx());
    FEATURE("adders", x86.has_adders);
#elif defined(__aarch64__)
    FEATURE("neon", true);
    FEATURE("in_order", core_is_in_order());
    FEATURE("asimdhp", system_has(ARM_HALVES));
    FEATURE("bfmmla", system_has(ARM_BFLOAT_MATRICES));
    FEATURE("dotprod", system_has(ARM_DOT_PRODUCT));
    FEATURE("i8mm", system_has(ARM_DOT_PRODUCT) && system_has(ARM_INTEGER_MATRICES));
#elif defined(__arm__)
    FEATURE("neon", system_has(ARM_NEON));
#endif
    FEATURE("baseline", true);
    return 0;
}

word ferrule_cache_bytes(void) {
#if defined(__x86_64__)
    return (word)x86_cache_bytes();
#else
    return (word)system_cache_bytes();
#endif
}
