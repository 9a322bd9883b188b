/* A stand-in for both libcuda and CUPTI. It is compiled against NVIDIA's headers, so the collector meets the real
 * layouts and numbers. Images are read, and kernels are run, by functions that gpu.py registers. There are two GPUs. */
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST = 256 };
struct CUctx_st { int device; };
struct CUmod_st { bool loaded; int count, registers; struct { char *name, *data; size_t size; } symbols[MOST]; };
struct CUfunc_st { char *name; CUmodule module; CUfunction of_kernel[2]; };
struct CUgraphNode_st { CUgraphNodeType type; CUfunction function; unsigned grid, block, n; CUgraph child; bool off; };
struct CUgraph_st { size_t count; struct CUgraphNode_st nodes[MOST]; };
struct CUstream_st { CUgraph capture; CUcontext context; };

static struct CUctx_st contexts[] = {{0}, {1}};
static __thread CUcontext context = contexts, pushed_over;
static CUpti_CallbackFunc subscriber;
static bool enabled[CUPTI_DRIVER_TRACE_CBID_SIZE], started, hung;
static CUresult failure;
static int captures;
static __thread CUstreamCaptureMode capture_mode;
static struct CUmod_st modules[MOST];
static void *registered;
static int (*loader)(CUmodule, const void *, bool is_file);
static int (*runner)(CUmodule, const char *, unsigned, unsigned, unsigned);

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

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t number, const char **name) {
    static __typeof__(cuptiGetCallbackName) *real;
    if (!real) real = dlsym(dlopen(REAL_CUPTI, RTLD_NOW), "cuptiGetCallbackName");
    return real(domain, number, name);
}

CUresult cuInit(unsigned flags) {
    const char *injected = getenv("CUDA_INJECTION64_PATH");
    if (getenv("STANDIN_NO_DEVICE")) return CUDA_ERROR_NO_DEVICE;
    bool is_first = !started;
    started = true;
    if (injected && is_first) ((int (*)(void))dlsym(dlopen(injected, RTLD_NOW), "InitializeInjection"))();
    return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult error, const char **name) { *name = "CUDA_ERROR_LAUNCH_FAILED"; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }
CUresult cuDeviceGet(CUdevice *device, int number) { *device = number; return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { *count = 2; return CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strncpy(name, "Stand-in", size); return CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0 : 49152;
    return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *found, CUdevice device) { *found = contexts + device; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext chosen) { context = chosen; return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { *device = context->device; return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *current) { *current = context; return started ? 0 : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuCtxPushCurrent(CUcontext pushed) {
    if (!pushed_over) pushed_over = context;
    return cuCtxSetCurrent(pushed);
}
CUresult cuCtxPopCurrent(CUcontext *popped) {
    if (pushed_over) context = pushed_over;
    pushed_over = NULL;
    return CUDA_SUCCESS;
}
CUresult cuCtxSynchronize(void) {
    if (captures) abort();
    while (hung) pause();
    TRACED(cuCtxSynchronize, failure, result = failure);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    (*stream = calloc(1, sizeof **stream))->context = context;
    return failure;
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext *found) { *found = stream->context; return CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) { free(stream); return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
    if (captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) abort();
    return failure;
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags) { registered = memory; return CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags) {
    *address = (CUdeviceptr)memory;
    return memory == registered ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
    if (!failure) *(volatile cuuint64_t *)address = value;
    return failure;
}
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    *(CUdeviceptr *)value = address;
    return CUDA_SUCCESS;
}

/* Memory of a module that was unloaded must never be touched. */
static void *checked(CUdeviceptr address, size_t size) {
    for (CUmodule module = modules; module < modules + MOST; module++)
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
/* The program's own copies and fills move nothing. */
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size) {
    cuMemcpyPeer_params arguments = {to, to_context, from, from_context, size};
    TRACED(cuMemcpyPeer, arguments, );
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    cuMemcpyDtoDAsync_v2_params arguments = {to, from, size, stream};
    TRACED(cuMemcpyDtoDAsync_v2, arguments, );
}
CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
    cuMemsetD32_v2_params arguments = {to, value, count};
    TRACED(cuMemsetD32_v2, arguments, );
}
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    return (*function = ((CUfunction)kernel)->of_kernel[context->device]) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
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

CUfunction standin_function(CUmodule module, const char *name, CUfunction first, CUfunction second) {
    struct CUfunc_st function = {strdup(name), module, {first, second}};
    return memcpy(malloc(sizeof function), &function, sizeof function);
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = standin_function(module, name, NULL, NULL);
    return CUDA_SUCCESS;
}
static int largest_block(CUmodule module) { return module->registers <= 64 ? 1024 : 65536 / module->registers / 32 * 32; }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    cuFuncGetAttribute_params arguments = {value, attribute, function};
    TRACED(cuFuncGetAttribute, arguments,
           *value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? function->module->registers
                  : attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? largest_block(function->module) : 0);
}

