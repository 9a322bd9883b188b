/* The driver's calls that the collector watches, and what it does as each begins and ends. */
#include "collector.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>

#define MOST_CALLS 2048
#define SLOTS (sizeof board->running / sizeof *board->running)

typedef void Handler(const Call *call, Handle const *arguments);

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
__thread int own_calls;
int captures;

static Handle subscriber;
static Handler *handlers[MOST_CALLS];

void enter(void) {
    own_calls++;
    pthread_mutex_lock(&lock);
}

void leave(void) {
    pthread_mutex_unlock(&lock);
    own_calls--;
}

static bool succeeded(const Call *call) { return call->is_exit && !*call->result; }

static bool is_named(const Call *call, const char *part) { return strstr(call->function_name, part); }

/* Under a limit of seconds, the stream itself shows on the board when the launch begins and ends. A ticket is the
 * launch's number and the offset of its record. This is called without the lock, since a full stream blocks. */
static void write_ticket(DeviceAddress address, Handle stream, uint64_t ticket) {
    uintptr_t key = (uintptr_t)stream + (stream == PER_THREAD_STREAM ? (uintptr_t)pthread_self() : 0);
    address += offsetof(Board, running) + sizeof ticket * (key % SLOTS);
    int error = driver.cuStreamWriteValue64_v2(stream, address, ticket, 0);
    enter();
    if (error && !board->stopped) note(PROBLEM_RECORD, "a launch could not be timed: %s", error_name(error));
    leave();
}

/* `work` is a function or, without a `shape`, a graph. */
static void on_any_launch(const Call *call, Handle work, const unsigned *shape, Handle stream) {
    static uint32_t launches;
    static __thread struct { Kernel *kernel; DeviceAddress board; bool is_captured; } launch;
    if (!stream && is_named(call, "_ptsz")) stream = PER_THREAD_STREAM;
    if (call->is_exit) {
        if (launch.is_captured) return;
        if (launch.board) write_ticket(launch.board, stream, 0);
        if (*call->result) return;
        enter();
        shape ? count_launch(launch.kernel, threads_of(shape)) : count_graph_launch(work);
        peek_at_counters();
        if (is_injected) watch_exits();
        leave();
        return;
    }
    int status = 0;
    if ((launch.is_captured = captures && stream && !driver.cuStreamIsCapturing(stream, &status) && status)) return;
    /* A launch runs in its stream's context, which with several GPUs need not be the current one. */
    Handle context = call->context;
    if (stream && driver.cuStreamGetCtx(stream, &context)) context = call->context;
    enter();
    Record *record = shape ? prepare_launch(launch.kernel = find_kernel(context, work)) : NULL;
    if (!shape) prepare_graph_launch(work);
    sass_launching(context);
    if (!shape && limits.seconds) record = find_record(KERNEL_RECORD, 0, "a CUDA graph");
    launch.board = limits.seconds && record ? board_address(context) : 0;
    uint64_t ticket = (uint64_t)++launches << 32 | (uint32_t)((char *)record - (char *)journal);
    leave();
    if (launch.board) write_ticket(launch.board, stream, ticket);
}

static void on_launch(const Call *call, Handle const *arguments) {
    const LaunchArguments *launch = (const void *)arguments;
    on_any_launch(call, launch->function, launch->shape, launch->stream);
}

static void on_configured_launch(const Call *call, Handle const *arguments) {
    const LaunchConfig *config = arguments[0];
    if (config) on_any_launch(call, arguments[1], config->shape, config->stream);
}

static void on_graph_launch(const Call *call, Handle const *arguments) {
    on_any_launch(call, arguments[0], NULL, arguments[1]);
}

static void on_obsolete_launch(const Call *call, Handle const *arguments) {
    enter();
    if (succeeded(call)) note(PROBLEM_RECORD, "launches through %s are not counted", call->function_name);
    leave();
}

