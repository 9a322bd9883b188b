/* From a launched function to its module's limit and counters. instrument.py declares the symbols looked up here. */
#include "collector.h"

#include <inttypes.h>

#define BUCKETS 4096

/* The sum of the counters of every loaded copy of one module. */
typedef struct Total {
    struct Total *next;
    uint64_t tag, words[];
} Total;

/* One loaded copy of a metered module. */
typedef struct Module {
    struct Module *next;
    struct Module *linked; /* a ring of the modules that one device link joined, which may call each other */
    Handle context, handle;
    uint64_t serial, limit, period;
    uint64_t seen; /* `unloads`, when its handle was last known to be valid */
    DeviceAddress limit_address, counters_address;
    size_t size;
    Total *total;
    /* Whether it was launched since its counters were read. Nothing is unloaded while this is set, so it also says
     * that the addresses are still valid. */
    bool unread;
    uint64_t last_read[];
} Module;

struct Kernel {
    Kernel *next;
    Record *record;
    Module *module; /* NULL if it is not metered */
    uint64_t unread;
};

typedef struct Function {
    struct Function *next;
    Handle context, handle;
    Kernel *kernel;
} Function;

static Total *totals;
static Module *modules;
static Kernel *kernels;
static Function *functions[BUCKETS];
static bool knows_functions;
static uint64_t limit = NO_LIMIT, period, last_serial, unloads;

