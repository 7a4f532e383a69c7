// Lets Python find this library's kernels by name.
#include <unistd.h>

#include "vector.h"

// Where the system does not say, this suits the Arm cores of the last ten years.
word cache_bytes = 512 * 1024;

__attribute__((constructor)) static void measure_cache(void) {
#if defined(_SC_LEVEL2_CACHE_SIZE)
    long size = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (size > 0) cache_bytes = max_word(256 * 1024, min_word(size, 2048 * 1024));
#endif
}

static struct kernel_entry *entries;

void register_kernel(struct kernel_entry *entry) {
    entry->next = entries;
    entries = entry;
}

// Gives 0 for a kernel that this instruction set lacks.
EXPORT word ferrule_kernel(const char *name) {
    for (const struct kernel_entry *entry = entries; entry; entry = entry->next)
        if (!strcmp(entry->name, name)) return (word)entry->function;
    return 0;
}

EXPORT int ferrule_lanes(void) { return LANES; }
EXPORT int ferrule_registers(void) { return REGISTERS; }
EXPORT int ferrule_cache_bytes(void) { return (int)cache_bytes; }
