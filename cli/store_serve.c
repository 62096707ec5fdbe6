/* sennet store serve */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon.h"
#include "report.h"
#include "signals.h"
#include "store.h"

/* The main thread and the thread that takes signals may each stop the server. The lock is held to start or stop it. */
static pthread_mutex_t server_lock = PTHREAD_MUTEX_INITIALIZER;
static sn_store_server server;

/* This keeps the lock until the process ends, so that the main thread cannot report the released handle as an error. */
static void stop_on_signal(const char *unused) {
    pthread_mutex_lock(&server_lock);
    sn_release(server);
}

static void stop(void) {
    pthread_mutex_lock(&server_lock);
    sn_release(server);
    server = (sn_store_server){0};
    pthread_mutex_unlock(&server_lock);
}

static bool start(const void *argument) {
    const struct request *request = argument;
    sn_store_server_options options = {.struct_size = sizeof options,
                                       .allow_group = (request->given & OPTION_GROUP) != 0,
                                       .group = request->group,
                                       .max_bytes = request->max_bytes};
    raise_descriptor_limit();
    if (!clean_up_on_stop(stop_on_signal))
        return false;
    pthread_mutex_lock(&server_lock);
    sn_status status = sn_store_server_create(request->store, &options, &server);
    pthread_mutex_unlock(&server_lock);
    return ok(status);
}

/* This returns only if the server cannot go on. */
static bool serve(void) {
    bool succeeded = ok(sn_store_server_wait(server, SN_FOREVER));
    stop();
    return succeeded;
}

static void announce(const struct request *request, pid_t process) {
    char limit[64] = "", how_to_stop[64] = "";
    if (request->max_bytes)
        snprintf(limit, sizeof limit, ", with a limit of %s", SIZE_TEXT(request->max_bytes));
    if (request->given & OPTION_DETACH)
        snprintf(how_to_stop, sizeof how_to_stop, "; stop it with `kill %d`", process);
    note("serving \"%s\" as process %d%s%s", request->store ? request->store : "store", process, limit, how_to_stop);
}

/* A detached server is not its caller's service, so it leaves NOTIFY_SOCKET alone. */
static bool run(const struct request *request) {
    pid_t process = getpid();
    bool detaches = request->given & OPTION_DETACH;
    if (detaches ? !daemon_detach(start, serve, request, &process) : !start(request))
        return false;
    if (!detaches && !daemon_notify_ready())
        note("%s", failure());
    announce(request, process);
    return detaches || serve();
}

const struct command store_serve_command = {
    .name = "store serve",
    .synopsis = "[OPTIONS]",
    .summary = "Run a store's server, which needs no GPU",
    .details = "It runs until it gets SIGTERM or Ctrl-C. What no client holds then is freed. In the foreground, it\n"
               "tells systemd when it is ready. In a SIZE, G and GiB count in 1024s, and GB in 1000s.",
    .arguments = NO_ARGUMENTS,
    .options = OPTION_NAME | OPTION_DETACH | OPTION_MAX_BYTES | OPTION_GROUP,
    .run = run,
};
