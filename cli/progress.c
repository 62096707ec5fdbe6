#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "report.h"

#define SECONDS_BEFORE_SHOWING 1.0
#define SECONDS_BETWEEN_UPDATES 0.25

static struct {
    const char *verb; /* null while nothing is to be shown */
    uint64_t bytes, frames, total_bytes, total_frames;
    double began, next_update;
    int width; /* of the line on the terminal, which the next one must cover */
} progress;

void progress_start(const char *verb, uint64_t total_bytes, uint64_t total_frames) {
    progress.verb = isatty(STDERR_FILENO) ? verb : NULL;
    progress.total_bytes = total_bytes;
    progress.total_frames = total_frames;
}

static void format_size(char text[static 32], double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    snprintf(text, 32, "%.*f %s", unit > 0, bytes, units[unit]);
}

static void draw(const char *ending) {
    char size[32], rate[32], share[32] = "", line[160];
    format_size(size, (double)progress.bytes);
    format_size(rate, (double)progress.bytes / (seconds_now() - progress.began));
    uint64_t done = progress.total_bytes ? progress.bytes : progress.frames;
    uint64_t total = progress.total_bytes ? progress.total_bytes : progress.total_frames;
    if (done <= total && total > 0) /* A file may grow while it is read. */
        snprintf(share, sizeof share, " (%d%%)", (int)((double)done / (double)total * 100));
    int width = snprintf(line, sizeof line, "%s %" PRIu64 " frame%s, %s%s, at %s/s", progress.verb, progress.frames,
                         progress.frames == 1 ? "" : "s", size, share, rate);
    fprintf(stderr, "\rsennet: %-*s%s", progress.width, line, ending);
    progress.width = width;
}

/* A background job would write over the shell's prompt, so it shows only its final figures. */
static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

void progress_add_bytes(size_t count) {
    if (!progress.verb)
        return;
    double now = seconds_now();
    if (progress.began == 0) { /* Waiting for the first bytes is no part of the transfer. */
        progress.began = now;
        progress.next_update = now + SECONDS_BEFORE_SHOWING;
    }
    progress.bytes += count;
    if (now >= progress.next_update) {
        progress.next_update = now + SECONDS_BETWEEN_UPDATES;
        if (!is_in_background())
            draw("");
    }
}

void progress_add_frame(void) {
    progress.frames++;
}

void progress_end(void) {
    if (progress.began > 0 && seconds_now() >= progress.began + SECONDS_BEFORE_SHOWING)
        draw("\n");
}
