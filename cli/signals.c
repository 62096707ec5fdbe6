#include "signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

enum { SECONDS_TO_DEFER = 1, SECONDS_TO_CLEAN_UP = 2 };

static sigset_t stop_signals;
static atomic_int received; /* the first stop signal, or 0 */
static atomic_bool is_deferred;
static void (*_Atomic undo_function)(void);
static void (*clean_up_function)(const char *reason);

static void set_handler(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL);
}

static void unblock(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

/* The process dies of the signal where it can, because only then does a shell stop its script. Process 1 cannot, so it
 * exits with the status that a shell would have reported. */
static _Noreturn void stop(void) {
    int number = received;
    if (undo_function)
        undo_function();
    if (number == SIGXCPU) {
        static const char message[] = "sennet: the limit on processor time (ulimit -t) was reached\n";
        __attribute__((unused)) ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
        _exit(EXIT_FAILURE);
    }
    set_handler(number, SIG_DFL);
    unblock(number);
    raise(number);
    _exit(128 + number);
}

static void on_alarm(int unused) {
    stop();
}

/* Later signals change nothing: timeout(1), for one, sends each signal twice. */
static void stop_within(unsigned seconds, int number) {
    if (atomic_compare_exchange_strong(&received, &(int){0}, number)) {
        set_handler(SIGALRM, on_alarm);
        alarm(seconds);
    }
}

static void on_stop_signal(int number) {
    stop_within(SECONDS_TO_DEFER, number);
    if (!is_deferred)
        stop();
}

void catch_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM, SIGXCPU};
    sigemptyset(&stop_signals);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) != 0 || inherited.sa_handler == SIG_IGN) /* as under nohup */
            continue;
        sigaddset(&stop_signals, numbers[i]);
        set_handler(numbers[i], on_stop_signal);
        unblock(numbers[i]);
    }
    unblock(SIGALRM);
    set_handler(SIGPIPE, SIG_IGN);
    set_handler(SIGXFSZ, SIG_IGN);
}

void defer_stop(void) {
    is_deferred = true;
}

void allow_stop(void) {
    is_deferred = false;
    if (received)
        stop();
}

bool stop_is_pending(void) {
    return received != 0;
}

void undo_on_stop(void (*undo)(void)) {
    undo_function = undo;
}

/* Cleaning up calls the library, which a signal handler must not do. */
static void *await_stop_signal(void *unused) {
    int number;
    sigwait(&stop_signals, &number);
    stop_within(SECONDS_TO_CLEAN_UP, number);
    char reason[128];
    snprintf(reason, sizeof reason, "it was stopped by signal %d (%s)", number, strsignal(number));
    clean_up_function(reason);
    stop();
}

bool clean_up_on_stop(void (*clean_up)(const char *reason)) {
    clean_up_function = clean_up;
    pthread_sigmask(SIG_BLOCK, &stop_signals, NULL);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, await_stop_signal, NULL);
    if (error) {
        pthread_sigmask(SIG_UNBLOCK, &stop_signals, NULL);
        return fail_system(error, "cannot start a thread");
    }
    pthread_detach(thread);
    return true;
}
