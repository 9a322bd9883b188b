/* The collector's entry points: the driver's injection hook, CUPTI's callback, and the calls that Python makes. */
#include "collector.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

Driver driver;

static struct {
    int (*subscribe)(Handle *, void (*)(void *, int, uint32_t, const Call *), void *);
    int (*unsubscribe)(Handle);
    int (*enable)(uint32_t, Handle, int, uint32_t);
    Handle subscriber;
} cupti;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool injected, watching_exits, forked;
static __thread int timing;
/* What a launch keeps from entry to exit if it only joins a graph that is being captured. */
static char captured;

static void read_all(void) {
    pthread_mutex_lock(&lock);
    read_counters();
    pthread_mutex_unlock(&lock);
}

static bool is_capturing(Handle stream, bool per_thread) {
    int status = 0;
    if (!stream && per_thread) stream = PER_THREAD_STREAM;
    return stream && !driver.cuStreamIsCapturing(stream, &status) && status;
}

static void on_launch(const Call *call, Handle function, Handle stream, bool per_thread) {
    if (!call->is_exit) {
        *call->kept = is_capturing(stream, per_thread) ? &captured : (void *)find_kernel(call->context, function);
        if (*call->kept != &captured) prepare_launch(*call->kept);
    } else if (*call->kept != &captured) {
        count_launch(*call->kept, timing);
    }
}

static void on_graph_launch(const Call *call, Handle executable, Handle stream, bool per_thread) {
    if (is_capturing(stream, per_thread)) return;
    if (call->is_exit)
        count_graph_launch(executable, timing);
    else
        prepare_graph_launch(executable);
}

static Handle function_of(const KernelNode *node) { return node->function ? node->function : node->kernel; }

static void on_graph_change(uint32_t number, const Call *call) {
    Handle const *arguments = call->arguments;
    uint64_t flags = 0;
    switch (number) {
    case CALL_cuGraphInstantiateWithParams:
    case CALL_cuGraphInstantiateWithParams_ptsz:
    case CALL_cuGraphInstantiateWithFlags:
        flags = number == CALL_cuGraphInstantiateWithFlags ? (uintptr_t)arguments[2] : *(uint64_t *)arguments[2];
        /* fall through */
    case CALL_cuGraphInstantiate:
    case CALL_cuGraphInstantiate_v2:
        if (flags & DEVICE_LAUNCHED_GRAPH) report_problem("a CUDA graph may be launched by the GPU, which we cannot see");
        load_graph(call->context, *(Handle *)arguments[0], arguments[1], false);
        break;
    case CALL_cuGraphExecUpdate:
    case CALL_cuGraphExecUpdate_v2:
        load_graph(call->context, arguments[0], arguments[1], true);
        break;
    case CALL_cuGraphExecKernelNodeSetParams: /* The first version of its structure ends before `kernel`. */
        set_node_function(call->context, arguments[0], arguments[1], *(Handle *)arguments[2]);
        break;
    case CALL_cuGraphExecKernelNodeSetParams_v2:
        set_node_function(call->context, arguments[0], arguments[1], function_of(arguments[2]));
        break;
    case CALL_cuGraphExecNodeSetParams: {
        const AnyNode *node = arguments[2];
        if (node->type == KERNEL_NODE || node->type == CHILD_GRAPH_NODE)
            set_node_function(call->context, arguments[0], arguments[1],
                              node->type == KERNEL_NODE ? function_of(&node->kernel) : NULL);
        break;
    }
    case CALL_cuGraphExecChildGraphNodeSetParams:
        set_node_function(call->context, arguments[0], arguments[1], NULL);
        break;
    case CALL_cuGraphNodeSetEnabled:
        set_node_enabled(arguments[0], arguments[1], *(const unsigned *)&arguments[2]);
        break;
    case CALL_cuGraphExecDestroy:
        forget_graph(arguments[0]);
        break;
    }
}

/* Returns whether the call launches anything. */
static bool dispatch(uint32_t number, const Call *call) {
    Handle const *arguments = call->arguments;
    const LaunchArguments *launch = call->arguments;
    switch (number) {
    case CALL_cuLaunchKernel:
    case CALL_cuLaunchCooperativeKernel:
        on_launch(call, launch->function, launch->stream, false);
        return true;
    case CALL_cuLaunchKernel_ptsz:
    case CALL_cuLaunchCooperativeKernel_ptsz:
        on_launch(call, launch->function, launch->stream, true);
        return true;
    case CALL_cuLaunchKernelEx:
    case CALL_cuLaunchKernelEx_ptsz: {
        const LaunchConfig *config = arguments[0];
        on_launch(call, arguments[1], config ? config->stream : NULL, number == CALL_cuLaunchKernelEx_ptsz);
        return true;
    }
    case CALL_cuLaunch:
    case CALL_cuLaunchGrid:
    case CALL_cuLaunchGridAsync:
        on_launch(call, arguments[0], NULL, false);
        return true;
    case CALL_cuGraphLaunch:
    case CALL_cuGraphLaunch_ptsz:
        on_graph_launch(call, arguments[0], arguments[1], number == CALL_cuGraphLaunch_ptsz);
        return true;
    case CALL_cuLaunchCooperativeKernelMultiDevice:
        if (call->is_exit) report_problem("launches through cuLaunchCooperativeKernelMultiDevice are not counted");
        return false;
    case CALL_cuModuleUnload:
        if (!call->is_exit) unload_module(arguments[0]);
        return false;
    case CALL_cuLibraryUnload:
    case CALL_cuCtxDestroy:
    case CALL_cuCtxDestroy_v2:
    case CALL_cuDevicePrimaryCtxRelease:
    case CALL_cuDevicePrimaryCtxRelease_v2:
    case CALL_cuDevicePrimaryCtxReset:
    case CALL_cuDevicePrimaryCtxReset_v2:
        /* The driver does not say which modules these calls take away. */
        if (!call->is_exit) read_counters();
        forget_functions();
        return false;
    default:
        if (call->is_exit) on_graph_change(number, call);
        return false;
    }
}

