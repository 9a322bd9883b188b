/* The collector runs inside the measured process. It counts launches through CUPTI's callbacks, sets the limit of
 * each metered module, and copies the module's counters to files, which records.py reads. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_abi.h"

#define EXPORTED __attribute__((visibility("default")))
#define NO_LIMIT UINT64_MAX

/* The launches of one kernel. It lives in a mapped file, so it survives any death of the process. */
typedef struct {
    uint64_t tag; /* of the kernel's module, or 0 if that has never been through the meter */
    uint64_t launches;
    uint64_t unread; /* launches whose fuel is not in the files yet */
    uint32_t timed;  /* launches made by a benchmark loop */
    uint32_t name_size;
    char name[];
} Record;

typedef struct Kernel Kernel;

extern Driver driver;

/* All that follows is called with the collector's lock held. */

/* records.c */
bool open_records(const char *run_folder);
const char *records_folder(void);
Record *find_record(uint64_t tag, const char *name);
void save_file(uint64_t tag, const char *suffix, const void *data, size_t size);
void report_problem(const char *format, ...) __attribute__((format(printf, 1, 2)));
void allow_repeated_problems(void);
void *allocate(size_t size);

/* kernels.c */
Kernel *find_kernel(Handle context, Handle function);
void prepare_launch(Kernel *kernel);
void count_launch(Kernel *kernel, bool timed);
void read_counters(void);
void unload_module(Handle module);
void forget_functions(void);
void set_limit(uint64_t limit, bool restart);

/* graphs.c */
void load_graph(Handle context, Handle executable, Handle graph, bool is_update);
void set_node_function(Handle context, Handle executable, Handle node, Handle function);
void set_node_enabled(Handle executable, Handle node, bool enabled);
void prepare_graph_launch(Handle executable);
void count_graph_launch(Handle executable, bool timed);
void forget_graph(Handle executable);
void forget_graphs(void);

/* exits.c; these two take no lock. */
void watch_exits(void (*read)(void));
bool gave_up_reading(void);
