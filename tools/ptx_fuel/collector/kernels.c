/* From a launched function to its module's limit and counters. instrument.py declares the symbols looked up here. */
#include "collector.h"

#include <inttypes.h>
#include <limits.h>

#define BUCKETS 4096
#define PEEK_SECONDS 0.2

/* One loaded copy of a metered module. */
typedef struct Module {
    struct Module *next, *next_unread;
    struct Module *linked; /* This is a ring of the modules that one device link joined, which may call each other. */
    Kernel *kernels;
    Handle context, handle;
    uint64_t tag, serial, period;
    uint64_t seen; /* This was the value of `unloads` when its handle was last known to be valid. */
    DeviceAddress limit_address, alarm_address, counters_address;
    /* The counters are a word of fuel for each kernel, then a stop flag for each, and from `first_shard` on the shards,
     * each of which begins with more fuel for each kernel. These sizes are in words. */
    struct { uint64_t kernels, first_shard, shard; } shape;
    size_t words;
    Record *record;
    /* It was launched since its counters were read. Nothing is unloaded while this is set, so its addresses are valid. */
    bool unread;
    bool may_be_running, in_trial, has_limits;
    uint64_t last_read[];
} Module;

struct Kernel {
    Kernel *next;
    Module *module; /* This is NULL if the kernel is not metered. */
    Record *record;
    uint64_t tag, unread;
    char name[];
};

typedef struct Function {
    struct Function *next;
    Handle context, handle;
    Kernel *kernel;
} Function;

Limits limits = {.fuel = NO_LIMIT};
__thread Purpose purpose;
__thread uint64_t trial_fuel;
__thread bool is_pricing;

static Module *modules, *unread_modules;
static Kernel *unmetered_kernels;
static Function *functions[BUCKETS];
static bool knows_functions;
static uint64_t period, last_serial, unloads;
static Handle board_context;

const char *error_name(int error) {
    const char *name = NULL;
    return driver.cuGetErrorName(error, &name) || !name ? "an unknown error" : name;
}

/* A stream of our own neither waits for the program's work nor joins a capture that is under way. */
static int copy(void *host, DeviceAddress device, size_t size, bool to_device) {
    Handle stream;
    int error = driver.cuStreamCreate(&stream, NON_BLOCKING_STREAM);
    if (error) return error;
    error = to_device ? driver.cuMemcpyHtoDAsync_v2(device, host, size, stream)
                      : driver.cuMemcpyDtoHAsync_v2(host, device, size, stream);
    if (!error) error = driver.cuStreamSynchronize(stream);
    driver.cuStreamDestroy_v2(stream);
    return error;
}

/* Our calls would otherwise be illegal, and end the capture, while any thread captures a graph. */
static int push(Handle context, int *capture_mode) {
    int error = driver.cuCtxPushCurrent_v2(context);
    *capture_mode = RELAXED_CAPTURE;
    if (!error) driver.cuThreadExchangeStreamCaptureMode(capture_mode);
    return error;
}

static void pop(int capture_mode) {
    Handle context;
    driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
    driver.cuCtxPopCurrent_v2(&context);
}

/* Returns where the GPU finds the board, or 0. The mapping goes away with the context that made it. */
DeviceAddress board_address(Handle context) {
    static DeviceAddress address;
    int capture_mode;
    if (context == board_context || push(context, &capture_mode)) return address;
    int error = driver.cuMemHostGetDevicePointer_v2(&address, (void *)board, 0);
    if (error && !(error = driver.cuMemHostRegister_v2((void *)board, getpagesize(), PORTABLE_AND_MAPPED)))
        error = driver.cuMemHostGetDevicePointer_v2(&address, (void *)board, 0);
    pop(capture_mode);
    if (error) note(PROBLEM_RECORD, "the limits cannot be watched, since mapping host memory gives %s", error_name(error));
    board_context = error ? NULL : context;
    return address = error ? 0 : address;
}

static int find_symbol(Handle module, const char *kind, uint64_t tag, DeviceAddress *address, size_t *size) {
    char name[64];
    size_t unused;
    snprintf(name, sizeof name, "__fuel_%s_%016" PRIx64, kind, tag);
    return driver.cuModuleGetGlobal_v2(address, size ? size : &unused, module, name);
}