/* Like the driver, this reuses the handle of a module that was unloaded. A library is a module too. */
static void announce(const void *image);
static CUresult load(CUmodule *found, const void *image, bool is_file) {
    if (!is_file) announce(image);
    CUmodule module = modules;
    while (module->loaded) module++;
    module->loaded = true;
    module->registers = loader(*found = module, image, is_file);
    return (module->loaded = module->registers >= 0) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleLoad(CUmodule *module, const char *path) {
    cuModuleLoad_params arguments = {module, path};
    TRACED(cuModuleLoad, arguments, result = load(module, path, true));
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    cuModuleLoadData_params arguments = {module, image};
    TRACED(cuModuleLoadData, arguments, result = load(module, image, false));
}
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    cuModuleLoadDataEx_params arguments = {module, image, count, options, values};
    TRACED(cuModuleLoadDataEx, arguments, result = load(module, image, false));
}
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit, void **jit_values, unsigned jit_count,
                           CUlibraryOption *options, void **values, unsigned count) {
    cuLibraryLoadData_params arguments = {library, image, jit, jit_values, jit_count, options, values, count};
    TRACED(cuLibraryLoadData, arguments, result = load((CUmodule *)library, image, false));
}
CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) { *module = (CUmodule)library; return CUDA_SUCCESS; }
static void unload(CUmodule module) {
    if (!module->loaded) abort();
    while (module->count) free(module->symbols[--module->count].data);
    module->loaded = false;
}
static void unload_all(void) {
    for (CUmodule module = modules; module < modules + MOST; module++)
        if (module->loaded) unload(module);
    registered = NULL;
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
    TRACED(cuDevicePrimaryCtxReset_v2, arguments, unload_all());
}
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    cuGreenCtxDestroy_params arguments = {green};
    TRACED(cuGreenCtxDestroy, arguments, unload_all());
}

#include "sass.c"

