/* The parts of the CUDA driver's and CUPTI's interfaces that the collector uses, so that it builds with no toolkit.
 * The tests' stand-in driver is compiled against NVIDIA's own headers, which checks these layouts and numbers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef void *Handle;
typedef unsigned long long DeviceAddress;

enum { NOT_FOUND = 500, NON_BLOCKING_STREAM = 1, RELAXED_CAPTURE = 2, DEVICE_LAUNCHED_GRAPH = 4 };
enum { LOCAL_BYTES = 3, REGISTERS = 4, MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76, PORTABLE_AND_MAPPED = 3 };
enum { KERNEL_NODE = 0, CHILD_GRAPH_NODE = 4, CONDITIONAL_NODE = 13 };
#define PER_THREAD_STREAM ((Handle)2)

typedef struct {
    Handle function;
    unsigned shape[7];
    Handle stream;
} LaunchArguments;

typedef struct {
    unsigned shape[7];
    Handle stream;
} LaunchConfig;

typedef struct {
    Handle function;
    unsigned shape[7];
    void *arguments, *extra;
    Handle kernel, context;
} KernelNode;

typedef struct {
    int type, reserved[3];
    union { KernelNode kernel; Handle child; };
} AnyNode;

typedef struct {
    Handle *module;
    const char *image;
    unsigned count;
    int *options;
    void **values;
} ModuleArguments;

typedef struct {
    Handle *library;
    const char *image;
    int *jit_options;
    void **jit_values;
    unsigned jit_count;
    int *options;
    void **values;
    unsigned count;
} LibraryArguments;

/* The driver's functions, each of which returns 0 or an error. */
#define DRIVER_FUNCTIONS(X) \
    X(cuCtxGetCurrent, Handle *) \
    X(cuCtxGetDevice, int *) \
    X(cuCtxPopCurrent_v2, Handle *) \
    X(cuCtxPushCurrent_v2, Handle) \
    X(cuCtxSynchronize, void) \
    X(cuDeviceGetAttribute, int *, int, int) \
    X(cuDeviceGetCount, int *) \
    X(cuDeviceGetName, char *, int, int) \
    X(cuDriverGetVersion, int *) \
    X(cuFuncGetAttribute, int *, int, Handle) \
    X(cuFuncGetModule, Handle *, Handle) \
    X(cuFuncGetName, const char **, Handle) \
    X(cuGetErrorName, int, const char **) \
    X(cuGraphChildGraphNodeGetGraph, Handle, Handle *) \
    X(cuGraphGetNodes, Handle, Handle *, size_t *) \
    X(cuGraphKernelNodeGetParams_v2, Handle, KernelNode *) \
    X(cuGraphNodeGetType, Handle, int *) \
    X(cuKernelGetFunction, Handle *, Handle) \
    X(cuLibraryGetModule, Handle *, Handle) \
    X(cuLibraryLoadData, Handle *, const void *, int *, void **, unsigned, int *, void **, unsigned) \
    X(cuLibraryUnload, Handle) \
    X(cuMemHostGetDevicePointer_v2, DeviceAddress *, void *, unsigned) \
    X(cuMemHostRegister_v2, void *, size_t, unsigned) \
    X(cuMemcpyDtoHAsync_v2, void *, DeviceAddress, size_t, Handle) \
    X(cuMemcpyHtoDAsync_v2, DeviceAddress, const void *, size_t, Handle) \
    X(cuModuleGetFunction, Handle *, Handle, const char *) \
    X(cuModuleGetGlobal_v2, DeviceAddress *, size_t *, Handle, const char *) \
    X(cuModuleLoadData, Handle *, const void *) \
    X(cuModuleUnload, Handle) \
    X(cuStreamCreate, Handle *, unsigned) \
    X(cuStreamDestroy_v2, Handle) \
    X(cuStreamGetCtx, Handle, Handle *) \
    X(cuStreamIsCapturing, Handle, int *) \
    X(cuStreamSynchronize, Handle) \
    X(cuStreamWriteValue64_v2, Handle, DeviceAddress, uint64_t, unsigned) \
    X(cuThreadExchangeStreamCaptureMode, int *)

typedef struct {
#define X(name, ...) int (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(X)
#undef X
} Driver;

enum { DRIVER_DOMAIN = 1, RESOURCE_DOMAIN = 3, ALREADY_SUBSCRIBED = 39 };

typedef struct {
    int is_exit;
    const char *function_name;
    const void *arguments;
    const int *result;
    const char *symbol_name;
    Handle context;
    uint32_t context_number;
    void **kept; /* one word that lasts from a call's entry to its exit */
} Call;
