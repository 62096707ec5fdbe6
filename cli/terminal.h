/* A full-screen display on standard output. The terminal is restored on closing, on Ctrl-Z and on a stop signal.
 * While the process is in the background, it leaves the terminal alone. */
#pragma once

#include <stdbool.h>

/* Tells whether another job has the terminal that `fd` is open on. */
bool is_in_background(int fd);

/* Tells whether standard output is a terminal that can move its cursor. */
bool terminal_is_capable(void);

void terminal_open(void);
void terminal_close(void);

struct window {
    int rows, columns;
};
struct window terminal_window(void);

/* Replaces the display with as much of `lines` as fits. Each of them ends in a newline. */
bool terminal_draw(const char *lines);

enum terminal_event { TERMINAL_IDLE, TERMINAL_NEEDS_DRAWING, TERMINAL_QUIT };
enum terminal_event terminal_wait(int timeout_ms);
