/* Counts the machine instructions and memory sectors of every kernel, with CUPTI's SASS metrics, which patch each
 * kernel's machine code at its first launch. Each reading adds records to the journal. */
#include "collector.h"

#include <dlfcn.h>
#include <inttypes.h>

enum { INSTRUCTIONS, SECTORS, IDEAL_SECTORS, METRICS };
static const char *const metric_names[METRICS] = {
    "smsp__sass_inst_executed", "smsp__sass_sectors_mem_global", "smsp__sass_sectors_mem_global_ideal"};

/* CUPTI's parameter blocks. Each begins with its own size, which is counted to the end of its last member. */
#define HEAD size_t size; void *reserved
#define SIZE_TO(type, last) (offsetof(type, last) + sizeof(((type *)0)->last))
typedef struct { HEAD; } Initialize;
typedef struct { HEAD; size_t device; const char *chip; } ChipName;
typedef struct { HEAD; const char *chip, *name; uint64_t id; const char *found, *description; } Properties;
typedef struct { uint64_t id; uint8_t granularity; } Metric;
typedef struct { HEAD; size_t count; Metric *metrics; uint32_t device; } Config;
typedef struct { HEAD; Handle context; uint8_t is_lazy; } Enable;
typedef struct { uint64_t id, value; } Value;
typedef struct { HEAD; uint32_t cubin, function; char *name; uint32_t offset; Value *values; } Instruction;
typedef struct { HEAD; Handle context; size_t count, instances; Instruction *instructions; } Flush;
typedef struct { size_t size, cubin_size; const void *cubin; uint64_t checksum; } Checksum;
typedef struct {
    size_t size;
    const void *cubin;
    const char *name;
    size_t cubin_size;
    uint32_t line;
    uint64_t offset;
    char *file, *folder;
} Correlation;
typedef struct { uint32_t id; size_t size; const char *cubin; } LoadedModule;
typedef struct { Handle context, stream; const LoadedModule *module; } Resource;

enum { CONTEXT_ENDING = 2, MODULE_LOADED = 6 };
enum { NOT_SUPPORTED = 27, NOT_PERMITTED = 35, NOT_PERMITTED_IN_VM = 40 };

typedef struct Watched {
    Handle context;
    uint32_t device;
    bool is_enabled, has_launched, is_trial;
    Metric metrics[METRICS];
    struct Watched *next;
} Watched;

/* A module that has line information. CUPTI names a module by its checksum, and needs its bytes to find a line. */
typedef struct Cubin {
    uint32_t checksum;
    size_t size;
    struct Cubin *next;
    char bytes[];
} Cubin;

static bool is_on;
static Watched *contexts;
static Cubin *cubins;

static bool succeeded(int error, const char *step) {
    if (error == NOT_PERMITTED || error == NOT_PERMITTED_IN_VM)
        note(PROBLEM_RECORD, "machine code cannot be counted: this user may not read the GPU's performance counters; "
                             "load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0, or run with CAP_SYS_ADMIN");
    else if (error)
        note(PROBLEM_RECORD, "machine code cannot be counted: %s fails with CUPTI's error %d", step, error);
    return !error;
}

static int absent() { return NOT_SUPPORTED; }
#define CUPTI(function, ...) ((int (*)())dlsym(cupti_library, #function) ?: absent)(__VA_ARGS__)
#define TRY(function, ...) succeeded(CUPTI(function, __VA_ARGS__), #function)

/* CUPTI 13.0 counts only the first kernel unless the callbacks for resources are on. */
void sass_start(Handle subscriber) {
    is_on = strstr(settings, "\"sass\": true") && TRY(cuptiEnableDomain, 1, subscriber, RESOURCE_DOMAIN);
}