static int read_tag(Handle module, const char *kernel, uint64_t *tag) {
    char *name = allocate(strlen(kernel) + 16);
    DeviceAddress address;
    size_t size;
    int error = driver.cuModuleGetGlobal_v2(&address, &size, module, strcat(strcpy(name, "__fuel_tag_"), kernel));
    free(name);
    *tag = 0;
    return error == NOT_FOUND ? 0 : error ? error : copy(tag, address, sizeof *tag, false);
}

/* The map says how to read the counters, or why the meter refused the module. */
static int save_map(Handle module, uint64_t tag) {
    DeviceAddress address;
    size_t size;
    if (find_record(MAP_RECORD, tag, NULL)) return 0;
    int error = find_symbol(module, "map", tag, &address, &size);
    Record *record = error ? NULL : add_record(MAP_RECORD, tag, size);
    return record ? copy(record->data, address, size, false) : error;
}

static int find_module(Handle context, Handle handle, uint64_t tag, Module **found);

/* A module of a device link may run without being launched. The service lists all that it saw in the image, and the
 * module itself has the names that it calls, for an image that the service could not read. */
static int find_linked(Handle context, Handle handle, uint64_t tag) {
    char path[PATH_MAX];
    Module *linked;
    DeviceAddress address;
    size_t size;
    int error = 0;
    snprintf(path, sizeof path, "%s/%016" PRIx64 ".linked", run_folder, tag);
    FILE *list = fopen(path, "re");
    for (uint64_t other; list && !error && fscanf(list, "%" SCNx64, &other) == 1;)
        if (!find_symbol(handle, "counters", other, &address, NULL)) error = find_module(context, handle, other, &linked);
    if (list) fclose(list);
    if (error || find_symbol(handle, "calls", tag, &address, &size)) return error;
    char *names = allocate(size + 2);
    error = copy(names, address, size, false);
    for (char *name = names; !error && *name; name += strlen(name) + 1)
        if (!(error = read_tag(handle, name, &tag)) && tag) error = find_module(context, handle, tag, &linked);
    free(names);
    return error;
}

/* Handles and addresses are reused after an unload, so a copy is known by a serial number that we write into it. */
static int find_module(Handle context, Handle handle, uint64_t tag, Module **found) {
    Module new = {.context = context, .handle = handle, .tag = tag, .period = period, .seen = unloads};
    DeviceAddress shape_address, serial_address;
    size_t size;
    for (*found = modules; *found; *found = (*found)->next)
        if ((*found)->handle == handle && (*found)->tag == tag && (*found)->seen == unloads) return 0;
    if (find_symbol(handle, "counters", tag, &new.counters_address, &size)) return save_map(handle, tag);
    int error = find_symbol(handle, "serial", tag, &serial_address, NULL);
    if (error || (error = copy(&new.serial, serial_address, sizeof new.serial, false))) return error;
    for (*found = modules; *found; *found = (*found)->next) {
        if ((*found)->serial != new.serial) continue;
        (*found)->seen = unloads;
        return 0;
    }
    new.serial = ++last_serial;
    if ((error = save_map(handle, tag)) || (error = find_symbol(handle, "limit", tag, &new.limit_address, NULL)) ||
        (error = copy(&new.serial, serial_address, sizeof new.serial, true)))
        return error;
    /* A program that 0.1.0 built has neither a shape nor an alarm. Its counters are saved whole. */
    new.shape.first_shard = size / sizeof(uint64_t);
    if (!find_symbol(handle, "shape", tag, &shape_address, NULL)) copy(&new.shape, shape_address, sizeof new.shape, false);
    if (find_symbol(handle, "alarm", tag, &new.alarm_address, NULL)) new.alarm_address = 0;
    Module *module = allocate(sizeof *module + size), *other = modules;
    *module = new;
    module->words = size / sizeof(uint64_t);
    while (other && (other->handle != handle || other->seen != unloads)) other = other->next;
    module->linked = other ? other->linked : module;
    if (other) other->linked = module;
    module->next = modules;
    *found = modules = module;
    return find_linked(context, handle, tag);
}

