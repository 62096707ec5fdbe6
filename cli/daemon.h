/* Running as a service: in the background, or under systemd. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Forks a process that has a session of its own and none of the caller's descriptors, and waits until it is ready.
 *
 * That process runs `start`, leaves the working folder, and then exits with the outcome of `run`. If it cannot start,
 * this fails with its reason. Call this before any use of the library. */
bool daemon_detach(bool (*start)(const void *argument), bool (*run)(void), const void *argument, pid_t *process);

/* Tells the service manager that this process is ready, if NOTIFY_SOCKET names one. */
bool daemon_notify_ready(void);
