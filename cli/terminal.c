#include "terminal.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "files.h"
#include "report.h"
#include "signals.h"

/* These switch the alternate screen, the cursor, and the wrapping of long lines. */
static const char enter_codes[] = "\033[?1049h\033[?25l\033[?7l", leave_codes[] = "\033[?7h\033[?25h\033[?1049l";

static struct termios usual_modes;
static volatile sig_atomic_t is_entered, wants_suspending, was_continued, was_resized;

bool is_in_background(int fd) {
    pid_t foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

bool terminal_is_capable(void) {
    const char *type = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(type && strcmp(type, "dumb") == 0);
}

/* A failure here means that the terminal has gone, which the next drawing reports. */
static void write_codes(const char *codes) {
    __attribute__((unused)) ssize_t written = write(STDOUT_FILENO, codes, strlen(codes));
}

static void enter(void) {
    if (!is_entered && tcgetattr(STDOUT_FILENO, &usual_modes) != 0)
        return;
    is_entered = true;
    struct termios modes = usual_modes;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_iflag &= ~(tcflag_t)IXON; /* After Ctrl-S, the codes that restore the screen could not be written. */
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
    write_codes(enter_codes);
}

/* This is safe in a signal handler, even one that interrupts it. */
void terminal_close(void) {
    if (!is_entered)
        return;
    if (!is_in_background(STDOUT_FILENO))
        tcsetattr(STDOUT_FILENO, TCSANOW, &usual_modes);
    is_entered = false;
    write_codes(leave_codes);
}

static void on_signal(int number) {
    if (number == SIGTSTP) {
        wants_suspending = true;
    } else if (number == SIGCONT) {
        was_continued = true;
    } else if (number == SIGWINCH) {
        was_resized = true;
    } else {
        terminal_close();
        signal(number, SIG_DFL);
        raise(number);
    }
}

void terminal_open(void) {
    static const int numbers[] = {SIGTSTP, SIGCONT, SIGWINCH, SIGQUIT, SIGUSR1, SIGUSR2};
    undo_on_stop(terminal_close);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (signal(numbers[i], on_signal) == SIG_IGN)
            signal(numbers[i], SIG_IGN);
}

struct window terminal_window(void) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct window){size.ws_row ? size.ws_row : 24, size.ws_col ? size.ws_col : 80};
}

static void print_screen(const char *lines, FILE *to) {
    struct window window = terminal_window();
    int count = 0, row = 1;
    for (const char *at = lines; *at; at++)
        count += *at == '\n';
    for (; row <= count && row <= window.rows; row++, lines = strchr(lines, '\n') + 1) {
        char more[48];
        snprintf(more, sizeof more, "... and %d more lines", count - row + 1);
        const char *line = row == window.rows && row < count ? more : lines;
        fprintf(to, "\033[%d;1H\033[K%.*s", row, fit_text(line, &(int){window.columns}), line);
    }
    if (row <= window.rows)
        fprintf(to, "\033[%d;1H\033[J", row);
}

/* The screen goes out in one write, so that it does not flicker. */
bool terminal_draw(const char *lines) {
    if (!is_entered || is_in_background(STDOUT_FILENO))
        return true;
    char *screen = NULL;
    size_t size;
    FILE *stream = open_memstream(&screen, &size);
    if (stream)
        print_screen(lines, stream);
    struct output output;
    bool succeeded = ((stream && fclose(stream) == 0) || fail("out of memory")) && output_open(&output, NULL) &&
                     output_write(&output, screen, size);
    free(screen);
    return succeeded;
}

static void suspend(void) {
    wants_suspending = false;
    terminal_close();
    signal(SIGTSTP, SIG_DFL);
    raise(SIGTSTP);
    signal(SIGTSTP, on_signal);
}

/* The end of the keyboard's input means that the terminal has hung up. */
static bool has_read_quit(void) {
    char key;
    ssize_t count = read(STDIN_FILENO, &key, 1);
    return count > 0 ? key == 'q' || key == 'Q' : count == 0 || (errno != EINTR && errno != EAGAIN);
}

enum terminal_event terminal_wait(int timeout_ms) {
    if (wants_suspending)
        suspend();
    bool is_ours = !is_in_background(STDOUT_FILENO);
    if (is_ours && (!is_entered || was_continued || was_resized)) {
        if (!is_entered || was_continued) /* After SIGSTOP, the shell has put its own modes back. */
            enter();
        was_continued = was_resized = false;
        return is_entered ? TERMINAL_NEEDS_DRAWING : TERMINAL_QUIT;
    }
    struct pollfd watched[] = {{STDOUT_FILENO}, {is_ours && isatty(STDIN_FILENO) ? STDIN_FILENO : -1, POLLIN}};
    bool has_event = poll(watched, COUNT_OF(watched), timeout_ms) > 0;
    return has_event && (watched[0].revents || has_read_quit()) ? TERMINAL_QUIT : TERMINAL_IDLE;
}
