/* The collector runs inside the measured process. Through CUPTI's callbacks it swaps each module that is loaded for a
 * metered one, counts launches, keeps the limits, and copies the modules' counters to a file, which records.py reads. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda_abi.h"

#define EXPORTED __attribute__((visibility("default")))
#define NO_LIMIT UINT64_MAX

typedef enum { KERNEL_RECORD, COUNTERS_RECORD, MAP_RECORD, PROBLEM_RECORD, FACT_RECORD, SASS_RECORD, COPIES_RECORD } RecordKind;

/* Records live in a mapped file, so they survive any death of the process. A kernel's record has counts, and
 * that of copies has their bytes in `threads`. */
typedef struct {
    uint32_t kind, size;
    uint64_t tag; /* This names a metered module, and is 0 for any other. */
    uint64_t launches, threads;
    uint64_t unread; /* The fuel of this many launches is not in the file yet. */
    uint64_t timed;  /* A benchmark loop made this many. */
    uint64_t timed_out;
    char data[];
} Record;

typedef struct {
    uint64_t used;    /* in bytes of `records` */
    uint64_t unsaved; /* This many records found no room on the disk. */
    uint64_t fuel;    /* All that has been read so far, in all contexts. */
    uint64_t ended;   /* A limit has stopped a kernel, and the process waits to be killed. */
    uint64_t lost;    /* A trap or a fault has ended a CUDA context. */
    char records[];
} Journal;

/* A page of host memory that the GPU reads and writes. It lets us watch and stop a kernel with no call to the driver,
 * which would block whenever the program is loading a module or freeing memory behind that kernel. */
typedef struct {
    uint64_t alarm;        /* We set this, and metered loops stop. */
    DeviceAddress stopped; /* A kernel that stops writes the address of its stop flag here. */
    uint64_t running[509]; /* Each stream writes a ticket to its slot before a launch, and 0 after it. */
} Board;

/* What the launches of a thread are for. Those of an autotuner's trial are priced, and then forgotten. */
typedef enum { WORK, BENCHMARK, TRIAL } Purpose;

typedef struct {
    uint64_t fuel;
    double seconds; /* 0 is no limit. */
    bool end_the_run;
} Limits;

typedef struct Kernel Kernel;

/* start.c */
extern Driver driver;
extern const char *run_folder, *settings;
extern void *cupti_library;
extern bool is_injected; /* The records are for another process, so they must be read before this one ends. */
bool is_in_timed_trial(void);

/* callbacks.c */
extern pthread_mutex_t lock;
extern __thread int own_calls; /* While this is not 0, the callback ignores what this thread asks of the driver. */
extern int captures;           /* This many streams are being captured. */
void enter(void);
void leave(void);
int subscribe(void);
void unsubscribe(void);

/* loads.c; these take the lock themselves. */
void swap_module(const Call *call, bool from_file, bool has_options);
void swap_library(const Call *call, bool from_file);
void unload_original(Handle metered);
void report_original_attribute(int *value, int attribute, Handle function);

/* endings.c; these need no lock. */
extern volatile Board *board;
extern volatile int trials; /* This many threads are in a trial. */
void watch_exits(void);
void watch_the_board(void);
void end_if_stopped(void);
bool gave_up_reading(void);
double now(void);

/* All that follows is called with the lock held. */

/* records.c */
extern Journal *journal;
const char *open_journal(void);
void begin_context(void);
bool is_in_context(const Record *record);
Record *add_record(RecordKind kind, uint64_t tag, size_t size);
Record *find_record(RecordKind kind, uint64_t tag, const char *text);
void note(RecordKind kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
void note_all_code(void);
void *allocate(size_t size);

/* kernels.c */
extern Limits limits;
extern __thread Purpose purpose;
extern __thread uint64_t trial_fuel;
extern __thread bool is_pricing;
const char *error_name(int error);
DeviceAddress board_address(Handle context);
Kernel *find_kernel(Handle context, Handle function);
Record *prepare_launch(Kernel *kernel);
void count_launch(Kernel *kernel, uint64_t threads);
void note_idle(Handle context);
void peek_at_counters(void);
void read_counters(void);
void restart_counters(void);
void unload_module(Handle module);
void forget_functions(void);

/* sass.c; only the last is called without the lock. */
void sass_start(Handle subscriber);
void sass_launching(Handle context);
void sass_collect(void);
void sass_on_resource(uint32_t event, const void *details);

/* graphs.c */
void load_graph(Handle context, Handle executable, Handle graph, bool is_update);
void set_kernel(Handle context, Handle executable, Handle node, const KernelNode *given);
void set_child(Handle context, Handle executable, Handle node, Handle graph);
void set_node_enabled(Handle executable, Handle node, bool enabled);
void prepare_graph_launch(Handle executable);
void count_graph_launch(Handle executable);
void forget_graph(Handle executable);
void forget_graphs(void);

/* A shape is a grid's three sizes and then a block's. */
static inline uint64_t threads_of(const unsigned *shape) {
    return (uint64_t)shape[0] * shape[1] * shape[2] * shape[3] * shape[4] * shape[5];
}