static void on_module_load(const Call *call, Handle const *arguments) {
    if (succeeded(call)) swap_module(call, !strcmp(call->function_name, "cuModuleLoad"), is_named(call, "DataEx"));
}

static void on_library_load(const Call *call, Handle const *arguments) {
    if (succeeded(call)) swap_library(call, is_named(call, "FromFile"));
}

static void on_attribute(const Call *call, Handle const *arguments) {
    if (succeeded(call)) report_original_attribute(arguments[0], *(const int *)&arguments[1], arguments[2]);
}

/* Of these calls, only cuModuleUnload says which modules it takes away. */
static void on_unload(const Call *call, Handle const *arguments) {
    enter();
    if (!call->is_exit) is_named(call, "cuModule") ? unload_module(arguments[0]) : read_counters();
    forget_functions();
    leave();
    if (succeeded(call) && is_named(call, "Unload")) unload_original(arguments[0]);
}

static void on_capture(const Call *call, Handle const *arguments) {
    int status = 0;
    enter();
    if (is_named(call, "Begin")) {
        captures += succeeded(call);
    } else if (!call->is_exit) { /* A capture that has gone wrong is ended too, though the call then fails. */
        Handle stream = arguments[0] ? arguments[0] : PER_THREAD_STREAM;
        *call->kept = !driver.cuStreamIsCapturing(stream, &status) && status ? stream : NULL;
    } else if (*call->kept && captures && !driver.cuStreamIsCapturing(*call->kept, &status) && !status) {
        captures--;
    }
    leave();
}

static void on_synchronize(const Call *call, Handle const *arguments) {
    enter();
    if (succeeded(call)) note_idle(is_named(call, "_v2") && arguments[0] ? arguments[0] : call->context);
    leave();
}

/* The program may learn here that a kernel has ended. Every callback checks whether one was stopped. */
static void on_wait(const Call *call, Handle const *arguments) {}

/* A copy or a fill is work for the GPU that takes no kernel. Its size follows the destination and the source. */
static void on_copy(const Call *call, Handle const *arguments) {
    static Record *record;
    if (!succeeded(call) || purpose == TRIAL || is_in_timed_trial()) return;
    uint64_t unit = is_named(call, "D32") ? 4 : is_named(call, "D16") ? 2 : 1;
    enter();
    if (!is_in_context(record)) record = find_record(COPIES_RECORD, 0, "");
    if (record) record->threads += unit * (uintptr_t)arguments[is_named(call, "Peer") ? 4 : 2];
    leave();
}

static void on_graph_change(const Call *call, Handle const *arguments) {
    if (!succeeded(call)) return;
    enter();
    if (is_named(call, "Instantiate")) {
        uint64_t flags = is_named(call, "WithFlags") ? (uintptr_t)arguments[2] : 0;
        if (is_named(call, "WithParams")) flags = *(uint64_t *)arguments[2];
        if (flags & DEVICE_LAUNCHED_GRAPH) note(PROBLEM_RECORD, "a CUDA graph may be launched by the GPU, unseen by us");
        load_graph(call->context, *(Handle *)arguments[0], arguments[1], false);
    } else if (is_named(call, "Update")) {
        load_graph(call->context, arguments[0], arguments[1], true);
    } else if (is_named(call, "SetEnabled")) {
        set_node_enabled(arguments[0], arguments[1], *(const unsigned *)&arguments[2]);
    } else if (is_named(call, "Destroy")) {
        forget_graph(arguments[0]);
    } else if (is_named(call, "ChildGraph")) {
        set_child(call->context, arguments[0], arguments[1], arguments[2]);
    } else if (is_named(call, "Kernel")) {
        set_kernel(call->context, arguments[0], arguments[1], arguments[2]);
    } else {
        const AnyNode *node = arguments[2];
        if (node->type == CHILD_GRAPH_NODE) set_child(call->context, arguments[0], arguments[1], node->child);
        if (node->type == KERNEL_NODE) set_kernel(call->context, arguments[0], arguments[1], &node->kernel);
    }
    leave();
}

