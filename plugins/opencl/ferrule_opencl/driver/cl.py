"""The parts of the OpenCL API that Ferrule uses: functions, constants and error names."""

#: Each function's slot in the ICD dispatch table and its C type. A library must have all of these.
REQUIRED = {
    "clGetPlatformIDs": (0, "int(u32, ptr *, u32 *)"),
    "clGetPlatformInfo": (1, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clGetDeviceIDs": (2, "int(ptr, u64, u32, ptr *, u32 *)"),
    "clGetDeviceInfo": (3, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clCreateContext": (4, "ptr(intptr_t *, u32, ptr *, ptr, ptr, int *)"),
    "clRetainContext": (6, "int(ptr)"),
    "clReleaseContext": (7, "int(ptr)"),
    "clGetContextInfo": (8, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clCreateCommandQueue": (9, "ptr(ptr, ptr, u64, int *)"),
    "clRetainCommandQueue": (10, "int(ptr)"),
    "clReleaseCommandQueue": (11, "int(ptr)"),
    "clCreateBuffer": (14, "ptr(ptr, u64, size_t, ptr, int *)"),
    "clRetainMemObject": (17, "int(ptr)"),
    "clReleaseMemObject": (18, "int(ptr)"),
    "clCreateProgramWithSource": (26, "ptr(ptr, u32, char **, size_t *, int *)"),
    "clCreateProgramWithBinary": (27, "ptr(ptr, u32, ptr *, size_t *, char **, int *, int *)"),
    "clReleaseProgram": (29, "int(ptr)"),
    "clBuildProgram": (30, "int(ptr, u32, ptr *, char *, ptr, ptr)"),
    "clGetProgramInfo": (32, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clGetProgramBuildInfo": (33, "int(ptr, ptr, u32, size_t, ptr, size_t *)"),
    "clCreateKernel": (34, "ptr(ptr, char *, int *)"),
    "clReleaseKernel": (37, "int(ptr)"),
    "clSetKernelArg": (38, "int(ptr, u32, size_t, ptr)"),
    "clGetKernelWorkGroupInfo": (40, "int(ptr, ptr, u32, size_t, ptr, size_t *)"),
    "clReleaseEvent": (44, "int(ptr)"),
    "clGetEventProfilingInfo": (45, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clFlush": (46, "int(ptr)"),
    "clFinish": (47, "int(ptr)"),
    "clEnqueueReadBuffer": (48, "int(ptr, ptr, u32, size_t, size_t, ptr, u32, ptr *, ptr *)"),
    "clEnqueueWriteBuffer": (49, "int(ptr, ptr, u32, size_t, size_t, ptr, u32, ptr *, ptr *)"),
    "clEnqueueCopyBuffer": (50, "int(ptr, ptr, ptr, size_t, size_t, size_t, u32, ptr *, ptr *)"),
    "clEnqueueMapBuffer": (56, "ptr(ptr, ptr, u32, u64, size_t, size_t, u32, ptr *, ptr *, int *)"),
    "clEnqueueUnmapMemObject": (58, "int(ptr, ptr, ptr, u32, ptr *, ptr *)"),
    "clEnqueueNDRangeKernel": (59, "int(ptr, ptr, u32, size_t *, size_t *, size_t *, u32, ptr *, ptr *)"),
}

#: Looked up when first used.
OPTIONAL = {
    "clGetEventInfo": (42, "int(ptr, u32, size_t, ptr, size_t *)"),
    "clEnqueueAcquireGLObjects": (72, "int(ptr, u32, ptr *, u32, ptr *, ptr *)"),
    "clEnqueueReleaseGLObjects": (73, "int(ptr, u32, ptr *, u32, ptr *, ptr *)"),
    "clCreateImage": (96, "ptr(ptr, u64, ptr, ptr, ptr, int *)"),
    "clEnqueueMarkerWithWaitList": (105, "int(ptr, u32, ptr *, ptr *)"),
    "clGetExtensionFunctionAddressForPlatform": (107, "ptr(ptr, char *)"),
    "clCreateFromGLTexture": (108, "ptr(ptr, u64, u32, int, u32, int *)"),
    "clCreateFromEGLImageKHR": (119, "ptr(ptr, ptr, ptr, u64, ptr, int *)"),
    "clEnqueueAcquireEGLObjectsKHR": (120, "int(ptr, u32, ptr *, u32, ptr *, ptr *)"),
    "clEnqueueReleaseEGLObjectsKHR": (121, "int(ptr, u32, ptr *, u32, ptr *, ptr *)"),
    "clCreateCommandQueueWithProperties": (123, "ptr(ptr, ptr, u64 *, int *)"),
}

PLATFORM_VERSION = 0x0901
PLATFORM_NAME = 0x0902
DEVICE_TYPE = 0x1000
DEVICE_MAX_COMPUTE_UNITS = 0x1002
DEVICE_MAX_WORK_GROUP_SIZE = 0x1004
DEVICE_MAX_WORK_ITEM_SIZES = 0x1005
DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010
DEVICE_IMAGE2D_MAX_HEIGHT = 0x1012
DEVICE_IMAGE_SUPPORT = 0x1016
DEVICE_SINGLE_FP_CONFIG = 0x101B
DEVICE_GLOBAL_MEM_SIZE = 0x101F
DEVICE_LOCAL_MEM_SIZE = 0x1023
DEVICE_NAME = 0x102B
DEVICE_VENDOR = 0x102C
DRIVER_VERSION = 0x102D
DEVICE_PROFILE = 0x102E
DEVICE_VERSION = 0x102F
DEVICE_EXTENSIONS = 0x1030
DEVICE_PLATFORM = 0x1031
DEVICE_HALF_FP_CONFIG = 0x1033
DEVICE_HOST_UNIFIED_MEMORY = 0x1035
CONTEXT_PLATFORM = 0x1084
PROGRAM_BINARY_SIZES = 0x1165
PROGRAM_BINARIES = 0x1166
PROGRAM_BUILD_LOG = 0x1183
KERNEL_WORK_GROUP_SIZE = 0x11B0
EVENT_COMMAND_EXECUTION_STATUS = 0x11D3
RGBA = 0x10B5
HALF_FLOAT = 0x10DD
FLOAT = 0x10DE
MEM_OBJECT_IMAGE2D = 0x10F1
PROFILING_COMMAND_START = 0x1282
PROFILING_COMMAND_END = 0x1283
DEVICE_TYPE_CPU = 1 << 1
DEVICE_TYPE_GPU = 1 << 2
DEVICE_TYPE_ACCELERATOR = 1 << 3
DEVICE_TYPE_ALL = 0xFFFFFFFF
QUEUE_PROFILING_ENABLE = 1 << 1
MEM_READ_WRITE = 1 << 0
MEM_WRITE_ONLY = 1 << 1
MEM_READ_ONLY = 1 << 2
MEM_ALLOC_HOST_PTR = 1 << 4
MEM_COPY_HOST_PTR = 1 << 5
MAP_READ = 1 << 0
MAP_WRITE = 1 << 1
FP_DENORM = 1 << 0
FP_INF_NAN = 1 << 1
FP_ROUND_TO_NEAREST = 1 << 2
FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7
DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000
DEVICE_COMPUTE_CAPABILITY_MINOR_NV = 0x4001
DEVICE_RECORDABLE_QUEUE_MAX_SIZE = 0x41DE

DEVICE_NOT_FOUND = -1
PLATFORM_NOT_FOUND = -1001

ERROR_NAMES = {
    -1: "CL_DEVICE_NOT_FOUND",
    -2: "CL_DEVICE_NOT_AVAILABLE",
    -3: "CL_COMPILER_NOT_AVAILABLE",
    -4: "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "CL_OUT_OF_RESOURCES",
    -6: "CL_OUT_OF_HOST_MEMORY",
    -7: "CL_PROFILING_INFO_NOT_AVAILABLE",
    -8: "CL_MEM_COPY_OVERLAP",
    -9: "CL_IMAGE_FORMAT_MISMATCH",
    -10: "CL_IMAGE_FORMAT_NOT_SUPPORTED",
    -11: "CL_BUILD_PROGRAM_FAILURE",
    -12: "CL_MAP_FAILURE",
    -13: "CL_MISALIGNED_SUB_BUFFER_OFFSET",
    -14: "CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -15: "CL_COMPILE_PROGRAM_FAILURE",
    -16: "CL_LINKER_NOT_AVAILABLE",
    -17: "CL_LINK_PROGRAM_FAILURE",
    -18: "CL_DEVICE_PARTITION_FAILED",
    -19: "CL_KERNEL_ARG_INFO_NOT_AVAILABLE",
    -30: "CL_INVALID_VALUE",
    -31: "CL_INVALID_DEVICE_TYPE",
    -32: "CL_INVALID_PLATFORM",
    -33: "CL_INVALID_DEVICE",
    -34: "CL_INVALID_CONTEXT",
    -35: "CL_INVALID_QUEUE_PROPERTIES",
    -36: "CL_INVALID_COMMAND_QUEUE",
    -37: "CL_INVALID_HOST_PTR",
    -38: "CL_INVALID_MEM_OBJECT",
    -39: "CL_INVALID_IMAGE_FORMAT_DESCRIPTOR",
    -40: "CL_INVALID_IMAGE_SIZE",
    -41: "CL_INVALID_SAMPLER",
    -42: "CL_INVALID_BINARY",
    -43: "CL_INVALID_BUILD_OPTIONS",
    -44: "CL_INVALID_PROGRAM",
    -45: "CL_INVALID_PROGRAM_EXECUTABLE",
    -46: "CL_INVALID_KERNEL_NAME",
    -47: "CL_INVALID_KERNEL_DEFINITION",
    -48: "CL_INVALID_KERNEL",
    -49: "CL_INVALID_ARG_INDEX",
    -50: "CL_INVALID_ARG_VALUE",
    -51: "CL_INVALID_ARG_SIZE",
    -52: "CL_INVALID_KERNEL_ARGS",
    -53: "CL_INVALID_WORK_DIMENSION",
    -54: "CL_INVALID_WORK_GROUP_SIZE",
    -55: "CL_INVALID_WORK_ITEM_SIZE",
    -56: "CL_INVALID_GLOBAL_OFFSET",
    -57: "CL_INVALID_EVENT_WAIT_LIST",
    -58: "CL_INVALID_EVENT",
    -59: "CL_INVALID_OPERATION",
    -60: "CL_INVALID_GL_OBJECT",
    -61: "CL_INVALID_BUFFER_SIZE",
    -62: "CL_INVALID_MIP_LEVEL",
    -63: "CL_INVALID_GLOBAL_WORK_SIZE",
    -64: "CL_INVALID_PROPERTY",
    -65: "CL_INVALID_IMAGE_DESCRIPTOR",
    -66: "CL_INVALID_COMPILER_OPTIONS",
    -67: "CL_INVALID_LINKER_OPTIONS",
    -68: "CL_INVALID_DEVICE_PARTITION_COUNT",
    -69: "CL_INVALID_PIPE_SIZE",
    -70: "CL_INVALID_DEVICE_QUEUE",
    -71: "CL_INVALID_SPEC_ID",
    -72: "CL_MAX_SIZE_RESTRICTION_EXCEEDED",
    -1001: "CL_PLATFORM_NOT_FOUND_KHR",
}