static void keep_cubin(const void *bytes, size_t size) {
    static const char section[] = ".debug_line";
    Checksum found = {sizeof found, size, bytes, 0};
    if (!is_on || !memmem(bytes, size, section, sizeof section) || CUPTI(cuptiGetCubinCrc, &found)) return;
    Cubin *cubin = allocate(sizeof *cubin + size);
    *cubin = (Cubin){found.checksum, size, cubins};
    memcpy(cubin->bytes, bytes, size);
    /* A module can be loaded in the middle of a launch, so this must not wait for the collector's lock. */
    while (!__atomic_compare_exchange_n(&cubins, &cubin->next, cubin, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
}

/* A GPU is configured once, however many contexts it has. */
static bool configure(Watched *watched) {
    for (Watched *each = contexts; each; each = each->next)
        if (each->is_enabled && each->device == watched->device)
            return memcpy(watched->metrics, each->metrics, sizeof each->metrics);
    ChipName chip = {sizeof chip, .device = watched->device};
    if (!TRY(cuptiProfilerInitialize, &(Initialize){.size = sizeof(Initialize)}) || !TRY(cuptiDeviceGetChipName, &chip))
        return false;
    for (int at = 0; at < METRICS; at++) {
        Properties metric = {sizeof metric, .chip = chip.chip, .name = metric_names[at]};
        if (!TRY(cuptiSassMetricsGetProperties, &metric)) return false;
        watched->metrics[at].id = metric.id; /* The granularity 0 gives one sum for the whole GPU. */
    }
    Config config = {SIZE_TO(Config, device), .count = METRICS, .metrics = watched->metrics, .device = watched->device};
    return TRY(cuptiSassMetricsSetConfig, &config);
}

static void write_row(const char *name, const uint64_t *sums, const Correlation *place) {
    char *row;
    int size = asprintf(&row, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu32 " %s%c%s%c%s", sums[INSTRUCTIONS], sums[SECTORS],
                        sums[IDEAL_SECTORS], place->line, name, 0, place->folder ?: "", 0, place->file ?: "");
    if (size < 0) abort();
    Record *record = add_record(SASS_RECORD, 0, size + 1);
    if (record) memcpy(record->data, row, size);
    free(row);
}

static bool write_with_line(const Instruction *instruction, const uint64_t *values) {
    Cubin *cubin = __atomic_load_n(&cubins, __ATOMIC_ACQUIRE);
    while (cubin && cubin->checksum != instruction->cubin) cubin = cubin->next;
    if (!cubin) return false;
    Correlation place = {sizeof place, cubin->bytes, instruction->name, cubin->size, .offset = instruction->offset};
    if (CUPTI(cuptiGetSassToSourceCorrelation, &place)) return false;
    write_row(instruction->name, values, &place);
    free(place.file);
    free(place.folder);
    return true;
}

static int by_place(const void *left, const void *right) {
    const Instruction *a = left, *b = right;
    if (a->cubin != b->cubin) return a->cubin < b->cubin ? -1 : 1;
    return strcmp(a->name ?: "", b->name ?: "") ?: (a->offset > b->offset) - (a->offset < b->offset);
}

/* Each of an instruction's metrics comes in a record of its own, so those of one place are brought together first. Finding a
 * line is slow, so only an access that is not coalesced gets a row of its own. */
static void save(const Watched *watched, const Flush *flush) {
    qsort(flush->instructions, flush->count, sizeof *flush->instructions, by_place);
    uint64_t values[METRICS] = {0}, sums[METRICS] = {0};
    for (const Instruction *record = flush->instructions, *end = record + flush->count; record < end; record++) {
        if (!record->name) continue;
        for (size_t at = 0; at < flush->instances * METRICS; at++)
            for (int metric = 0; metric < METRICS; metric++)
                if (record->values[at].id == watched->metrics[metric].id) values[metric] += record->values[at].value;
        if (record + 1 < end && !by_place(record, record + 1)) continue;
        bool is_uncoalesced = values[IDEAL_SECTORS] && values[SECTORS] > values[IDEAL_SECTORS];
        if (!is_uncoalesced || !write_with_line(record, values))
            for (int metric = 0; metric < METRICS; metric++) sums[metric] += values[metric];
        memset(values, 0, sizeof values);
        if (record + 1 < end && !strcmp(record[1].name ?: "", record->name)) continue;
        if (sums[INSTRUCTIONS] || sums[SECTORS]) write_row(record->name, sums, &(Correlation){0});
        memset(sums, 0, sizeof sums);
    }
}

/* Reading the counts also zeroes them. */
static void flush_counts(const Watched *watched) {
    Flush flush = {SIZE_TO(Flush, instances), .context = watched->context};
    if (!TRY(cuptiSassMetricsGetDataProperties, &flush) || !flush.count) return;
    size_t width = flush.instances * METRICS;
    Value *values = allocate(flush.count * width * sizeof *values);
    flush.instructions = allocate(flush.count * sizeof *flush.instructions);
    for (size_t at = 0; at < flush.count; at++)
        flush.instructions[at] = (Instruction){sizeof(Instruction), .values = values + at * width};
    if (TRY(cuptiSassMetricsFlushData, &flush) && !watched->is_trial) save(watched, &flush);
    for (size_t at = 0; at < flush.count; at++) free(flush.instructions[at].name);
    free(flush.instructions);
    free(values);
}

static void collect(Watched *watched) {
    Handle popped;
    if (!watched->is_enabled || !watched->has_launched || captures || driver.cuCtxPushCurrent_v2(watched->context)) return;
    watched->has_launched = false;
    if (!driver.cuCtxSynchronize()) flush_counts(watched);
    driver.cuCtxPopCurrent_v2(&popped);
}

/* What an autotuner's trials did is left where it is, and dropped before the next launch that counts. */
void sass_collect(void) {
    for (Watched *each = contexts; each; each = each->next)
        if (!each->is_trial) collect(each);
}

void sass_launching(Handle context) {
    if (!is_on || !context) return;
    Watched *watched = contexts;
    while (watched && watched->context != context) watched = watched->next;
    if (!watched) {
        watched = allocate(sizeof *watched);
        *watched = (Watched){context, .next = contexts};
        Enable enable = {SIZE_TO(Enable, is_lazy), .context = context, .is_lazy = true};
        watched->is_enabled = TRY(cuptiGetDeviceId, context, &watched->device) && configure(watched) &&
                              TRY(cuptiSassMetricsEnable, &enable);
        contexts = watched;
    }
    bool is_trial = purpose == TRIAL || is_in_timed_trial();
    if (watched->is_trial != is_trial) collect(watched);
    watched->is_trial = is_trial;
    watched->has_launched = true;
}

/* A context that ends keeps its entry, which says that its GPU is configured, but a later one may get its handle. */
void sass_on_resource(uint32_t event, const void *details) {
    const Resource *resource = details;
    if (event == MODULE_LOADED) keep_cubin(resource->module->cubin, resource->module->size);
    for (Watched *each = contexts; event == CONTEXT_ENDING && each; each = each->next)
        if (each->context == resource->context) each->context = NULL, each->has_launched = false;
}
