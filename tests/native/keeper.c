/* A backend that keeps state behind handles which cannot be followed. It runs one `cache_write` of float32. */
#include <ferrule.h>
#include <stdlib.h>

enum { SLOTS = 64 };

struct ferrule_device {
    float *slots[SLOTS];
    size_t lengths[SLOTS];
};

struct ferrule_program {
    ferrule_device *device;
    const ferrule_graph *graph;
};

static ferrule_status open_device(const ferrule_settings *settings, ferrule_device **device, ferrule_device_info *info,
                                  ferrule_error *error) {
    *device = calloc(1, sizeof **device);
    return FERRULE_OK;
}

static ferrule_status declines(ferrule_device *device, const ferrule_graph *graph, const char **reasons,
                               ferrule_error *error) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (strcmp(graph->nodes[i].kind, "cache_write")) reasons[i] = "it only writes caches";
    return FERRULE_OK;
}

static ferrule_status compile(ferrule_device *device, const ferrule_graph *graph, ferrule_program **program,
                              const char **reasons, ferrule_error *error) {
    *program = malloc(sizeof **program);
    **program = (ferrule_program){device, graph};
    return FERRULE_OK;
}

static size_t place_of(size_t value, const size_t *values) {
    size_t place = 0;
    while (values[place] != value) place++;
    return place;
}

/* For a batch of one, with inputs that are not constant and caches that keep their length. */
static ferrule_status run(ferrule_program *program, const void *const *inputs, void *const *outputs,
                          ferrule_error *error) {
    const ferrule_graph *graph = program->graph;
    for (const ferrule_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const ferrule_value *cache = &graph->values[node->inputs[0]];
        const float *old = inputs[place_of(node->inputs[0], graph->inputs)];
        const float *x = inputs[place_of(node->inputs[1], graph->inputs)];
        const int32_t *position = inputs[place_of(node->inputs[2], graph->inputs)];
        float *y = outputs[place_of(node->outputs[0], graph->outputs)];
        if (y == old) y = program->device->slots[(size_t)y];
        else memcpy(y, old, ferrule_elements(cache) * sizeof *y);
        const int64_t heads = cache->shape[1], capacity = cache->shape[2], depth = cache->shape[3];
        for (int64_t token = 0; token < graph->values[node->inputs[1]].shape[1]; token++)
            for (int64_t head = 0; head < heads; head++, x += depth)
                memcpy(y + (head * capacity + *position + token) * depth, x, depth * sizeof *x);
    }
    return FERRULE_OK;
}

static ferrule_status hold(ferrule_device *device, const void *bytes, size_t length, void **held, ferrule_error *error) {
    size_t slot = 1;
    while (device->slots[slot]) slot++;
    device->slots[slot] = memcpy(malloc(length), bytes, length);
    device->lengths[slot] = length;
    *held = (void *)slot;
    return FERRULE_OK;
}

static ferrule_status fetch(ferrule_device *device, void *held, void *bytes, size_t length, ferrule_error *error) {
    memcpy(bytes, device->slots[(size_t)held], length);
    return FERRULE_OK;
}

static void release(ferrule_device *device, void *held) {
    free(device->slots[(size_t)held]);
    device->slots[(size_t)held] = NULL;
    device->lengths[(size_t)held] = 0;
}

static uint64_t memory_bytes(ferrule_device *device) {
    uint64_t total = 0;
    for (int slot = 0; slot < SLOTS; slot++) total += device->lengths[slot];
    return total;
}

static void close_device(ferrule_device *device) {
    if (memory_bytes(device)) abort();
    free(device);
}

static void free_program(ferrule_program *program) { free(program); }
static int32_t keeps_state(ferrule_device *device) { return 1; }

const ferrule_backend *ferrule_backend_v1(uint32_t host_abi_version) {
    static ferrule_backend table = {
        .size = sizeof table, .abi_version = FERRULE_ABI_VERSION, .name = "keeper",
        .open = open_device, .declines = declines, .compile = compile, .run = run,
        .free_program = free_program, .close = close_device, .memory_bytes = memory_bytes,
        .keeps_state = keeps_state, .hold = hold, .fetch = fetch, .release = release,
    };
#ifdef WITHOUT
    table.WITHOUT = NULL;
#endif
    return &table;
}
