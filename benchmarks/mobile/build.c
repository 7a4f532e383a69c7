/* Builds OpenCL programs on the first device and runs nothing. Usage: build [FILE OPTIONS]...
 *
 * It prints "@device" and the device's name, and for each file "@file" and its name, then whatever the compiler prints,
 * then "@private" and the bytes of private memory of the file's one kernel.
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>

/* Found at run time, since the library is for a newer C library than the one that this is linked with. */
#define CALL(name) ((__typeof__(&name))dlsym(loader, #name))

static char text[1 << 22];

int main(int count, char **arguments) {
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW);
    cl_platform_id platform;
    cl_device_id device;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!loader || CALL(clGetPlatformIDs)(1, &platform, NULL) ||
        CALL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) {
        puts("there is no device");
        return 1;
    }
    CALL(clGetDeviceInfo)(device, CL_DEVICE_NAME, sizeof text, text, NULL);
    printf("@device %s\n", text);
    cl_context context = CALL(clCreateContext)(NULL, 1, &device, NULL, NULL, NULL);
    for (int i = 1; i + 1 < count; i += 2) {
        FILE *file = fopen(arguments[i], "r");
        size_t length = fread(text, 1, sizeof text, file);
        const char *source = text;
        fclose(file);
        printf("@file %s\n", arguments[i]);
        cl_program program = CALL(clCreateProgramWithSource)(context, 1, &source, &length, NULL);
        if (CALL(clBuildProgram)(program, 1, &device, arguments[i + 1], NULL, NULL)) {
            CALL(clGetProgramBuildInfo)(program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL);
            puts(text);
            return 1;
        }
        cl_kernel kernel;
        cl_ulong private_bytes;
        CALL(clCreateKernelsInProgram)(program, 1, &kernel, NULL);
        CALL(clGetKernelWorkGroupInfo)(kernel, device, CL_KERNEL_PRIVATE_MEM_SIZE, 8, &private_bytes, NULL);
        printf("@private %lu\n", (unsigned long)private_bytes);
    }
    return 0;
}
