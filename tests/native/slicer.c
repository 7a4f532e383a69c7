/* A backend with lanes, ranges and saving. It runs one float32 `neg`, or one slice that takes whole rows, and its ranges
 * serve up to 1,000 elements unless they were compiled with more. */
#include <ferrule.h>
#include <stdlib.h>

/* A number that is fixed, or else has a place among the sizes. */
typedef struct number {
    int64_t fixed, place;
} number;

struct ferrule_range {
    number rows, columns, start;
    int64_t most;
    float sign;
};

struct ferrule_program {
    int64_t count, offset;
    float sign;
};

static int is_op(const ferrule_node *node, const char *op) {
    const ferrule_attr *found = ferrule_find(node->attrs, node->attr_count, "op");
    return found && strcmp(found->text, op) == 0;
}

static int can_run(const ferrule_graph *graph, const ferrule_node *node) {
    const ferrule_value *x = &graph->values[node->inputs[0]], *y = &graph->values[node->outputs[0]];
    if (strcmp(x->dtype, "float32") || x->rank != 2 || x->is_constant) return 0;
    if (!is_op(node, "slice")) return is_op(node, "neg");
    const int64_t *steps = ferrule_find(node->attrs, node->attr_count, "steps")->ints;
    return steps[0] == 1 && steps[1] == 1 && x->shape[1] == y->shape[1];
}

static ferrule_status open_device(const ferrule_settings *settings, ferrule_device **device, ferrule_device_info *info,
                                  ferrule_error *error) {
    return FERRULE_OK;
}

static ferrule_status declines(ferrule_device *device, const ferrule_graph *graph, const char **reasons,
                               ferrule_error *error) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (!can_run(graph, &graph->nodes[i])) reasons[i] = "it only negates and slices";
    return FERRULE_OK;
}

static ferrule_range describe(const ferrule_graph *graph, const ferrule_sizes *sizes) {
    const ferrule_node *node = graph->nodes;
    const ferrule_value *y = &graph->values[node->outputs[0]];
    ferrule_range range = {{y->shape[0], -1}, {y->shape[1], -1}, {0, -1}, 1000, -1};
    if (ferrule_elements(y) > 1000) range.most = INT64_MAX;
    if (sizes) {
        range.rows.place = sizes->of_axes[node->outputs[0]][0];
        range.columns.place = sizes->of_axes[node->outputs[0]][1];
    }
    if (is_op(node, "slice")) {
        const ferrule_attr *starts = ferrule_find(node->attrs, node->attr_count, "starts");
        range.start = (number){starts->ints[0], sizes ? sizes->of_attrs[0][starts - node->attrs][0] : -1};
        range.sign = 1;
    }
    return range;
}

static void *copy_of(const void *bytes, size_t length) { return memcpy(malloc(length), bytes, length); }
static int64_t value_of(number n, const int64_t *sizes) { return n.place < 0 ? n.fixed : sizes[n.place]; }

static ferrule_status bind(ferrule_range *range, const int64_t *sizes, ferrule_program **program, ferrule_error *error) {
    int64_t columns = value_of(range->columns, sizes);
    ferrule_program bound = {value_of(range->rows, sizes) * columns, value_of(range->start, sizes) * columns, range->sign};
    if (bound.count > range->most) return FERRULE_DECLINED;
    *program = copy_of(&bound, sizeof bound);
    return FERRULE_OK;
}

static ferrule_status compile(ferrule_device *device, const ferrule_graph *graph, ferrule_program **program,
                              const char **reasons, ferrule_error *error) {
    if (graph->node_count > 1) return FERRULE_DECLINED;
    ferrule_range range = describe(graph, NULL);
    return bind(&range, NULL, program, error);
}

static ferrule_status compile_range(ferrule_device *device, const ferrule_graph *graph, const ferrule_sizes *sizes,
                                    ferrule_range **range, const char **reasons, ferrule_error *error) {
    if (graph->node_count > 1) return FERRULE_DECLINED;
    ferrule_range described = describe(graph, sizes);
    *range = copy_of(&described, sizeof described);
    return FERRULE_OK;
}

static ferrule_status run(ferrule_program *program, const void *const *inputs, void *const *outputs,
                          ferrule_error *error) {
    const float *x = (const float *)inputs[0] + program->offset;
    for (int64_t i = 0; i < program->count; i++) ((float *)outputs[0])[i] = program->sign * x[i];
    return FERRULE_OK;
}

static ferrule_status save(const void *what, size_t size, void *bytes, size_t *length) {
    if (bytes) memcpy(bytes, what, size);
    *length = size;
    return FERRULE_OK;
}

static ferrule_status save_program(ferrule_program *program, void *bytes, size_t *length, ferrule_error *error) {
    return save(program, sizeof *program, bytes, length);
}

static ferrule_status save_range(ferrule_range *range, void *bytes, size_t *length, ferrule_error *error) {
    return save(range, sizeof *range, bytes, length);
}

static ferrule_status restore_program(ferrule_device *device, const void *bytes, size_t length,
                                      ferrule_program **program, ferrule_error *error) {
    *program = copy_of(bytes, length);
    return FERRULE_OK;
}

static ferrule_status restore_range(ferrule_device *device, const void *bytes, size_t length, ferrule_range **range,
                                    ferrule_error *error) {
    *range = copy_of(bytes, length);
    return FERRULE_OK;
}

static void free_program(ferrule_program *program) { free(program); }
static void free_range(ferrule_range *range) { free(range); }
static void close_device(ferrule_device *device) {}
static int32_t has_lanes(ferrule_device *device) { return 1; }
static const char *saved_format(ferrule_device *device) { return "1"; }

const ferrule_backend *ferrule_backend_v1(uint32_t host_abi_version) {
    static ferrule_backend table = {
        .size = sizeof table, .abi_version = FERRULE_ABI_VERSION, .name = "slicer",
        .open = open_device, .declines = declines, .compile = compile, .run = run,
        .free_program = free_program, .close = close_device, .has_lanes = has_lanes,
        .compile_range = compile_range, .bind = bind, .free_range = free_range,
        .saved_format = saved_format, .save_program = save_program, .restore_program = restore_program,
        .save_range = save_range, .restore_range = restore_range,
    };
#ifdef WITHOUT
    table.WITHOUT = NULL;
#endif
    return &table;
}
