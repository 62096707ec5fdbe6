/* The driver makes files of its own, such as the shared memory behind an interprocess event. One that grows past
 * `ulimit -f` raises SIGXFSZ, which would end the process. */
#pragma once

#include "base/util.h"

/* Returns whether it blocked the signal. It does not where there is no limit, or the caller has blocked it already. */
bool file_signal_block(void);
void file_signal_discard(const bool *blocked);

/* To the end of the scope, a file that grows past the limit only makes its system call fail. */
#define WITHOUT_FILE_SIGNAL() GUARD(bool, file_signal_discard) = file_signal_block()

/* Inside such a scope, returns whether a file has met the limit. */
bool file_signal_is_pending(void);
