/* Ferrule's interface for native backends. See docs/backends.md, and docs/graph.md for kinds and attributes.
 *
 * A backend is a shared library that exports one function, ferrule_backend_v1. It needs neither Python.h nor any
 * library of Ferrule's. `python -c "import ferrule; print(ferrule.get_include())"` prints this file's folder.
 *
 * A struct that starts with `size` only ever grows at its end: read a field only if `size` covers it. The other
 * structs never change. Text is UTF-8 and ends with a NUL.
 *
 * Unless a device `has_lanes`, calls for it and its programs never overlap, though they may come from different
 * threads. Calls for different devices may overlap. No call may end the process or let a C++ exception out.
 */
#ifndef FERRULE_H
#define FERRULE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* BEGIN DECLARATIONS: Ferrule reads its own types from here, so no preprocessor lines but plain numbers. */

/* Changes only if libraries built with an earlier header can no longer work. */
#define FERRULE_ABI_VERSION 1

/* What a call returns. With anything but FERRULE_OK, it also writes its ferrule_error. */
typedef int32_t ferrule_status;
enum ferrule_code {
    FERRULE_OK = 0,
    FERRULE_FAILED = 1,      /* DeviceError */
    FERRULE_UNAVAILABLE = 2, /* from open: BackendUnavailable */
    FERRULE_DECLINED = 3,    /* from compile: the nodes go to another backend. From bind: out of range */
    FERRULE_BAD_INPUT = 4,   /* from run, as for an index out of range: InputError */
    FERRULE_BAD_SETTING = 5  /* from open: ConfigError */
};

/* Zeroed before each call. */
typedef struct ferrule_error {
    char text[1024];
    char fix[512]; /* what the user can do, if anything */
} ferrule_error;

/* An attribute or a setting: text, or `count` numbers. Nested lists are flattened, so pads are before, after, before,
 * after. The entries of a nested table have dotted names, such as "attrs.strides". A list of texts has one on
 * each line. An attribute that is None is left out. */
typedef struct ferrule_attr {
    const char *name;
    const char *text;     /* NULL for numbers */
    size_t count;
    const double *floats; /* NULL for text */
    const int64_t *ints;  /* the same numbers, if all are integers or booleans; else NULL */
} ferrule_attr;

/* A tensor, contiguous in row-major order and never empty. */
typedef struct ferrule_value {
    uint64_t id;       /* a constant has the same id in every graph of a device, so it can be packed once */
    const char *dtype; /* numpy's name: "float32", "int8", "bool", ... */
    size_t rank;
    const int64_t *shape;
    int32_t is_constant;
    const void *data;  /* a constant's elements. In `declines`, NULL for a constant of more than 64 KiB */
} ferrule_value;

typedef struct ferrule_node {
    const char *kind; /* "conv", "matmul", ... */
    const char *name; /* from the model: untrusted text */
    size_t input_count;
    const size_t *inputs; /* indices into the graph's values */
    size_t output_count;
    const size_t *outputs;
    size_t attr_count;
    const ferrule_attr *attrs;
} ferrule_node;

typedef struct ferrule_graph {
    size_t size;
    size_t value_count;
    const ferrule_value *values;
    size_t node_count;
    const ferrule_node *nodes; /* in an order in which they can run */
    size_t input_count;
    const size_t *inputs;      /* indices into values; constants are not among them */
    size_t output_count;
    const size_t *outputs;
    const uint8_t *exact;      /* for each node; read it with ferrule_is_exact */
} ferrule_graph;

/* Which numbers of a graph change from run to run. Each such number is one of `count` sizes, and the two tables give
 * its place among them, or -1 for a number that is fixed. Numbers with one place are always equal. */
typedef struct ferrule_sizes {
    size_t size;
    size_t count;
    const int64_t *present;                /* the sizes that the graph shows */
    const int64_t *const *of_axes;         /* [value][axis] */
    const int64_t *const *const *of_attrs; /* [node][attribute][number] */
} ferrule_sizes;