static const char *error_name(int error) {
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
static int enter(Handle context, int *capture_mode) {
    int error = driver.cuCtxPushCurrent_v2(context);
    *capture_mode = RELAXED_CAPTURE;
    if (!error) driver.cuThreadExchangeStreamCaptureMode(capture_mode);
    return error;
}

static void leave(int capture_mode) {
    Handle context;
    driver.cuThreadExchangeStreamCaptureMode(&capture_mode);
    driver.cuCtxPopCurrent_v2(&context);
}

static int find_symbol(Handle module, const char *kind, uint64_t tag, DeviceAddress *address, size_t *size) {
    char name[64];
    snprintf(name, sizeof name, "__fuel_%s_%016" PRIx64, kind, tag);
    return driver.cuModuleGetGlobal_v2(address, size, module, name);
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

/* The first sight of a tag saves its map. */
static int find_total(Handle module, uint64_t tag, size_t counters_size, Total **found) {
    for (*found = totals; *found; *found = (*found)->next)
        if ((*found)->tag == tag) return 0;
    DeviceAddress address;
    size_t size;
    int error = find_symbol(module, "map", tag, &address, &size);
    if (error) return error;
    void *map = allocate(size);
    if (!(error = copy(map, address, size, false))) {
        save_file(tag, "map", map, size);
        *found = allocate(sizeof(Total) + counters_size);
        (*found)->next = totals;
        (*found)->tag = tag;
        totals = *found;
    }
    free(map);
    return error;
}

static int find_module(Handle context, Handle handle, uint64_t tag, Module **found);

/* A module that has only device functions is never launched, so it is found by the names that others call. */
static int find_callees(Handle context, Handle handle, uint64_t tag) {
    DeviceAddress address;
    size_t size;
    Module *callee;
    int error = find_symbol(handle, "calls", tag, &address, &size);
    if (error) return error == NOT_FOUND ? 0 : error;
    char *names = allocate(size + 2);
    error = copy(names, address, size, false);
    for (char *name = names; !error && *name; name += strlen(name) + 1)
        if (!(error = read_tag(handle, name, &tag)) && tag) error = find_module(context, handle, tag, &callee);
    free(names);
    return error;
}

/* Handles and addresses are reused after an unload, so a copy is known by a serial number that we write into it. */
static int find_module(Handle context, Handle handle, uint64_t tag, Module **found) {
    DeviceAddress counters, limit_address, serial_address;
    size_t size, word_size;
    uint64_t serial;
    Total *total;
    int error = find_symbol(handle, "counters", tag, &counters, &size);
    if (error == NOT_FOUND) return find_total(handle, tag, 0, &total); /* The map says why the meter refused it. */
    if (error || (error = find_total(handle, tag, size, &total)) ||
        (error = find_symbol(handle, "limit", tag, &limit_address, &word_size)) ||
        (error = find_symbol(handle, "serial", tag, &serial_address, &word_size)) ||
        (error = copy(&serial, serial_address, sizeof serial, false)))
        return error;
    Module *module = modules, *other = modules;
    while (module && module->serial != serial) module = module->next;
    if ((*found = module)) {
        module->seen = unloads;
        return 0;
    }
    serial = ++last_serial;
    if ((error = copy(&serial, serial_address, sizeof serial, true))) return error;
    module = allocate(sizeof *module + size);
    *module = (Module){.next = modules, .linked = module, .context = context, .handle = handle, .serial = serial,
                       .limit = NO_LIMIT, .seen = unloads, .limit_address = limit_address,
                       .counters_address = counters, .size = size, .total = total};
    while (other && (other->handle != handle || other->seen != unloads)) other = other->next;
    if (other) {
        module->linked = other->linked;
        other->linked = module;
    }
    *found = modules = module;
    return find_callees(context, handle, tag);
}

static int inspect(Handle context, Handle function, Record **record, Module **module) {
    Handle handle;
    const char *name;
    uint64_t tag;
    /* A launch takes either a function or a kernel, which is a function that no context is chosen for yet. */
    int error = driver.cuFuncGetModule(&handle, function);
    if (error && !(error = driver.cuKernelGetFunction(&function, function)))
        error = driver.cuFuncGetModule(&handle, function);
    if (error || (error = driver.cuFuncGetName(&name, function)) || (error = read_tag(handle, name, &tag))) return error;
    if (tag && (error = find_module(context, handle, tag, module))) return error;
    *record = find_record(tag, name);
    return 0;
}

/* NULL if the driver will not say what the function is. Its launch will then usually fail too. */
Kernel *find_kernel(Handle context, Handle handle) {
    Function **bucket = &functions[((uintptr_t)handle * 0x9e3779b97f4a7c15u >> 32) % BUCKETS];
    for (Function *function = *bucket; function; function = function->next)
        if (function->handle == handle && function->context == context) return function->kernel;

    Record *record = NULL;
    Module *module = NULL;
    int capture_mode;
    if (!handle || !context || enter(context, &capture_mode)) return NULL;
    int error = inspect(context, handle, &record, &module);
    leave(capture_mode);
    if (error || !record) return NULL;

    Kernel *kernel = kernels;
    while (kernel && (kernel->record != record || kernel->module != module)) kernel = kernel->next;
    if (!kernel) {
        kernel = allocate(sizeof *kernel);
        *kernel = (Kernel){kernels, record, module, 0};
        kernels = kernel;
    }
    Function *function = allocate(sizeof *function);
    *function = (Function){*bucket, context, handle, kernel};
    *bucket = function;
    knows_functions = true;
    return kernel;
}

/* A kernel is stopped by its own running total, so a new period starts that total from zero. */
static void write_limit(Module *module, const char *kernel) {
    if (module->limit == limit && module->period == period) return;
    int capture_mode, error = enter(module->context, &capture_mode);
    if (!error) {
        if (module->period != period)
            error = copy(memset(module->last_read, 0, module->size), module->counters_address, module->size, true);
        if (!error) error = copy(&limit, module->limit_address, sizeof limit, true);
        leave(capture_mode);
    }
    if (error) report_problem("the limit of %s could not be set: %s", kernel, error_name(error));
    module->limit = limit;
    module->period = period;
    module->unread = true;
}

void prepare_launch(Kernel *kernel) {
    Module *module = kernel ? kernel->module : NULL;
    if (!module) return;
    do write_limit(module, kernel->record->name);
    while ((module = module->linked) != kernel->module);
}

void count_launch(Kernel *kernel, bool timed) {
    if (!kernel) {
        report_problem("the driver could not identify a kernel that was launched");
        return;
    }
    if (kernel->module) {
        Module *module = kernel->module;
        do module->unread = true;
        while ((module = module->linked) != kernel->module);
        kernel->unread++;
        kernel->record->unread++;
    }
    kernel->record->launches++;
    kernel->record->timed += timed;
}

/* The device's counters are left as they are, so a launch that another thread makes meanwhile is not lost. The limit
 * is lifted, so that a module is never left with one once we stop watching. */
static void read_module(Module *module) {
    if (!module->unread) return;
    module->unread = false;
    uint64_t *now = allocate(module->size), no_limit = NO_LIMIT;
    int capture_mode, error = enter(module->context, &capture_mode);
    if (!error) {
        if (!(error = driver.cuCtxSynchronize())) error = copy(now, module->counters_address, module->size, false);
        if (!error && module->limit != NO_LIMIT) error = copy(&no_limit, module->limit_address, sizeof no_limit, true);
        leave(capture_mode);
    }
    if (error) {
        report_problem("the counters could not be read, because a kernel failed on the GPU: %s", error_name(error));
    } else {
        module->limit = NO_LIMIT;
        for (size_t at = 0; at < module->size / sizeof *now; at++)
            module->total->words[at] += now[at] - module->last_read[at];
        memcpy(module->last_read, now, module->size);
        save_file(module->total->tag, "counters", module->total->words, module->size);
        for (Kernel *kernel = kernels; kernel; kernel = kernel->next) {
            if (kernel->module != module) continue;
            kernel->record->unread -= kernel->unread;
            kernel->unread = 0;
        }
    }
    free(now);
}

void read_counters(void) {
    for (Module *module = modules; module; module = module->next) read_module(module);
}

void forget_functions(void) {
    for (int at = 0; knows_functions && at < BUCKETS; at++) {
        while (functions[at]) {
            Function *function = functions[at];
            functions[at] = function->next;
            free(function);
        }
    }
    knows_functions = false;
    unloads++;
}

void unload_module(Handle handle) {
    forget_functions();
    for (Module **link = &modules; *link;) {
        Module *module = *link;
        if (module->handle != handle) {
            link = &module->next;
            continue;
        }
        read_module(module);
        for (Kernel **kernel_link = &kernels; *kernel_link;) {
            Kernel *kernel = *kernel_link;
            if (kernel->module == module) {
                *kernel_link = kernel->next;
                free(kernel);
            } else {
                kernel_link = &kernel->next;
            }
        }
        *link = module->next;
        free(module);
    }
}

void set_limit(uint64_t new_limit, bool restart) {
    limit = new_limit;
    period += restart;
}
