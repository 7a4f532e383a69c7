/* A Ferrule backend named "blas": float32 matmul and 2-D convolution on OpenBLAS. It declines all else. */
#include <cblas.h>
#include <ferrule.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* A convolution unrolls this many floats of its input at a time, so that they stay in the cache. */
#define PATCH_FLOATS (64 * 1024)

struct ferrule_device {
    int threads;
    uint64_t allocated;
};

struct ferrule_program {
    ferrule_device *device;
    const ferrule_graph *graph;
    float **address; /* of each value */
    float *memory;   /* the values between nodes, then the patches */
    float *patches;
    uint64_t allocated;
};

static const ferrule_value *input_of(const ferrule_graph *graph, const ferrule_node *node, size_t position) {
    return &graph->values[node->inputs[position]];
}

static const int64_t *ints_of(const ferrule_node *node, const char *name) {
    return ferrule_find(node->attrs, node->attr_count, name)->ints;
}

static int is_conv(const ferrule_node *node) { return strcmp(node->kind, "conv") == 0; }

/* ---- Arithmetic ---- */

/* c[m,n] = a[m,k] b[k,n] + bias[n] */
static void multiply(int m, int n, int k, const float *a, const float *b, const float *bias, float *c) {
    for (size_t row = 0; bias && row < (size_t)m; row++) memcpy(c + row * n, bias, n * sizeof(float));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, bias ? 1 : 0, c, n);
}

/* Which matrix of `operand` goes with the result's matrix number `batch`. Axes of size 1 broadcast. */
static size_t matrix_number(const ferrule_value *operand, const ferrule_value *result, size_t batch) {
    size_t number = 0, stride = 1;
    for (size_t axis = operand->rank - 2; axis-- > 0;) {
        number += batch % result->shape[axis] % operand->shape[axis] * stride;
        batch /= result->shape[axis];
        stride *= operand->shape[axis];
    }
    return number;
}

static void run_matmul(const ferrule_program *program, const ferrule_node *node, const float *bias) {
    const ferrule_value *a = input_of(program->graph, node, 0), *b = input_of(program->graph, node, 1);
    const ferrule_value *c = &program->graph->values[node->outputs[0]];
    size_t k = b->shape[b->rank - 2], n = b->shape[b->rank - 1];
    /* With a single b, all of a's rows make one matrix. */
    size_t m = b->rank == 2 ? ferrule_elements(a) / k : (size_t)a->shape[a->rank - 2];
    for (size_t batch = 0; batch < ferrule_elements(c) / (m * n); batch++)
        multiply(m, n, k, program->address[node->inputs[0]] + matrix_number(a, c, batch) * m * k,
                 program->address[node->inputs[1]] + matrix_number(b, c, batch) * k * n, bias,
                 program->address[node->outputs[0]] + batch * m * n);
}

/* The floats that one output pixel reads. */
static size_t patch_size(const ferrule_graph *graph, const ferrule_node *node) {
    const ferrule_value *weights = input_of(graph, node, 1);
    return ferrule_elements(weights) / weights->shape[3];
}

/* Copy the patches of `count` output pixels, with zeros for the padding. */
static void unroll(const ferrule_program *program, const ferrule_node *node, size_t first, size_t count) {
    const int64_t *in = input_of(program->graph, node, 0)->shape, *window = input_of(program->graph, node, 1)->shape;
    const int64_t *out = program->graph->values[node->outputs[0]].shape;
    const int64_t *strides = ints_of(node, "strides"), *dilations = ints_of(node, "dilations");
    const int64_t *pads = ints_of(node, "pads"); /* top, bottom, left, right */
    const size_t bytes = in[3] * sizeof(float);
    float *patch = program->patches;
    for (int64_t pixel = first; pixel < (int64_t)(first + count); pixel++) {
        const float *image = program->address[node->inputs[0]] + pixel / (out[1] * out[2]) * in[1] * in[2] * in[3];
        int64_t top = pixel / out[2] % out[1] * strides[0] - pads[0], left = pixel % out[2] * strides[1] - pads[2];
        for (int64_t tap = 0; tap < window[0] * window[1]; tap++, patch += in[3]) {
            int64_t y = top + tap / window[1] * dilations[0], x = left + tap % window[1] * dilations[1];
            if (y < 0 || y >= in[1] || x < 0 || x >= in[2])
                memset(patch, 0, bytes);
            else
                memcpy(patch, image + (y * in[2] + x) * in[3], bytes);
        }
    }
}

/* With channels last, the weights already are a [patch, outputs] matrix. */
static void run_conv(const ferrule_program *program, const ferrule_node *node, const float *bias) {
    const ferrule_value *result = &program->graph->values[node->outputs[0]];
    size_t k = patch_size(program->graph, node), n = result->shape[3], pixels = ferrule_elements(result) / n;
    size_t step = k < PATCH_FLOATS ? PATCH_FLOATS / k : 1;
    for (size_t first = 0; first < pixels; first += step) {
        size_t count = pixels - first < step ? pixels - first : step;
        unroll(program, node, first, count);
        multiply(count, n, k, program->patches, program->address[node->inputs[1]], bias,
                 program->address[node->outputs[0]] + first * n);
    }
}