static Kernel *inspect(Handle context, Handle function) {
    Handle handle;
    Module *module = NULL;
    const char *name;
    char gpu[256];
    int device;
    uint64_t tag;
    /* A launch takes either a function or a kernel, which is a function that no context is chosen for yet. */
    int error = driver.cuFuncGetModule(&handle, function);
    if (error && !(error = driver.cuKernelGetFunction(&function, function)))
        error = driver.cuFuncGetModule(&handle, function);
    if (error || driver.cuFuncGetName(&name, function) || read_tag(handle, name, &tag)) return NULL;
    if (tag && find_module(context, handle, tag, &module)) return NULL;
    if (!driver.cuCtxGetDevice(&device) && !driver.cuDeviceGetName(gpu, sizeof gpu, device))
        note(FACT_RECORD, "gpu=%s", gpu);

    Kernel **list = module ? &module->kernels : &unmetered_kernels, *kernel = *list;
    while (kernel && (kernel->tag != tag || strcmp(kernel->name, name))) kernel = kernel->next;
    if (kernel) return kernel;
    kernel = allocate(sizeof *kernel + strlen(name) + 1);
    *kernel = (Kernel){.next = *list, .module = module, .tag = tag};
    strcpy(kernel->name, name);
    return *list = kernel;
}

/* Returns NULL if the driver will not say what the function is. Its launch will then usually fail too. */
Kernel *find_kernel(Handle context, Handle handle) {
    Function **bucket = &functions[((uintptr_t)handle * 0x9e3779b97f4a7c15u >> 32) % BUCKETS];
    for (Function *function = *bucket; function; function = function->next)
        if (function->handle == handle && function->context == context) return function->kernel;

    int capture_mode;
    if (!handle || !context || push(context, &capture_mode)) return NULL;
    Kernel *kernel = inspect(context, handle);
    pop(capture_mode);
    if (!kernel) return NULL;
    Function *function = allocate(sizeof *function);
    *function = (Function){*bucket, context, handle, kernel};
    *bucket = function;
    knows_functions = true;
    return kernel;
}

static int write_limits(Module *module, uint64_t fuel, DeviceAddress alarm) {
    int error = copy(&fuel, module->limit_address, sizeof fuel, true);
    module->has_limits = fuel != NO_LIMIT || alarm;
    return error || !module->alarm_address ? error : copy(&alarm, module->alarm_address, sizeof alarm, true);
}

static void mark_unread(Module *module) {
    module->may_be_running = true;
    module->in_trial |= purpose == TRIAL;
    if (module->unread) return;
    module->unread = true;
    module->next_unread = unread_modules;
    unread_modules = module;
}

/* A kernel is stopped by its own running total, so each context starts that total, and the stop flags, from zero. */
static void prepare_module(Module *module, const char *kernel) {
    mark_unread(module);
    bool needs_limits = !module->has_limits && (limits.fuel != NO_LIMIT || limits.seconds);
    if (!needs_limits && module->period == period) return;
    int capture_mode, error = push(module->context, &capture_mode);
    if (!error) {
        size_t size = module->words * sizeof(uint64_t);
        if (module->period != period) error = copy(memset(module->last_read, 0, size), module->counters_address, size, true);
        if (!error && needs_limits) error = write_limits(module, limits.fuel, board_address(module->context));
        module->period = period;
        pop(capture_mode);
    }
    if (error) note(PROBLEM_RECORD, "the limit of %s could not be set: %s", kernel, error_name(error));
}

/* Returns the kernel's record, or NULL. */
Record *prepare_launch(Kernel *kernel) {
    if (!kernel) return NULL;
    for (Module *module = kernel->module; module; module = module->linked == kernel->module ? NULL : module->linked)
        prepare_module(module, kernel->name);
    if (!is_in_context(kernel->record)) {
        kernel->record = find_record(KERNEL_RECORD, kernel->tag, kernel->name);
        kernel->unread = 0;
    }
    return kernel->record;
}

/* Another thread may have read the counters, or switched contexts, since this launch was prepared. */
void count_launch(Kernel *kernel, uint64_t threads) {
    if (!kernel) note(PROBLEM_RECORD, "the driver could not identify a kernel that was launched");
    Record *record = prepare_launch(kernel);
    if (!record || purpose == TRIAL || (!kernel->module && is_in_timed_trial())) return;
    kernel->unread += !!kernel->module;
    record->unread += !!kernel->module;
    record->launches++;
    record->threads += threads;
    record->timed += purpose == BENCHMARK;
}

void note_idle(Handle context) {
    for (Module *module = unread_modules; module; module = module->next_unread)
        module->may_be_running &= module->context != context;
}

/* Returns the module's counters in the journal, where all shards are added into the first. */
static uint64_t *saved_counters(Module *module) {
    size_t size = (module->shape.first_shard + module->shape.shard) * sizeof(uint64_t);
    if (!is_in_context(module->record) && !(module->record = find_record(COUNTERS_RECORD, module->tag, NULL)))
        module->record = add_record(COUNTERS_RECORD, module->tag, size);
    return module->record ? (uint64_t *)module->record->data : NULL;
}