/* One key of the backend's section. */
typedef struct ferrule_setting {
    const char *name;          /* lower-case letters, digits and '_' */
    const char *type;          /* "bool", "int", "float", "text", "words", "path", "paths", "libraries", or "a|b|c" */
    const char *default_value; /* as a variable would spell it. With NULL, a setting that is not given is left out */
    const char *help;
    int32_t secret;            /* its value is never shown */
} ferrule_setting;

/* Valid during `open` only. */
typedef struct ferrule_settings {
    size_t size;
    int32_t threads;
    const char *precision; /* "fp32", "fp16" or "bf16" */
    const char *memory;    /* "low", "normal" or "high" */
    const char *power;
    const char *cache_dir;
    size_t option_count;
    const ferrule_attr *options; /* the section of the settings that has the backend's name */
} ferrule_settings;

/* Filled by `open`. Its text must last until `close`. */
typedef struct ferrule_device_info {
    size_t size;
    const char *name;
    const char *kind;      /* "cpu", "gpu", "accelerator" or "other" */
    const char *version;   /* may be NULL */
    const char *precision; /* the arithmetic that placement() reports; NULL means "fp32" */
    int32_t emulated;      /* backend="auto" never chooses an emulated device */
} ferrule_device_info;

/* Define these as you like. */
typedef struct ferrule_device ferrule_device;
typedef struct ferrule_program ferrule_program;
typedef struct ferrule_range ferrule_range;

