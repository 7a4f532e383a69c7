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

static struct kernel *kernels;

void register_kernel(struct kernel *kernel) {
    kernel->next = kernels;
    kernels = kernel;
}

const struct kernel *ferrule_kernel(const char *name) {
    const struct kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name)) kernel = kernel->next;
    return kernel;
}

void ferrule_describe(struct machine *machine) {
    *machine = (struct machine){
        .lanes = LANES,
        .registers = REGISTERS,
        .cache_bytes = cache_bytes,
        .winograd_room = winograd_room(),
        .integer_panel = INTEGER_PANEL_VECTORS * LANES,
    };
}
