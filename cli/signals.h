/* How signals end the tool. The stop signals are SIGHUP, SIGINT, SIGTERM and SIGXCPU. */
#pragma once

#include <stdbool.h>

/* Makes a stop signal end the process, even as process 1 of a container, which the kernel's default actions spare.
 * Also makes a write fail with an error where it would raise SIGPIPE or SIGXFSZ. */
void catch_signals(void);

/* Between these two calls, a stop signal takes effect at allow_stop() or after a second, whichever comes first. */
void defer_stop(void);
void allow_stop(void);

/* Tells whether a stop signal has been deferred. */
bool stop_is_pending(void);

/* Makes a stop signal first call `undo`, which must be safe in a signal handler. If it hangs, it is called once more.
 */
void undo_on_stop(void (*undo)(void));

/* Makes a stop signal first run `clean_up`, on a thread of its own, for up to two seconds. `reason` names the signal.
 *
 * Call this before the driver starts its threads, so that they inherit a mask that blocks the stop signals. */
bool clean_up_on_stop(void (*clean_up)(const char *reason));
