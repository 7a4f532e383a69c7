/* A pretend OpenCL 1.2 driver, declared by Khronos's own headers. It can run the probe's kernel and nothing else.
 *
 * -DDEVICES='{platform, type, "name", integrated}, ...'   its devices, on platforms 0 and 1
 * -DICD      export only what an ICD must, as NVIDIA's library does
 * -DKERNEL=statement   what a launch does to each element x;   -DON_BUILD=statement;   -DNO_FINISH;   -DVERSION="text"
 * -DOTHERS(F)=F(name, succeed) ...   the functions that do nothing
 */
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl_icd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#ifndef KERNEL
#define KERNEL x = 2 * x + 1
#endif
#ifndef VERSION
#define VERSION "OpenCL 1.2"
#endif
#ifndef ON_BUILD
#define ON_BUILD
#endif
#define CPU CL_DEVICE_TYPE_CPU
#define GPU CL_DEVICE_TYPE_GPU

static const struct { int platform; cl_device_type type; const char *name; cl_bool integrated; } specs[] = {DEVICES};
#define DEVICE_COUNT (sizeof specs / sizeof *specs)

static cl_icd_dispatch table;
static struct object { cl_icd_dispatch *dispatch; } platforms[2], devices[8], anything;
static float memory[1024];

static cl_int give(const void *value, size_t size, void *target, size_t *size_target) {
    if (target) memcpy(target, value, size);
    if (size_target) *size_target = size;
    return CL_SUCCESS;
}
#define TEXT(value) give(value, strlen(value) + 1, target, size)

static cl_int get_platforms(cl_uint room, cl_platform_id *found, cl_uint *count) {
    cl_uint total = DEVICE_COUNT ? specs[DEVICE_COUNT - 1].platform + 1 : 1;
    for (cl_uint i = 0; i < room && i < total; i++) found[i] = (cl_platform_id)&platforms[i];
    if (count) *count = total;
    return CL_SUCCESS;
}

static cl_int platform_info(cl_platform_id platform, cl_uint key, size_t room, void *target, size_t *size) {
    if (key == CL_PLATFORM_EXTENSIONS) return TEXT("cl_khr_icd");
    if (key == CL_PLATFORM_VERSION) return TEXT("OpenCL 1.2 pretend");
    return TEXT((void *)platform == platforms ? "First" : "Second");
}

static cl_int get_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *found, cl_uint *count) {
    cl_uint total = 0;
    for (size_t i = 0; i < DEVICE_COUNT; i++) {
        if ((void *)platform != &platforms[specs[i].platform] || !(specs[i].type & type)) continue;
        if (total < room) found[total] = (cl_device_id)&devices[i];
        total++;
    }
    if (count) *count = total;
    return total ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

static cl_int device_info(cl_device_id device, cl_uint key, size_t room, void *target, size_t *size) {
    size_t i = (struct object *)device - devices;
    if (key == CL_DEVICE_TYPE) return give(&specs[i].type, sizeof(cl_device_type), target, size);
    if (key == CL_DEVICE_HOST_UNIFIED_MEMORY) return give(&specs[i].integrated, sizeof(cl_bool), target, size);
    return TEXT(key == CL_DEVICE_NAME ? specs[i].name : VERSION);
}

static void *made(cl_int *status) { *status = CL_SUCCESS; return &anything; }
static void *create_context(void *a, cl_uint b, void *c, void *d, void *e, cl_int *status) { return made(status); }
static void *create_queue(void *a, void *b, cl_ulong c, cl_int *status) { return made(status); }
static void *create_program(void *a, cl_uint b, void *c, void *d, cl_int *status) { return made(status); }
static void *create_kernel(void *a, void *b, cl_int *status) { return made(status); }
static cl_int succeed(void) { return CL_SUCCESS; }
static cl_int build(void) { ON_BUILD; return CL_SUCCESS; }

static void *create_buffer(void *context, cl_ulong flags, size_t size, void *source, cl_int *status) {
    memcpy(memory, source, size);
    return made(status);
}

static cl_int launch(void *queue, void *kernel, cl_uint rank, size_t *offset, size_t *global) {
    for (size_t i = 0; i < global[0]; i++) { float x = memory[i]; KERNEL; memory[i] = x; }
    return CL_SUCCESS;
}

static cl_int read_buffer(void *queue, void *buffer, cl_bool wait, size_t offset, size_t size, void *target) {
    return give(memory, size, target, NULL);
}

#ifdef NO_FINISH
#define FINISH(F)
#else
#define FINISH(F) F(clFinish, succeed)
#endif
#define FUNCTIONS(F) \
    F(clGetPlatformIDs, get_platforms) F(clGetPlatformInfo, platform_info) F(clGetDeviceIDs, get_devices) \
    F(clGetDeviceInfo, device_info) F(clCreateContext, create_context) F(clCreateCommandQueue, create_queue) \
    F(clCreateProgramWithSource, create_program) F(clBuildProgram, build) F(clCreateKernel, create_kernel) \
    F(clCreateBuffer, create_buffer) F(clEnqueueNDRangeKernel, launch) F(clEnqueueReadBuffer, read_buffer) \
    FINISH(F) OTHERS(F)

__attribute__((constructor)) static void fill_tables(void) {
#define FILL(name, function) *(void **)&table.name = (void *)function;
    FUNCTIONS(FILL)
    anything.dispatch = platforms[0].dispatch = platforms[1].dispatch = &table;
    for (size_t i = 0; i < DEVICE_COUNT; i++) devices[i].dispatch = &table;
}

#ifdef ICD
void *clGetExtensionFunctionAddress(const char *name) {
    if (strcmp(name, "clGetPlatformInfo") == 0) return (void *)platform_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? (void *)get_platforms : NULL;
}
#else
#define EXPORT(name, function) void export_##name(void) __asm__(#name) __attribute__((alias(#function)));
FUNCTIONS(EXPORT)
#endif
