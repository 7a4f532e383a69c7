// What an x86 processor says of itself. Compilers' own tests know only Intel and AMD, and not the newest features.
#pragma once

#include <cpuid.h>

#include "system.h"

struct leaf {
    unsigned eax, ebx, ecx, edx;
};

// All zeros where the processor has no such leaf.
static inline struct leaf read_leaf(unsigned number, unsigned subleaf) {
    struct leaf leaf = {0};
    __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

struct x86 {
    bool avx2, avx_vnni;
    bool avx512, avx512_vnni, avx512_bf16;
    bool amx_int8, amx_bf16;
    bool has_adders;
};

static inline bool has_bits(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// XCR0: the groups of registers that the system saves when it switches threads.
static inline unsigned saved_registers(struct leaf basic) {
    enum { MAY_READ = 1 << 27 };
    unsigned low = 0, high;
    if (basic.ecx & MAY_READ) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

// Zen 3 and Zen 4 add floats in two units of their own, at no cost to the two that multiply.
static inline bool is_zen_3_or_4(struct leaf basic) {
    const unsigned family = (basic.eax >> 8 & 0xf) + (basic.eax >> 20 & 0xff);
    return family == 0x19 && read_leaf(0, 0).ebx == signature_AMD_ebx;
}

static inline struct x86 examine_x86(void) {
    enum { YMM = 0x6, ZMM = 0xe0, TILES = 0x60000 };
    enum { FMA = 1 << 12, AVX = 1 << 28, F16C = 1 << 29, AVX2 = 1 << 5 };
    enum { AVX512_VNNI = 1 << 11, AMX_BF16 = 1 << 22, AMX_INT8 = 1 << 25, AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 };
    const unsigned avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;

    const struct leaf basic = read_leaf(1, 0), extended = read_leaf(7, 0);
    const struct leaf further = extended.eax >= 1 ? read_leaf(7, 1) : (struct leaf){0};
    const unsigned saved = saved_registers(basic);
    const bool avx2 = has_bits(saved, YMM) && has_bits(basic.ecx, FMA | AVX | F16C) && extended.ebx & AVX2;
    const bool saves_zmm = has_bits(saved, ZMM) || system_has(AVX512_ON_DEMAND);
    const bool avx512 = avx2 && saves_zmm && has_bits(extended.ebx, avx512_f_dq_bw_vl);
    return (struct x86){
        .avx2 = avx2,
        .avx_vnni = avx2 && further.eax & AVX_VNNI,
        .avx512 = avx512,
        .avx512_vnni = avx512 && extended.ecx & AVX512_VNNI,
        .avx512_bf16 = avx512 && further.eax & AVX512_BF16,
        .amx_int8 = has_bits(saved, TILES) && extended.edx & AMX_INT8,
        .amx_bf16 = has_bits(saved, TILES) && extended.edx & AMX_BF16,
        .has_adders = is_zen_3_or_4(basic),
    };
}

// Intel and Zhaoxin list their caches in leaf 4. AMD and Hygon leave that empty, and have a leaf for the second level.
static inline int64_t x86_cache_bytes(void) {
    enum { MOST_CACHES = 8 };
    for (unsigned index = 0; index < MOST_CACHES; index++) {
        const struct leaf cache = read_leaf(4, index);
        const unsigned type = cache.eax & 0x1f, level = cache.eax >> 5 & 7;
        if (!type) break;
        if (level != 2) continue;
        const int64_t ways = (cache.ebx >> 22) + 1, partitions = (cache.ebx >> 12 & 0x3ff) + 1;
        const int64_t line_bytes = (cache.ebx & 0xfff) + 1, sets = (int64_t)cache.ecx + 1;
        return ways * partitions * line_bytes * sets;
    }
    return (int64_t)(read_leaf(0x80000006, 0).ecx >> 16) * 1024;
}
