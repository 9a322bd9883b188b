/* A stand-in for both libcuda and CUPTI. It is compiled against NVIDIA's headers, so the collector meets the real
 * layouts and numbers. Kernels are run by a function that gpu.py registers. */
#include <cupti.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 64 };
struct CUmod_st { int count; struct { char *name, *data; size_t size; } symbols[MOST]; };
struct CUfunc_st { char *name; CUmodule module; CUfunction of_kernel; };
struct CUgraphNode_st { CUgraphNodeType type; CUfunction function; unsigned grid, block, n; CUgraph child; bool off; };
struct CUgraph_st { size_t count; struct CUgraphNode_st nodes[MOST]; };
struct CUstream_st { CUgraph capture; };

static CUcontext context = (CUcontext)8;
static CUpti_CallbackFunc subscriber;
static bool enabled[CUPTI_DRIVER_TRACE_CBID_SIZE], hung;
static CUresult failure;
static int captures, module_count;
static __thread CUstreamCaptureMode capture_mode;
static struct CUmod_st modules[MOST];
static void (*runner)(CUfunction, unsigned, unsigned, unsigned);

#define TRACED(name, arguments, work) \
    CUresult result = CUDA_SUCCESS; \
    uint64_t kept = 0; \
    CUpti_CallbackData call = {CUPTI_API_ENTER, #name, &arguments, &result, NULL, context, 1, &kept, 1}; \
    bool traced = subscriber && enabled[CUPTI_DRIVER_TRACE_CBID_##name]; \
    if (traced) subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, &call); \
    work; \
    call.callbackSite = CUPTI_API_EXIT; \
    if (traced) subscriber(NULL, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, &call); \
    return result

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    if (subscriber || getenv("STANDIN_PROFILER")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    subscriber = callback;
    *handle = (CUpti_SubscriberHandle)8;
    return CUPTI_SUCCESS;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) { subscriber = NULL; return CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    enabled[id] = on && domain == CUPTI_CB_DOMAIN_DRIVER_API;
    return CUPTI_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    static bool started;
    const char *injected = getenv("CUDA_INJECTION64_PATH");
    if (getenv("STANDIN_NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
    if (injected && !started) ((int (*)(void))dlsym(dlopen(injected, RTLD_NOW), "InitializeInjection"))();
    started = true;
    return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **name) { *name = "CUDA_ERROR_LAUNCH_FAILED"; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *current) { *current = context; return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext pushed) { return pushed == context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxPopCurrent(CUcontext *popped) { return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) {
    if (captures) abort();
    while (hung) pause();
    return failure;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { *stream = calloc(1, sizeof **stream); return failure; }
CUresult cuStreamDestroy(CUstream stream) { free(stream); return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
    if (captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) abort();
    return failure;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

/* Memory of a module that was unloaded must never be touched. */
static void *checked(CUdeviceptr address, size_t size) {
    for (CUmodule module = modules; module < modules + module_count; module++)
        for (int at = 0; at < module->count; at++)
            if ((CUdeviceptr)module->symbols[at].data == address && size <= module->symbols[at].size) return (void *)address;
    abort();
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    memcpy(to, checked(from, size), size);
    return failure;
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    memcpy(checked(to, size), from, size);
    return failure;
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return (*function = ((CUfunction)kernel)->of_kernel) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
    return (*module = function->module) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
CUresult cuFuncGetName(const char **name, CUfunction function) { *name = function->name; return CUDA_SUCCESS; }
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    for (int at = 0; at < module->count; at++) {
        if (strcmp(module->symbols[at].name, name)) continue;
        *address = (CUdeviceptr)module->symbols[at].data;
        *size = module->symbols[at].size;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

static void unload(CUmodule module) {
    while (module->count) free(module->symbols[--module->count].data);
}
CUresult cuModuleUnload(CUmodule module) {
    cuModuleUnload_params arguments = {module};
    TRACED(cuModuleUnload, arguments, unload(module));
}
CUresult cuLibraryUnload(CUlibrary library) {
    cuLibraryUnload_params arguments = {library};
    TRACED(cuLibraryUnload, arguments, unload((CUmodule)library));
}
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    cuDevicePrimaryCtxReset_v2_params arguments = {device};
    TRACED(cuDevicePrimaryCtxReset_v2, arguments, for (int at = 0; at < module_count; at++) unload(modules + at));
}

static CUresult launch(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    if (block > 1024) return CUDA_ERROR_INVALID_VALUE;
    if (stream && stream->capture)
        stream->capture->nodes[stream->capture->count++] = (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_KERNEL, function, grid, block, n};
    else if (runner && !failure)
        runner(function->of_kernel ? function->of_kernel : function, grid, block, n);
    return CUDA_SUCCESS;
}
CUresult standin_launch(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    cuLaunchKernel_params arguments = {function, grid, 1, 1, block, 1, 1, 0, stream};
    TRACED(cuLaunchKernel, arguments, result = launch(function, grid, block, n, stream));
}
CUresult standin_launch_ex(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    CUlaunchConfig config = {grid, 1, 1, block, 1, 1, 0, stream};
    cuLaunchKernelEx_params arguments = {&config, function};
    TRACED(cuLaunchKernelEx, arguments, result = launch(function, grid, block, n, stream));
}
CUresult standin_launch_cooperative(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    cuLaunchCooperativeKernel_params arguments = {function, grid, 1, 1, block, 1, 1, 0, stream};
    TRACED(cuLaunchCooperativeKernel, arguments, result = launch(function, grid, block, n, stream));
}
void standin_launch_many(CUfunction function, unsigned times) {
    void (*before)(CUfunction, unsigned, unsigned, unsigned) = runner;
    runner = NULL;
    while (times--) standin_launch(function, 1, 1, 0, NULL);
    runner = before;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    for (size_t at = 0; nodes && at < graph->count; at++) nodes[at] = &graph->nodes[at];
    *count = graph->count;
    return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { *type = node->type; return CUDA_SUCCESS; }
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) { *graph = node->child; return CUDA_SUCCESS; }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *found) {
    CUfunction function = node->function;
    *found = function->of_kernel ? (CUDA_KERNEL_NODE_PARAMS){.kern = (CUkernel)function} : (CUDA_KERNEL_NODE_PARAMS){function};
    return CUDA_SUCCESS;
}
/* A graph stands for its own executable. */
CUresult standin_instantiate(CUgraph graph) {
    CUgraphExec executable;
    cuGraphInstantiateWithFlags_params arguments = {&executable, graph, 0};
    TRACED(cuGraphInstantiateWithFlags, arguments, executable = (CUgraphExec)graph);
}
static void replay(CUgraph graph) {
    for (CUgraphNode node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (node->child) replay(node->child);
        else if (!node->off) launch(node->function, node->grid, node->block, node->n, NULL);
    }
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    cuGraphLaunch_params arguments = {executable, stream};
    TRACED(cuGraphLaunch, arguments, replay((CUgraph)executable));
}
CUresult standin_disable_node(CUgraph graph, int number) {
    cuGraphNodeSetEnabled_params arguments = {(CUgraphExec)graph, &graph->nodes[number], 0};
    TRACED(cuGraphNodeSetEnabled, arguments, graph->nodes[number].off = true);
}
CUresult standin_set_node(CUgraph graph, int number, CUfunction function) {
    CUgraphNodeParams changed = {.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel = {.func = function}};
    cuGraphExecNodeSetParams_params arguments = {(CUgraphExec)graph, &graph->nodes[number], &changed};
    TRACED(cuGraphExecNodeSetParams, arguments, graph->nodes[number].function = function);
}
CUgraph standin_begin_capture(CUstream stream) { captures++; return stream->capture = calloc(1, sizeof(struct CUgraph_st)); }
void standin_end_capture(CUstream stream) { captures--; stream->capture = NULL; }
void standin_add_child(CUgraph graph, CUgraph child, bool conditional) {
    CUgraphNodeType type = conditional ? CU_GRAPH_NODE_TYPE_CONDITIONAL : CU_GRAPH_NODE_TYPE_GRAPH;
    graph->nodes[graph->count++] = (struct CUgraphNode_st){type, .child = child};
}

/* Like the driver, this reuses the handle of a module that was unloaded. */
CUmodule standin_module(void) {
    CUmodule module = modules;
    while (module < modules + module_count && module->count) module++;
    module_count += module == modules + module_count;
    return module;
}
void *standin_symbol(CUmodule module, const char *name, const void *data, size_t size) {
    module->symbols[module->count].name = strdup(name);
    module->symbols[module->count].size = size;
    return module->symbols[module->count++].data = memcpy(malloc(size), data, size);
}
CUfunction standin_function(CUmodule module, const char *name, CUfunction of_kernel) {
    return memcpy(malloc(sizeof(struct CUfunc_st)), &(struct CUfunc_st){strdup(name), module, of_kernel}, sizeof(struct CUfunc_st));
}
void standin_set_runner(void (*function)(CUfunction, unsigned, unsigned, unsigned)) { runner = function; }
void standin_fail(void) { failure = CUDA_ERROR_LAUNCH_FAILED; }
void standin_hang(void) { hung = true; }
bool standin_has_subscriber(void) { return subscriber; }