/* Adds what the counters have gained to `sums`, if that is given, and returns the fuel in it. */
static uint64_t add_gains(const Module *module, const uint64_t *counters, uint64_t *sums) {
    uint64_t fuel = 0, first = module->shape.first_shard;
    for (size_t at = 0; at < module->words; at++) {
        uint64_t gain = counters[at] - module->last_read[at];
        if (!gain) continue;
        size_t place = at < first ? at : (at - first) % module->shape.shard;
        if (place < module->shape.kernels) fuel += gain;
        if (sums) sums[at < first ? at : first + place] += gain;
    }
    return fuel;
}

static bool has_stopped(const Module *module) {
    return board->stopped - module->counters_address < module->words * sizeof(uint64_t);
}

/* The device's counters are left as they are, so that a launch that another thread makes meanwhile is not lost. Those
 * of a trial are put back. A trial that is being priced may run out of fuel, and only loses. Any other stop stands: the
 * program's autotuner would have hung there, or has been given a false time. */
static int take_counters(Module *module) {
    size_t size = module->words * sizeof(uint64_t);
    uint64_t *counters = allocate(size);
    int error = copy(counters, module->counters_address, size, false);
    if (!error && module->in_trial && !board->alarm && (is_pricing || !has_stopped(module))) {
        uint64_t fuel = add_gains(module, counters, NULL);
        trial_fuel = has_stopped(module) || trial_fuel == NO_LIMIT ? NO_LIMIT : trial_fuel + fuel;
        if (has_stopped(module)) board->stopped = 0;
        error = copy(module->last_read, module->counters_address, size, true);
    } else if (!error) {
        journal->fuel += add_gains(module, counters, saved_counters(module));
        memcpy(module->last_read, counters, size);
    }
    free(counters);
    return error;
}

/* Under a limit for the whole run, the total must be known while the program goes on. This waits for no kernel. */
void peek_at_counters(void) {
    static double last;
    if (!limits.end_the_run || limits.fuel == NO_LIMIT || trials || now() - last < PEEK_SECONDS) return;
    int capture_mode;
    for (Module *module = unread_modules; module; module = module->next_unread) {
        if (push(module->context, &capture_mode)) continue;
        take_counters(module);
        pop(capture_mode);
    }
    last = now();
}

/* The limits are lifted, so that a module is never left with them once we stop watching. */
static void read_module(Module *module) {
    int capture_mode, error = push(module->context, &capture_mode);
    if (!error) {
        /* Waiting for a context would end a capture in it. The launches then stay unread, unless the program waited. */
        if (!captures) {
            journal->lost |= !!(error = driver.cuCtxSynchronize());
            module->may_be_running = false;
        }
        if (!error) error = take_counters(module);
        if (!error && module->has_limits) error = write_limits(module, NO_LIMIT, 0);
        pop(capture_mode);
    }
    if (error) note(PROBLEM_RECORD, "the counters could not be read, because a kernel failed: %s", error_name(error));
    if (error && has_stopped(module) && saved_counters(module))
        saved_counters(module)[(board->stopped - module->counters_address) / sizeof(uint64_t)] = 1;
    for (Kernel *kernel = module->kernels; kernel && !error && !module->may_be_running; kernel = kernel->next) {
        if (kernel->record) kernel->record->unread -= kernel->unread;
        kernel->unread = 0;
    }
    module->unread = module->in_trial = false;
}

void read_counters(void) {
    sass_collect();
    for (; unread_modules; unread_modules = unread_modules->next_unread) read_module(unread_modules);
}

void restart_counters(void) { period++; }

void forget_functions(void) {
    for (int at = 0; knows_functions && at < BUCKETS; at++) {
        while (functions[at]) {
            Function *function = functions[at];
            functions[at] = function->next;
            free(function);
        }
    }
    knows_functions = false;
    board_context = NULL;
    unloads++;
}

void unload_module(Handle handle) {
    sass_collect();
    forget_functions();
    for (Module **link = &unread_modules, *module; (module = *link);) {
        if (module->handle == handle) {
            read_module(module);
            *link = module->next_unread;
        } else {
            link = &module->next_unread;
        }
    }
    for (Module **link = &modules, *module; (module = *link);) {
        if (module->handle != handle) {
            link = &module->next;
            continue;
        }
        for (Kernel *kernel; (kernel = module->kernels); free(kernel)) module->kernels = kernel->next;
        *link = module->next;
        free(module);
    }
}
