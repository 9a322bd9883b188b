/* Reading the counters when the process ends: by exit, or by a signal that asks it to end.
 *
 * A thread of our own does the reading. A signal handler may not call the driver, and a process whose kernel never
 * ends must still be able to end, so whoever asks waits only for a while. */
#include "collector.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define EXIT_SECONDS 30
#define SIGNAL_SECONDS 2

static void (*read_all)(void);
static sem_t asked;
static unsigned requests, answers;
static bool gave_up;
static pid_t owner; /* A forked child has neither the thread nor the GPU. */

static void *serve(void *unused) {
    for (;;) {
        if (sem_wait(&asked)) continue;
        read_all();
        __atomic_add_fetch(&answers, 1, __ATOMIC_SEQ_CST);
    }
    return unused;
}

static void ask(int seconds) {
    if (owner != getpid() || gave_up_reading()) return;
    unsigned request = __atomic_add_fetch(&requests, 1, __ATOMIC_SEQ_CST);
    sem_post(&asked);
    for (int waited = 0; waited < 1000 * seconds; waited++) {
        if (__atomic_load_n(&answers, __ATOMIC_SEQ_CST) >= request) return;
        nanosleep(&(struct timespec){0, 1000000}, NULL);
    }
    __atomic_store_n(&gave_up, true, __ATOMIC_RELAXED);
}

bool gave_up_reading(void) { return __atomic_load_n(&gave_up, __ATOMIC_RELAXED); }

/* Python's os._exit, with which multiprocessing ends its workers, calls this too. */
EXPORTED void fuel_before_exit(void) { ask(EXIT_SECONDS); }

static void on_signal(int number) {
    struct sigaction current;
    sigaction(number, NULL, &current);
    if (current.sa_handler != on_signal) return; /* The program's own handler called us, and it decides what follows. */
    ask(SIGNAL_SECONDS);
    signal(number, SIG_DFL);
    raise(number);
}

/* This is called at the first launch, after the driver has registered its own exit handlers, so that ours runs first. */
void watch_exits(void (*read)(void)) {
    read_all = read;
    sem_init(&asked, 0, 0);
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) return; /* The launches then stay unread, and are reported so. */
    owner = getpid();
    atexit(fuel_before_exit);
    const int endings[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t at = 0; at < sizeof endings / sizeof *endings; at++) {
        struct sigaction current;
        if (!sigaction(endings[at], NULL, &current) && current.sa_handler == SIG_DFL)
            sigaction(endings[at], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    }
}
