/* The line that shows how far a transfer has come. It appears only on a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Tells whether standard error is a terminal, with this process in its foreground. */
bool progress_is_watched(void);

/* Frames are shown after a second. `verb` is "sent" or "received". Either total gives the line a percentage, and is 0
 * if it is unknown. */
void progress_start(const char *verb, uint64_t total_bytes, uint64_t total_frames);

void progress_add_bytes(size_t count);
void progress_add_frame(void);

/* Shows a bar at once, for a transfer that has no frames. The first call has 0 for `bytes`. */
void progress_show_bar(const char *verb, uint64_t bytes, uint64_t total_bytes);

/* Ends the line, if one is showing, so that a note can follow. */
void progress_break_line(void);

/* Leaves the final figures on a line of their own, if the transfer was long enough to be shown. */
void progress_end(void);
