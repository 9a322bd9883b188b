/* The parts of the CUDA driver's and CUPTI's interfaces that the collector uses, so that it builds with no toolkit.
 * The tests' stand-in driver is compiled against NVIDIA's own headers, which checks these layouts and numbers. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef void *Handle;
typedef unsigned long long DeviceAddress;

enum { NOT_FOUND = 500, NON_BLOCKING_STREAM = 1, RELAXED_CAPTURE = 2, DEVICE_LAUNCHED_GRAPH = 4 };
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
    KernelNode kernel;
} AnyNode;

/* The driver's functions, each of which returns 0 or an error. */
#define DRIVER_FUNCTIONS(X)                                                  \
    X(cuGetErrorName, int, const char **)                                    \
    X(cuCtxGetCurrent, Handle *)                                             \
    X(cuCtxPushCurrent_v2, Handle)                                           \
    X(cuCtxPopCurrent_v2, Handle *)                                          \
    X(cuCtxSynchronize, void)                                                \
    X(cuThreadExchangeStreamCaptureMode, int *)                              \
    X(cuStreamCreate, Handle *, unsigned)                                    \
    X(cuStreamSynchronize, Handle)                                           \
    X(cuStreamDestroy_v2, Handle)                                            \
    X(cuStreamIsCapturing, Handle, int *)                                    \
    X(cuMemcpyDtoHAsync_v2, void *, DeviceAddress, size_t, Handle)           \
    X(cuMemcpyHtoDAsync_v2, DeviceAddress, const void *, size_t, Handle)     \
    X(cuKernelGetFunction, Handle *, Handle)                                 \
    X(cuFuncGetModule, Handle *, Handle)                                     \
    X(cuFuncGetName, const char **, Handle)                                  \
    X(cuModuleGetGlobal_v2, DeviceAddress *, size_t *, Handle, const char *) \
    X(cuGraphGetNodes, Handle, Handle *, size_t *)                           \
    X(cuGraphNodeGetType, Handle, int *)                                     \
    X(cuGraphKernelNodeGetParams_v2, Handle, KernelNode *)                   \
    X(cuGraphChildGraphNodeGetGraph, Handle, Handle *)

typedef struct {
#define X(name, ...) int (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(X)
#undef X
} Driver;

enum { DRIVER_DOMAIN = 1, ALREADY_SUBSCRIBED = 39 };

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

/* CUPTI's numbers for the calls that the collector watches. */
#define WATCHED_CALLS(X)                          \
    X(cuLaunchKernel, 307)                        \
    X(cuLaunchKernel_ptsz, 442)                   \
    X(cuLaunchCooperativeKernel, 477)             \
    X(cuLaunchCooperativeKernel_ptsz, 478)        \
    X(cuLaunchKernelEx, 652)                      \
    X(cuLaunchKernelEx_ptsz, 653)                 \
    X(cuLaunch, 115)                              \
    X(cuLaunchGrid, 116)                          \
    X(cuLaunchGridAsync, 117)                     \
    X(cuLaunchCooperativeKernelMultiDevice, 480)  \
    X(cuModuleUnload, 22)                         \
    X(cuLibraryUnload, 680)                       \
    X(cuCtxDestroy, 11)                           \
    X(cuCtxDestroy_v2, 322)                       \
    X(cuDevicePrimaryCtxRelease, 387)             \
    X(cuDevicePrimaryCtxRelease_v2, 544)          \
    X(cuDevicePrimaryCtxReset, 389)               \
    X(cuDevicePrimaryCtxReset_v2, 545)            \
    X(cuGraphInstantiate, 513)                    \
    X(cuGraphInstantiate_v2, 578)                 \
    X(cuGraphInstantiateWithFlags, 643)           \
    X(cuGraphInstantiateWithParams, 656)          \
    X(cuGraphInstantiateWithParams_ptsz, 657)     \
    X(cuGraphLaunch, 514)                         \
    X(cuGraphLaunch_ptsz, 515)                    \
    X(cuGraphExecDestroy, 516)                    \
    X(cuGraphExecUpdate, 561)                     \
    X(cuGraphExecUpdate_v2, 696)                  \
    X(cuGraphExecKernelNodeSetParams, 538)        \
    X(cuGraphExecKernelNodeSetParams_v2, 692)     \
    X(cuGraphExecNodeSetParams, 714)              \
    X(cuGraphExecChildGraphNodeSetParams, 586)    \
    X(cuGraphNodeSetEnabled, 650)

enum {
#define X(name, number) CALL_##name = number,
    WATCHED_CALLS(X)
#undef X
};
