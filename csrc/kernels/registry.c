// Lets Python find this library's kernels by name.
#include "vector.h"

// Where the system does not say, this suits the Arm cores of the last ten years.
word cache_bytes = 512 * 1024;

#if defined(__aarch64__)
_Thread_local bool core_in_order;
#endif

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

void ferrule_describe(word measured_cache_bytes, struct machine *machine) {
    const word bounded = max_word(256 * 1024, min_word(measured_cache_bytes, 2048 * 1024));
    // Later calls give the same size, while other threads may be reading it.
    if (measured_cache_bytes && cache_bytes != bounded) cache_bytes = bounded;
    *machine = (struct machine){
        .lanes = LANES,
        .registers = REGISTERS,
        .cache_bytes = cache_bytes,
        .winograd_room = winograd_room(),
        .integer_panel = INTEGER_PANEL_VECTORS * LANES,
    };
}
