/* The collector's entry points: the driver's injection hook, and the calls that Python makes. */
#include "collector.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

Driver driver;
const char *run_folder, *settings;
void *cupti_library;
bool is_injected;

static const char *fallback_cupti;
static bool has_patched_python;
static int timed_trials;

/* A process has one library of each name. If ours were not the one that the program's PyTorch was installed with, a
 * later `import torch` could fail. */
static void *open_programs_cupti(int major) {
    char pattern[PATH_MAX + 64];
    snprintf(pattern, sizeof pattern, "libcupti.so.%d", major);
    void *library = dlopen(pattern, RTLD_NOW | RTLD_NOLOAD);
    const char *program = (const char *)getauxval(AT_EXECFN), *name = strrchr(program, '/');
    snprintf(pattern, sizeof pattern, "%.*s/../lib/python3*/site-packages/nvidia/*/lib/libcupti.so.%d",
             name ? (int)(name - program) : 0, program, major);
    glob_t found;
    if (library || glob(pattern, 0, NULL, &found)) return library;
    library = dlopen(found.gl_pathv[0], RTLD_NOW);
    globfree(&found);
    return library;
}

static bool load_libraries(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define X(name, ...)                                                                         \
    if (!library || !(*(void **)&driver.name = dlsym(library, #name))) {                     \
        note(PROBLEM_RECORD, "the NVIDIA driver has no " #name ": CUDA 12.4 or later is needed"); \
        return false;                                                                        \
    }
    DRIVER_FUNCTIONS(X)
#undef X
    int version = 0;
    driver.cuDriverGetVersion(&version);
    for (int major = version / 1000; !cupti_library && major >= 12; major--) cupti_library = open_programs_cupti(major);
    if (!cupti_library && !(cupti_library = dlopen(fallback_cupti, RTLD_NOW)))
        note(PROBLEM_RECORD, "CUPTI could not be loaded: %s", dlerror());
    return cupti_library;
}

/* A forked child must not write to its parent's journal. If it starts CUDA itself, it is injected, and opens its own. */
static void on_fork(void) {
    journal = NULL;
    pthread_mutex_init(&lock, NULL);
}

/* Returns the path of this process's journal, or NULL if that cannot be made. `given_settings` is JSON. */
EXPORTED const char *fuel_open(const char *folder, const char *given_settings, const char *cupti) {
    if (!board) pthread_atfork(NULL, NULL, on_fork);
    settings = strdup(given_settings);
    if (!journal) {
        run_folder = strdup(folder);
        fallback_cupti = strdup(cupti);
        board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    has_patched_python = true;
    return board == MAP_FAILED ? NULL : open_journal();
}

/* Returns whether loads and launches are seen from now on. If not, a problem says why. */
EXPORTED bool fuel_attach(void) {
    if (!journal || (!cupti_library && !load_libraries())) return false;
    int error = subscribe();
    if (error == ALREADY_SUBSCRIBED)
        note(PROBLEM_RECORD, "no launch can be seen, because a profiler is using CUPTI, which takes one client");
    else if (error)
        note(PROBLEM_RECORD, "no launch can be seen, because CUPTI fails with error %d: it may not suit this driver", error);
    return !error;
}

/* Nothing that is unloaded from now on is seen, so every handle is forgotten. */
EXPORTED void fuel_detach(void) {
    if (is_injected || !journal) return;
    unsubscribe();
    enter();
    read_counters();
    forget_functions();
    forget_graphs();
    captures = 0;
    leave();
}

static void set_limits(Limits new) {
    limits = new;
    if (limits.seconds || (limits.end_the_run && limits.fuel != NO_LIMIT)) watch_the_board();
}

/* Waits for the GPU, completes the records so far, and starts a context with these limits. Returns where it starts. */
EXPORTED uint64_t fuel_switch(uint64_t fuel, double seconds, bool end_the_run) {
    Handle context = NULL;
    own_calls++;
    if (cupti_library && !captures && !driver.cuCtxGetCurrent(&context) && context)
        journal->lost |= !!driver.cuCtxSynchronize();
    own_calls--;
    end_if_stopped();
    enter();
    read_counters();
    if (fuel != NO_LIMIT || board->stopped) restart_counters();
    memset((void *)board, 0, sizeof *board);
    begin_context();
    set_limits((Limits){fuel, seconds, end_the_run});
    uint64_t start = journal->used;
    leave();
    return start;
}

/* Says what this thread's launches are for from now on, and returns what they were for. */
EXPORTED Purpose fuel_set_purpose(Purpose new) {
    Purpose old = purpose;
    if (journal && (old == TRIAL) != (new == TRIAL)) {
        enter();
        if (new == TRIAL) trial_fuel = 0;
        read_counters();
        leave();
        end_if_stopped();
        __atomic_add_fetch(&trials, new == TRIAL ? 1 : -1, __ATOMIC_SEQ_CST);
    }
    purpose = new;
    return old;
}

/* Python adds 1 before a native compiler times candidates on threads of its own, and -1 afterwards. */
EXPORTED void fuel_add_timed_trials(int count) { __atomic_add_fetch(&timed_trials, count, __ATOMIC_SEQ_CST); }

/* Such candidates are loaded without a meter, so that their times are true, and do not count. A metered kernel still
 * counts meanwhile, and so does all that another thread of the Python program does. */
bool is_in_timed_trial(void) {
    if (!__atomic_load_n(&timed_trials, __ATOMIC_SEQ_CST)) return false;
    return purpose == TRIAL || !((void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"))();
}

/* Returns the fuel of this thread's trial so far, or NO_LIMIT if the limit has stopped it. */
EXPORTED uint64_t fuel_of_trial(void) {
    enter();
    is_pricing = true;
    if (journal) read_counters();
    is_pricing = false;
    leave();
    return trial_fuel;
}

EXPORTED void fuel_note_all_code(void) {
    enter();
    note_all_code();
    leave();
}

EXPORTED void fuel_note(const char *fact) {
    enter();
    if (journal) note(FACT_RECORD, "%s", fact);
    leave();
}

static int run_patches(void *code) {
    ((int (*)(const char *, void *))dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags"))(code, NULL);
    return 0;
}

static void *take_the_gil_and_run_patches(void *code) {
    int state = ((int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Ensure"))();
    run_patches(code);
    ((void (*)(int))dlsym(RTLD_DEFAULT, "PyGILState_Release"))(state);
    return NULL;
}

/* If this process is a Python, it runs patches.py as soon as cuInit has returned, whatever its options and its path.
 * Only the main thread runs a pending call, and it may be waiting for the thread that uses CUDA. */
static void patch_python(const char *code) {
    int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*add_pending_call)(int (*)(void *), void *) = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    pthread_t thread;
    if (!code || !is_running || !add_pending_call || !is_running()) return;
    if (syscall(SYS_gettid) == getpid())
        add_pending_call(run_patches, strdup(code));
    else if (!pthread_create(&thread, NULL, take_the_gil_and_run_patches, strdup(code)))
        pthread_detach(thread);
}

/* cuInit calls this in the library that CUDA_INJECTION64_PATH names. */
EXPORTED int InitializeInjection(void) {
    const char *folder = getenv("PTX_FUEL_RECORDS"), *given = getenv("PTX_FUEL_SETTINGS");
    const char *cupti = getenv("PTX_FUEL_CUPTI"), *given_limits = getenv("PTX_FUEL_LIMITS");
    if (!journal && folder && given && cupti && given_limits) {
        bool needs_patches = !has_patched_python;
        if (!fuel_open(folder, given, cupti)) {
            fprintf(stderr, "ptx-fuel: process %d is not counted: %s: %s\n", (int)getpid(), folder, strerror(errno));
            return 1;
        }
        is_injected = true;
        uint64_t fuel = NO_LIMIT, milliseconds = 0;
        sscanf(given_limits, "%" SCNu64 " %" SCNu64, &fuel, &milliseconds);
        set_limits((Limits){fuel, milliseconds / 1e3, true});
        if (needs_patches) patch_python(getenv("PTX_FUEL_PYTHON"));
    }
    fuel_attach();
    return 1;
}
