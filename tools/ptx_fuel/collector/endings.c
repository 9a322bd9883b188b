/* How a process ends: by itself, when its counters must still be read, or because a limit has stopped a kernel.
 *
 * A thread of our own does the reading. A signal handler may not call the driver, and a process whose kernel never
 * ends must still be able to end, so whoever asks waits only for a while. */
#include "collector.h"

#include <semaphore.h>
#include <signal.h>
#include <time.h>

#define EXIT_SECONDS 30
#define SIGNAL_SECONDS 2
/* A metered kernel obeys the alarm within this time. */
#define STOP_SECONDS 0.6
/* A kernel that has no meter may still end by itself, which lets the next context run. */
#define PATIENCE_SECONDS 10
#define WATCH_SECONDS 0.02
#define SLOTS (sizeof board->running / sizeof *board->running)

volatile Board *board;
volatile int trials;
EXPORTED char **fuel_instead; /* This command takes the place of a process whose kernel cannot be stopped. */

static sem_t asked;
static unsigned requests, answers;
static bool gave_up;
static sigset_t programs_mask;
static pid_t reading_process, watching_process; /* A forked child has neither our threads nor the GPU. */

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void sleep_for(double seconds) { nanosleep(&(struct timespec){0, seconds * 1e9}, NULL); }

/* The program's signals must never go to a thread of ours. */
static bool start_thread(void *(*work)(void *)) {
    sigset_t all;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &programs_mask);
    int error = pthread_create(&thread, NULL, work, NULL);
    pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
    return !error;
}

static void *read_when_asked(void *unused) {
    for (;;) {
        if (sem_wait(&asked)) continue;
        enter();
        read_counters();
        note_all_code();
        leave();
        __atomic_add_fetch(&answers, 1, __ATOMIC_SEQ_CST);
    }
    return unused;
}

static void ask_to_read(double seconds) {
    if (reading_process != getpid() || gave_up_reading()) return;
    unsigned request = __atomic_add_fetch(&requests, 1, __ATOMIC_SEQ_CST);
    sem_post(&asked);
    for (double end = now() + seconds; now() < end; sleep_for(0.001))
        if (__atomic_load_n(&answers, __ATOMIC_SEQ_CST) >= request) return;
    __atomic_store_n(&gave_up, true, __ATOMIC_RELAXED);
}

bool gave_up_reading(void) { return __atomic_load_n(&gave_up, __ATOMIC_RELAXED); }

/* Python's os._exit, with which multiprocessing ends its workers, calls this too. */
EXPORTED void fuel_before_exit(void) { ask_to_read(EXIT_SECONDS); }

static void on_signal(int number) {
    struct sigaction current;
    sigaction(number, NULL, &current);
    if (current.sa_handler != on_signal) return; /* The program's own handler called us, and it decides what follows. */
    ask_to_read(SIGNAL_SECONDS);
    signal(number, SIG_DFL);
    raise(number);
}

/* This is called at each launch. By the first, the driver has registered its own exit handlers, so ours runs before. */
void watch_exits(void) {
    if (reading_process || sem_init(&asked, 0, 0) || !start_thread(read_when_asked)) return;
    reading_process = getpid();
    atexit(fuel_before_exit);
    const int endings[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t at = 0; at < sizeof endings / sizeof *endings; at++) {
        struct sigaction current;
        if (!sigaction(endings[at], NULL, &current) && current.sa_handler == SIG_DFL)
            sigaction(endings[at], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    }
}

/* No handler of the program's may run, since it could save what the stopped kernel left. The recorder kills the whole
 * command, from the top, so that no script goes on to its next step. We wait for that, in case it still runs. */
static void end_the_run(double reading_seconds) {
    ask_to_read(reading_seconds);
    journal->ended = 1;
    for (double end = now() + PATIENCE_SECONDS; now() < end;) sleep_for(WATCH_SECONDS);
    kill(getpid(), SIGKILL);
}

/* A trial that runs out of fuel only loses the contest. */
void end_if_stopped(void) {
    if (limits.end_the_run && (board->alarm || (board->stopped && !trials))) end_the_run(STOP_SECONDS);
}

/* Only the end of the process takes a kernel that has no meter off the GPU. */
static void abandon(const char *kernel) {
    pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
    if (fuel_instead && !setenv("PTX_FUEL_HUNG", kernel, 1)) execv(fuel_instead[0], fuel_instead);
    dprintf(STDERR_FILENO, "ptx-fuel: %s is past its time limit and cannot be stopped, so the process ends\n", kernel);
    _exit(1);
}

static void *watch(void *unused) {
    static struct { uint64_t ticket; double since; } seen[SLOTS];
    for (;; sleep_for(WATCH_SECONDS)) {
        double time = now();
        for (size_t at = 0; limits.seconds && at < SLOTS; at++) {
            uint64_t ticket = board->running[at];
            if (ticket != seen[at].ticket) seen[at].since = time;
            if (!(seen[at].ticket = ticket) || time - seen[at].since < limits.seconds) continue;
            Record *record = (Record *)((char *)journal + (uint32_t)ticket);
            record->timed_out = board->alarm = 1;
            if (board->stopped || time - seen[at].since < limits.seconds + PATIENCE_SECONDS) continue;
            abandon(record->data);
        }
        end_if_stopped();
    }
    return unused;
}

void watch_the_board(void) {
    if (watching_process != getpid() && start_thread(watch)) watching_process = getpid();
}