/* A call's name may have suffixes, such as _v2 or _ptsz. The first pattern that matches counts. */
static const struct { const char *pattern; Handler *handler; } WATCHED[] = {
    {"cuLaunch?(Cooperative)Kernel?(_*)", on_launch},
    {"cuLaunchKernelEx?(_*)", on_configured_launch},
    {"cuGraphLaunch?(_*)", on_graph_launch},
    {"cuLaunch?(Grid*|*MultiDevice)", on_obsolete_launch},
    {"cuModuleLoad?(Data|DataEx|FatBinary)", on_module_load},
    {"cuLibraryLoad@(Data|FromFile)", on_library_load},
    {"cuFuncGetAttribute", on_attribute},
    {"cu@(ModuleUnload|LibraryUnload|?(Green)CtxDestroy|DevicePrimaryCtxRe@(lease|set))?(_*)", on_unload},
    {"cuStream@(BeginCapture?(ToGraph)|EndCapture)?(_*)", on_capture},
    {"cuCtxSynchronize?(_v2)", on_synchronize},
    {"cuGraph@(Instantiate*|NodeSetEnabled|Exec@(Update|Destroy|?(Kernel|ChildGraph)NodeSetParams))?(_*)", on_graph_change},
    {"cuMem@(cpy?(Peer)?(Async)|cpy[DH]to[DH]?(Async)_v2|setD@(8|16|32)@(Async|_v2))?(_pt*)", on_copy},
    {"cu@(Memcpy*|@(Stream|Event)@(Synchronize|Query)?(_*))", on_wait},
};

static void on_call(void *unused, int domain, uint32_t number, const Call *call) {
    if (domain == RESOURCE_DOMAIN) sass_on_resource(number, call);
    if (domain != DRIVER_DOMAIN || own_calls || !journal || number >= MOST_CALLS || !handlers[number]) return;
    int saved_errno = errno;
    own_calls++;
    if (!gave_up_reading()) handlers[number](call, call->arguments);
    if (call->is_exit) end_if_stopped();
    own_calls--;
    errno = saved_errno;
}

/* Returns CUPTI's error, or 0. */
int subscribe(void) {
    int (*start)(Handle *, void *, void *) = dlsym(cupti_library, "cuptiSubscribe");
    int (*enable)(uint32_t, Handle, int, uint32_t) = dlsym(cupti_library, "cuptiEnableCallback");
    int (*get_name)(int, uint32_t, const char **) = dlsym(cupti_library, "cuptiGetCallbackName");
    static bool knows_numbers;
    if (subscriber) return 0;
    int error = start && enable && get_name ? start(&subscriber, on_call, NULL) : -1;
    if (error) subscriber = NULL;
    bool watches_waits = limits.end_the_run && (limits.fuel != NO_LIMIT || limits.seconds);
    for (uint32_t number = 1; !error && number < MOST_CALLS; number++) {
        const char *name = NULL;
        if (!knows_numbers && get_name(DRIVER_DOMAIN, number, &name)) continue;
        for (size_t at = 0; name && !handlers[number] && at < sizeof WATCHED / sizeof *WATCHED; at++)
            if (!fnmatch(WATCHED[at].pattern, name, FNM_EXTMATCH)) handlers[number] = WATCHED[at].handler;
        if (handlers[number] && (handlers[number] != on_wait || watches_waits))
            error = enable(1, subscriber, DRIVER_DOMAIN, number);
    }
    knows_numbers |= !error;
    if (!error) sass_start(subscriber);
    return error;
}

/* This leaves CUPTI free for a profiler. */
void unsubscribe(void) {
    if (subscriber) ((int (*)(Handle))dlsym(cupti_library, "cuptiUnsubscribe"))(subscriber);
    subscriber = NULL;
}