static CUresult launch(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    CUfunction bound = function->module ? function : function->of_kernel[(stream ? stream->context : context)->device];
    if (block > largest_block(bound->module)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (stream && stream->capture)
        stream->capture->nodes[stream->capture->count++] = (struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_KERNEL, function, grid, block, n};
    else if (runner && !failure)
        count_machine_code(bound, grid * block, n), failure = runner(bound->module, bound->name, grid, block, n);
    return CUDA_SUCCESS;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    cuLaunchKernelEx_params arguments = {config, function, parameters};
    TRACED(cuLaunchKernelEx, arguments,
           result = launch(function, config->gridDimX, config->blockDimX, *(unsigned *)parameters[1], config->hStream));
}
CUresult cuLaunchKernel(CUfunction function, unsigned grid, unsigned grid_y, unsigned grid_z, unsigned block, unsigned block_y,
                        unsigned block_z, unsigned shared, CUstream stream, void **parameters, void **extra) {
    cuLaunchKernel_params arguments = {function, grid, grid_y, grid_z, block, block_y, block_z, shared, stream, parameters};
    TRACED(cuLaunchKernel, arguments, result = launch(function, grid, block, *(unsigned *)parameters[1], stream));
}
CUresult standin_launch(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    return cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, (void *[]){NULL, &n}, NULL);
}
CUresult standin_launch_ex(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    CUlaunchConfig config = {grid, 1, 1, block, 1, 1, 0, stream};
    return cuLaunchKernelEx(&config, function, (void *[]){NULL, &n}, NULL);
}
CUresult standin_launch_cooperative(CUfunction function, unsigned grid, unsigned block, unsigned n, CUstream stream) {
    cuLaunchCooperativeKernel_params arguments = {function, grid, 1, 1, block, 1, 1, 0, stream};
    TRACED(cuLaunchCooperativeKernel, arguments, result = launch(function, grid, block, n, stream));
}
static void *launch_once(void *function) { return (void *)standin_launch(function, 1, 1, 0, NULL); }
void standin_launch_on_a_native_thread(CUfunction function) {
    pthread_t thread;
    pthread_create(&thread, NULL, launch_once, function);
    pthread_join(thread, NULL);
}
void standin_launch_many(CUfunction function, unsigned times) {
    __typeof__(runner) before = runner;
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
    *found = (CUDA_KERNEL_NODE_PARAMS){function->module ? function : NULL, node->grid, 1, 1, node->block, 1, 1};
    found->kern = function->module ? NULL : (CUkernel)function;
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
    CUgraphNodeParams changed = {.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel = {function, 1, 1, 1, 1, 1, 1}};
    cuGraphExecNodeSetParams_params arguments = {(CUgraphExec)graph, &graph->nodes[number], &changed};
    TRACED(cuGraphExecNodeSetParams, arguments, graph->nodes[number].function = function);
}
CUresult standin_set_child(CUgraph graph, int number, CUgraph child) {
    cuGraphExecChildGraphNodeSetParams_params arguments = {(CUgraphExec)graph, &graph->nodes[number], child};
    TRACED(cuGraphExecChildGraphNodeSetParams, arguments, graph->nodes[number].child = child);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    cuStreamBeginCapture_v2_params arguments = {stream, mode};
    TRACED(cuStreamBeginCapture_v2, arguments, (captures++, stream->capture = calloc(1, sizeof(struct CUgraph_st))));
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    cuStreamEndCapture_params arguments = {stream, graph};
    TRACED(cuStreamEndCapture, arguments, (captures--, *graph = stream->capture, stream->capture = NULL));
}
void standin_add_child(CUgraph graph, CUgraph child, bool conditional) {
    CUgraphNodeType type = conditional ? CU_GRAPH_NODE_TYPE_CONDITIONAL : CU_GRAPH_NODE_TYPE_GRAPH;
    graph->nodes[graph->count++] = (struct CUgraphNode_st){type, .child = child};
}

void *standin_symbol(CUmodule module, const char *name, const void *data, size_t size) {
    module->symbols[module->count].name = strdup(name);
    module->symbols[module->count].size = size;
    return module->symbols[module->count++].data = memcpy(malloc(size), data, size);
}
void standin_register(__typeof__(loader) load, __typeof__(runner) run) { loader = load; runner = run; }
void standin_fail(void) { failure = CUDA_ERROR_LAUNCH_FAILED; }
void standin_hang(void) { hung = true; }
bool standin_has_subscriber(void) { return subscriber; }

/* Triton links to these, and does not call them for the tests' kernels. */
#define UNUSED(name) __asm__(".globl " #name "; .set " #name ", standin_fail");
UNUSED(cuCtxGetLimit) UNUSED(cuCtxSetLimit) UNUSED(cuFuncSetAttribute) UNUSED(cuFuncSetCacheConfig)
