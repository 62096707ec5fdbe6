#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "report.h"
#include "terminal.h"

#define SECONDS_BEFORE_SHOWING 1.0
#define SECONDS_BETWEEN_UPDATES 0.25
enum { LINE_SIZE = 160 };

static struct {
    const char *verb; /* null while nothing is to be shown */
    bool has_bar;
    uint64_t bytes, frames, total_bytes, total_frames;
    double began, next_update;
    int width; /* of the line on the terminal, which the next one must cover */
} progress;

bool progress_is_watched(void) {
    return isatty(STDERR_FILENO) && !is_in_background(STDERR_FILENO);
}

void progress_start(const char *verb, uint64_t total_bytes, uint64_t total_frames) {
    progress.verb = isatty(STDERR_FILENO) ? verb : NULL;
    progress.total_bytes = total_bytes;
    progress.total_frames = total_frames;
}

static void describe_frames(char line[static LINE_SIZE], const char *rate) {
    char share[32] = "";
    uint64_t done = progress.total_bytes ? progress.bytes : progress.frames;
    uint64_t total = progress.total_bytes ? progress.total_bytes : progress.total_frames;
    if (done <= total && total > 0) /* A file may grow while it is read. */
        snprintf(share, sizeof share, " (%d%%)", (int)((double)done / (double)total * 100));
    snprintf(line, LINE_SIZE, "%s %" PRIu64 " frame%s, %s%s, at %s/s", progress.verb, progress.frames,
             progress.frames == 1 ? "" : "s", SIZE_TEXT(progress.bytes), share, rate);
}

static void describe_with_bar(char line[static LINE_SIZE], const char *rate) {
    static const char full[] = "########################";
    int width = sizeof full - 1;
    double share = (double)progress.bytes / (double)progress.total_bytes;
    snprintf(line, LINE_SIZE, "%s [%-*.*s] %3d%% of %s, at %s/s", progress.verb, width, (int)(share * width), full,
             (int)(share * 100), SIZE_TEXT(progress.total_bytes), rate);
}

static void draw(const char *ending) {
    char line[LINE_SIZE];
    double rate = progress.bytes ? (double)progress.bytes / (seconds_now() - progress.began) : 0;
    (progress.has_bar ? describe_with_bar : describe_frames)(line, SIZE_TEXT(rate));
    fprintf(stderr, "\rsennet: %-*s%s", progress.width, line, ending);
    progress.width = (int)strlen(line);
}

/* A background job would write over the shell's prompt, so it shows only its final figures. */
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
        if (progress_is_watched())
            draw("");
    }
}

void progress_add_frame(void) {
    progress.frames++;
}

void progress_show_bar(const char *verb, uint64_t bytes, uint64_t total_bytes) {
    progress_start(verb, total_bytes, 0);
    if (!progress.verb || total_bytes == 0)
        return;
    if (bytes == 0)
        progress.began = seconds_now();
    progress.has_bar = true;
    progress.bytes = bytes;
    if (progress_is_watched())
        draw("");
}

void progress_break_line(void) {
    if (progress.width > 0)
        fputc('\n', stderr);
    progress.width = 0;
}

void progress_end(void) {
    if (progress.has_bar || (progress.began > 0 && seconds_now() >= progress.began + SECONDS_BEFORE_SHOWING))
        draw("\n");
    memset(&progress, 0, sizeof progress);
}