typedef struct ferrule_backend {
    size_t size;          /* sizeof(ferrule_backend) */
    uint32_t abi_version; /* FERRULE_ABI_VERSION */
    const char *name;     /* lower-case letters, digits, '-' and '_' */

    /* Once for each device that sessions need, and once in the child process that probes the library, there with default
     * options. */
    ferrule_status (*open)(const ferrule_settings *settings, ferrule_device **device, ferrule_device_info *info,
                           ferrule_error *error);

    /* `reasons` has a NULL for each node. Set those of the nodes that you cannot run, whatever you do not know among
     * them, to text that lasts until the next call. The graph is valid during the call only. */
    ferrule_status (*declines)(ferrule_device *device, const ferrule_graph *graph, const char **reasons,
                               ferrule_error *error);

    /* Called for each new set of input shapes. The graph and its constants stay valid until `free_program`.
     * FERRULE_DECLINED hands back the nodes whose `reasons` you set, or all of them if you set none. */
    ferrule_status (*compile)(ferrule_device *device, const ferrule_graph *graph, ferrule_program **program,
                              const char **reasons, ferrule_error *error);

    /* The arrays are in the order of the graph's inputs and outputs, aligned for their dtype. No output overlaps
     * another array, unless the device `keeps_state`. */
    ferrule_status (*run)(ferrule_program *program, const void *const *inputs, void *const *outputs,
                          ferrule_error *error);

    void (*free_program)(ferrule_program *program);

    /* The device's programs are freed first. */
    void (*close)(ferrule_device *device);

    /* May be NULL. What the device and its programs have allocated. */
    uint64_t (*memory_bytes)(ferrule_device *device);

    /* All that follows may be NULL, group by group. A Ferrule that does not know a group never calls it. */

    /* Lanes. Not 0 if `run` may be called from any thread at any time, even for one program, so that each run needs
     * scratch memory of its own. The other calls still come one at a time, but during runs, and no program is freed
     * while it runs. */
    int32_t (*has_lanes)(ferrule_device *device);

    /* Sizes as arguments: all three or none. `compile_range` is `compile` for a graph with sizes that change. The
     * graph and `sizes` stay valid until `free_range`. */
    ferrule_status (*compile_range)(ferrule_device *device, const ferrule_graph *graph, const ferrule_sizes *sizes,
                                    ferrule_range **range, const char **reasons, ferrule_error *error);

    /* The program for these `count` sizes, which are valid during the call only. No tensor is empty at them, but an
     * axis may be 1. `declines` has seen the present sizes alone, so give FERRULE_DECLINED for any that the range
     * cannot run: Ferrule then starts again at `declines`. The present sizes are never out of range. */
    ferrule_status (*bind)(ferrule_range *range, const int64_t *sizes, ferrule_program **program, ferrule_error *error);

    /* The range's programs are freed first. */
    void (*free_range)(ferrule_range *range);

    /* Saved programs: `saved_format`, with the pair for programs, the pair for ranges, or both. The text names all
     * that saved bytes depend on beside the library's file and the settings, such as the processor or the driver.
     * It lasts until `close`, and NULL saves nothing. */
    const char *(*saved_format)(ferrule_device *device);

    /* Called with no `bytes`, to set `length`, and again to fill that many. A length of 0 saves nothing. The bytes are
     * read in another process: they hold no address, and all that the program needs of the graph and its constants. */
    ferrule_status (*save_program)(ferrule_program *program, void *bytes, size_t *length, ferrule_error *error);

    /* The bytes are undamaged, read-only and aligned to 64. They stay valid until the program is freed. */
    ferrule_status (*restore_program)(ferrule_device *device, const void *bytes, size_t length,
                                      ferrule_program **program, ferrule_error *error);

    /* The same for a range. */
    ferrule_status (*save_range)(ferrule_range *range, void *bytes, size_t *length, ferrule_error *error);
    ferrule_status (*restore_range)(ferrule_device *device, const void *bytes, size_t length, ferrule_range **range,
                                    ferrule_error *error);

    /* Declared settings. `open` then gets checked options with the defaults filled in, and any other key is an error.
     * Without them, it gets the section as it was written. */
    size_t setting_count;
    const ferrule_setting *settings;

    /* State. Not 0 if a `cache_write` can work in place. Where its cache is an input of the graph that nothing else
     * reads, and its result is an output of the same shape, `run` may then get one pointer as both. */
    int32_t (*keeps_state)(ferrule_device *device);

    /* State in the device's own memory: all three or none. With them, a pointer that `run` gets as both an input and an
     * output is one from `hold`, which Ferrule never follows, and no other is. With lanes, `fetch` may come at any time.
     * All that is held is released before `close`. */
    ferrule_status (*hold)(ferrule_device *device, const void *bytes, size_t length, void **held, ferrule_error *error);
    ferrule_status (*fetch)(ferrule_device *device, void *held, void *bytes, size_t length, ferrule_error *error);
    void (*release)(ferrule_device *device, void *held);
} ferrule_backend;

/* END DECLARATIONS */

#ifdef _WIN32
#define FERRULE_EXPORT __declspec(dllexport)
#else
#define FERRULE_EXPORT __attribute__((visibility("default")))
#endif

/* Give a table that lasts as long as the library, or NULL if the library cannot work with this host. */
FERRULE_EXPORT const ferrule_backend *ferrule_backend_v1(uint32_t host_abi_version);

/* The attribute of that name, or NULL. */
static inline const ferrule_attr *ferrule_find(const ferrule_attr *attrs, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(attrs[i].name, name) == 0) return &attrs[i];
    return NULL;
}

/* Whether a node must be computed as it is defined. Sums may be taken in any order, but no method may round in other
 * places, as Winograd's does, or a reciprocal in place of a division. */
static inline int ferrule_is_exact(const ferrule_graph *graph, size_t node) {
    return graph->size > offsetof(ferrule_graph, exact) && graph->exact[node];
}

static inline size_t ferrule_elements(const ferrule_value *value) {
    size_t count = 1;
    for (size_t axis = 0; axis < value->rank; axis++) count *= (size_t)value->shape[axis];
    return count;
}

#ifdef __cplusplus
}
#endif

#endif