/* ---- The backend's table ---- */

static ferrule_status out_of_memory(ferrule_error *error) {
    snprintf(error->text, sizeof error->text, "out of memory");
    return FERRULE_FAILED;
}

static ferrule_status blas_open(const ferrule_settings *settings, ferrule_device **device, ferrule_device_info *info,
                                ferrule_error *error) {
    if (settings->option_count) {
        snprintf(error->text, sizeof error->text, "it has no setting '%s'", settings->options[0].name);
        return FERRULE_BAD_SETTING;
    }
    if (!(*device = calloc(1, sizeof **device))) return out_of_memory(error);
    (*device)->threads = settings->threads;
    info->name = "OpenBLAS";
    info->kind = "cpu";
    info->version = openblas_get_corename();
    return FERRULE_OK;
}

static const char *reason_to_decline(const ferrule_graph *graph, const ferrule_node *node) {
    if (!is_conv(node) && strcmp(node->kind, "matmul") != 0) return "it does only matmul and conv";
    for (size_t i = 0; i < node->input_count; i++) {
        if (strcmp(input_of(graph, node, i)->dtype, "float32") != 0) return "it does only float32";
        if (ferrule_elements(input_of(graph, node, i)) > INT_MAX) return "BLAS counts in 32 bits";
    }
    if (is_conv(node) && input_of(graph, node, 0)->rank != 4) return "it does only 2-D convolutions";
    if (is_conv(node) && ints_of(node, "groups")[0] != 1) return "a grouped convolution is not one matrix product";
    return NULL;
}

static ferrule_status blas_declines(ferrule_device *device, const ferrule_graph *graph, const char **reasons,
                                    ferrule_error *error) {
    for (size_t i = 0; i < graph->node_count; i++) reasons[i] = reason_to_decline(graph, &graph->nodes[i]);
    return FERRULE_OK;
}

/* The floats of our own that a node's result needs: none if it goes straight to the caller's array. */
static size_t inner_floats(const ferrule_graph *graph, const ferrule_node *node) {
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->outputs[i] == node->outputs[0]) return 0;
    return ferrule_elements(&graph->values[node->outputs[0]]);
}

static void blas_free_program(ferrule_program *program) {
    program->device->allocated -= program->allocated;
    free(program->memory);
    free(program->address);
    free(program);
}

static ferrule_status blas_compile(ferrule_device *device, const ferrule_graph *graph, ferrule_program **result,
                                   const char **reasons, ferrule_error *error) {
    size_t inner = 0, patches = 1;
    for (const ferrule_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        inner += inner_floats(graph, node);
        if (is_conv(node) && patches < PATCH_FLOATS) patches = PATCH_FLOATS;
        if (is_conv(node) && patches < patch_size(graph, node)) patches = patch_size(graph, node);
    }
    ferrule_program *program = calloc(1, sizeof *program);
    if (!program) return out_of_memory(error);
    program->device = device;
    program->graph = graph;
    program->address = calloc(graph->value_count, sizeof(float *));
    program->memory = calloc(inner + patches, sizeof(float));
    if (!program->address || !program->memory) {
        blas_free_program(program);
        return out_of_memory(error);
    }
    program->allocated = (inner + patches) * sizeof(float);
    device->allocated += program->allocated;

    for (size_t i = 0; i < graph->value_count; i++) program->address[i] = (float *)graph->values[i].data;
    float *next = program->memory;
    for (const ferrule_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        program->address[node->outputs[0]] = next;
        next += inner_floats(graph, node);
    }
    program->patches = next;
    *result = program;
    return FERRULE_OK;
}

static ferrule_status blas_run(ferrule_program *program, const void *const *inputs, void *const *outputs,
                               ferrule_error *error) {
    const ferrule_graph *graph = program->graph;
    for (size_t i = 0; i < graph->input_count; i++) program->address[graph->inputs[i]] = (float *)inputs[i];
    for (size_t i = 0; i < graph->output_count; i++) program->address[graph->outputs[i]] = outputs[i];
    /* OpenBLAS has one thread count for the whole process. */
    if (openblas_get_num_threads() != program->device->threads) openblas_set_num_threads(program->device->threads);
    for (const ferrule_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const float *bias = node->input_count > 2 ? program->address[node->inputs[2]] : NULL;
        (is_conv(node) ? run_conv : run_matmul)(program, node, bias);
    }
    return FERRULE_OK;
}

static void blas_close(ferrule_device *device) { free(device); }

static uint64_t blas_memory_bytes(ferrule_device *device) { return device->allocated; }

const ferrule_backend *ferrule_backend_v1(uint32_t host_abi_version) {
    static const ferrule_backend table = {
        .size = sizeof(ferrule_backend),
        .abi_version = FERRULE_ABI_VERSION,
        .name = "blas",
        .open = blas_open,
        .declines = blas_declines,
        .compile = blas_compile,
        .run = blas_run,
        .free_program = blas_free_program,
        .close = blas_close,
        .memory_bytes = blas_memory_bytes,
    };
    return &table;
}
