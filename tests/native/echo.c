/* A backend that shows what crosses ferrule.h. It declines each node with a description of it, and its programs
 * copy their first node's second input, a constant. Flags change the ON_ macros to make it misbehave. */
#include <ferrule.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef ON_ENTRY
#define ON_ENTRY
#endif
#ifndef ON_OPEN
#define ON_OPEN
#endif
#ifndef ON_COMPILE
#define ON_COMPILE
#endif
#ifndef ON_RUN
#define ON_RUN
#endif
#define FAIL(code) return strcpy(error->text, "it broke"), strcpy(error->fix, "mend it"), code

static char text[4096];
static uint64_t programs;
#define SAY(...) snprintf(text + strlen(text), sizeof text - strlen(text), __VA_ARGS__)

static void say_attrs(const ferrule_attr *attrs, size_t count) {
    for (const ferrule_attr *attr = attrs; attr < attrs + count; attr++) {
        SAY(" %s=%s", attr->name, attr->text ? attr->text : "");
        for (size_t i = 0; i < attr->count; i++)
            attr->ints ? SAY("%lld,", (long long)attr->ints[i]) : SAY("%.2f,", attr->floats[i]);
    }
}

static ferrule_status open_device(const ferrule_settings *settings, ferrule_device **device, ferrule_device_info *info,
                                  ferrule_error *error) {
    ON_OPEN;
    text[0] = 0;
    SAY("%d %s", settings->threads, settings->precision);
    say_attrs(settings->options, settings->option_count);
    *info = (ferrule_device_info){info->size, text, "accelerator", "1.0", "fp16", 1};
    return FERRULE_OK;
}

static ferrule_status declines(ferrule_device *device, const ferrule_graph *graph, const char **reasons,
                               ferrule_error *error) {
    const ferrule_node *node = graph->nodes;
    text[0] = 0;
    SAY("%s %s", node->kind, node->name);
    for (size_t i = 0; i < node->input_count; i++) {
        const ferrule_value *value = &graph->values[node->inputs[i]];
        SAY(" %s[%zu]%s%s", value->dtype, ferrule_elements(value), value->is_constant ? "c" : "", value->data ? "d" : "");
    }
    say_attrs(node->attrs, node->attr_count);
    if (ferrule_is_exact(graph, 0)) SAY(" exactly");
    reasons[0] = text;
    return FERRULE_OK;
}

static ferrule_status compile(ferrule_device *device, const ferrule_graph *graph, ferrule_program **program,
                              const char **reasons, ferrule_error *error) {
    ON_COMPILE;
    *program = (ferrule_program *)graph;
    programs++;
    return FERRULE_OK;
}

static ferrule_status run(ferrule_program *program, const void *const *inputs, void *const *outputs,
                          ferrule_error *error) {
    ON_RUN;
    const ferrule_graph *graph = (const ferrule_graph *)program;
    const ferrule_value *constant = &graph->values[graph->nodes[0].inputs[1]];
    memcpy(outputs[0], constant->data, ferrule_elements(constant) * sizeof(float));
    return FERRULE_OK;
}

static void free_program(ferrule_program *program) { programs--; }
static void close_device(ferrule_device *device) {}
static uint64_t memory_bytes(ferrule_device *device) { return programs; }

const ferrule_backend *ferrule_backend_v1(uint32_t host_abi_version) {
    static ferrule_backend table = {sizeof table, FERRULE_ABI_VERSION, "echo", open_device, declines,
                                    compile, run, free_program, close_device, memory_bytes};
    ON_ENTRY;
    return &table;
}
