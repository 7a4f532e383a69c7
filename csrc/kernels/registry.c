// Lets Python find this library's kernels by name.
#include "vector.h"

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