static void on_call(void *unused, int domain, uint32_t number, const Call *call) {
    (void)unused;
    if (domain != DRIVER_DOMAIN || forked || gave_up_reading() || (call->is_exit && *call->result)) return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    if (dispatch(number, call) && call->is_exit && injected && !watching_exits) {
        watching_exits = true;
        watch_exits(read_all);
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

static void on_fork(void) { forked = true; }

static bool load_libraries(const char *cupti_path) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define X(name, ...)                                                                   \
    if (!library || !(*(void **)&driver.name = dlsym(library, #name))) {               \
        report_problem("the NVIDIA driver has no " #name ": CUDA 12.4 or later is needed"); \
        return false;                                                                  \
    }
    DRIVER_FUNCTIONS(X)
#undef X
    /* A process can use only one CUPTI, and PyTorch brings its own. */
    if (!(library = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD)) &&
        !(library = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD)))
        library = dlopen(cupti_path, RTLD_NOW);
    if (!library || !(*(void **)&cupti.subscribe = dlsym(library, "cuptiSubscribe")) ||
        !(*(void **)&cupti.unsubscribe = dlsym(library, "cuptiUnsubscribe")) ||
        !(*(void **)&cupti.enable = dlsym(library, "cuptiEnableCallback"))) {
        report_problem("CUPTI could not be loaded: %s", dlerror());
        cupti.enable = NULL;
        return false;
    }
    pthread_atfork(NULL, NULL, on_fork);
    return true;
}

static bool subscribe(void) {
    int error = cupti.subscribe(&cupti.subscriber, on_call, NULL);
    if (error) cupti.subscriber = NULL;
#define X(name, number) error = error ? error : cupti.enable(1, cupti.subscriber, DRIVER_DOMAIN, number);
    WATCHED_CALLS(X)
#undef X
    if (error == ALREADY_SUBSCRIBED)
        report_problem("no launch can be seen, because a profiler is using CUPTI, which takes one client");
    else if (error)
        report_problem("no launch can be seen, because CUPTI fails with error %d: it may not suit this driver", error);
    return !error;
}

/* Start to count, in a new folder under `run_folder`. Returns that folder, or NULL if it cannot be made. */
EXPORTED const char *fuel_open(const char *run_folder) { return open_records(run_folder) ? records_folder() : NULL; }

/* Returns whether launches are seen from now on. If not, a problem says why. */
EXPORTED bool fuel_start(const char *cupti_path) {
    allow_repeated_problems();
    return (cupti.enable || load_libraries(cupti_path)) && (cupti.subscriber || subscribe());
}

/* CUPTI is left free for a profiler. Nothing that is unloaded from now on is seen, so every handle is forgotten. */
EXPORTED void fuel_stop(void) {
    if (injected || !cupti.subscriber) return;
    cupti.unsubscribe(cupti.subscriber);
    cupti.subscriber = NULL;
    pthread_mutex_lock(&lock);
    read_counters();
    forget_functions();
    forget_graphs();
    pthread_mutex_unlock(&lock);
}

/* Wait for the GPU, bring the files up to date, and give every kernel this limit afresh. */
EXPORTED void fuel_set_limit(uint64_t limit) {
    Handle context = NULL;
    if (!driver.cuCtxGetCurrent(&context) && context) driver.cuCtxSynchronize();
    pthread_mutex_lock(&lock);
    read_counters();
    set_limit(limit, true);
    pthread_mutex_unlock(&lock);
}

/* Called with 1 before a loop that launches until enough time has passed, and with -1 after it. */
EXPORTED void fuel_timing(int change) { timing += change; }

/* cuInit calls this in the library that CUDA_INJECTION64_PATH names. */
EXPORTED int InitializeInjection(void) {
    const char *folder = getenv("PTX_FUEL_RECORDS"), *limit = getenv("PTX_FUEL_LIMIT"), *path = getenv("PTX_FUEL_CUPTI");
    if (injected || !folder || !path) return 1;
    injected = true;
    if (limit) set_limit(strtoull(limit, NULL, 10), false);
    if (fuel_open(folder))
        fuel_start(path);
    else
        fprintf(stderr, "ptx-fuel: process %d is not counted: %s: %s\n", (int)getpid(), folder, strerror(errno));
    return 1;
}
