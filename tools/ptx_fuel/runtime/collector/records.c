/* The files of one process: `launches`, `problems`, and a map and counters for each metered module. */
#include "collector.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

/* Address space only: the file grows by one record for each distinct kernel, and never for a launch. */
#define MAPPED_BYTES ((size_t)256 << 20)
#define MOST_PROBLEMS 32

static char folder[PATH_MAX];
static struct {
    uint64_t used;     /* bytes of `records` */
    uint64_t problems; /* how many there were, in case their text could not be written */
    char records[];
} *launches;
static char *reported[MOST_PROBLEMS];

void *allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory) {
        fputs("ptx-fuel: out of memory\n", stderr);
        abort();
    }
    return memory;
}

/* No descriptor is kept, because a program may close all that it does not know. */
static int open_file(const char *name, int flags) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, flags | O_CREAT | O_CLOEXEC, 0644);
}

static bool write_file(const char *name, int flags, const void *data, size_t size) {
    int file = open_file(name, O_WRONLY | flags);
    if (file < 0) return false;
    bool whole = write(file, data, size) == (ssize_t)size;
    return !close(file) && whole;
}

/* A store to a mapped page that has no disk block would be a SIGBUS on a full disk. */
static bool reserve(size_t size) {
    int file = open_file("launches", O_RDWR);
    if (file < 0) return false;
    errno = size > MAPPED_BYTES ? EFBIG : posix_fallocate(file, 0, (off_t)size);
    if (!errno && !launches) {
        void *mapped = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        launches = mapped == MAP_FAILED ? NULL : mapped;
    }
    bool reserved = !errno;
    close(file);
    return reserved;
}

bool open_records(const char *run_folder) {
    if (launches) return true;
    snprintf(folder, sizeof folder, "%s/%d-XXXXXX", run_folder, (int)getpid());
    const char *program = program_invocation_short_name;
    return mkdtemp(folder) && write_file("program", 0, program, strlen(program)) && reserve(sizeof *launches);
}

const char *records_folder(void) { return folder; }

Record *find_record(uint64_t tag, const char *name) {
    Record *record;
    for (size_t at = 0; at < launches->used; at += sizeof *record + record->name_size) {
        record = (Record *)(launches->records + at);
        if (record->tag == tag && !strcmp(record->name, name)) return record;
    }
    size_t name_size = (strlen(name) + 8) & ~(size_t)7, end = launches->used + sizeof *record + name_size;
    if (!reserve(sizeof *launches + end)) {
        report_problem("a kernel could not be recorded: %s", strerror(errno));
        return NULL;
    }
    record = (Record *)(launches->records + launches->used);
    record->tag = tag;
    record->name_size = (uint32_t)name_size;
    strcpy(record->name, name);
    __atomic_store_n(&launches->used, end, __ATOMIC_RELEASE);
    return record;
}

/* The file is replaced in one step, so that a process killed here leaves the earlier counts whole. */
void save_file(uint64_t tag, const char *suffix, const void *data, size_t size) {
    char draft[PATH_MAX + 64], path[PATH_MAX + 64];
    snprintf(draft, sizeof draft, "%s/draft", folder);
    snprintf(path, sizeof path, "%s/%016" PRIx64 ".%s", folder, tag, suffix);
    if (!write_file("draft", O_TRUNC, data, size) || rename(draft, path))
        report_problem("counts could not be saved: %s", strerror(errno));
}

/* Each problem is written once, since a program may meet it at every launch. */
void report_problem(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    strcat(line, "\n");
    for (int at = 0; at < MOST_PROBLEMS; at++) {
        if (reported[at] && !strcmp(reported[at], line)) return;
        if (reported[at]) continue;
        reported[at] = strcpy(allocate(strlen(line) + 1), line);
        launches->problems++;
        write_file("problems", O_APPEND, line, strlen(line));
        return;
    }
}

void allow_repeated_problems(void) {
    for (int at = 0; at < MOST_PROBLEMS; at++) {
        free(reported[at]);
        reported[at] = NULL;
    }
}
