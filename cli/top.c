/* sennet top */
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>

#include "store.h"
#include "survey.h"
#include "terminal.h"

#define SECONDS_BETWEEN_SAMPLES 1.0
enum { TICK_MS = 100, LEAST_NAME_WIDTH = 10 };

/* What matters most comes first, since a narrow window cuts the rest off. */
static const char *const channel_headings[] = {
    "<NAME", "PID",     "FRAMES/S",           "LAG", "MISSED", "REDELIV", "AGE", "<WAITS_FOR", "MEMORY",
    "HELD",  "DROPPED", DESCRIPTION_HEADINGS, NULL};
static const char *const store_headings[] = {"<STORE", "<CONTENTS", NULL};

/* 0 is a process that the producer's PID namespace hides. */
static const char *format_process(int32_t process, char out[static 12]) {
    snprintf(out, 12, "%d", process);
    return process ? out : "?";
}
#define PROCESS_TEXT(process) format_process(process, (char[12]){0})

static void add_rate(struct table *table, double rate) {
    if (rate < 0)
        table_add(table, "-");
    else
        table_add(table, "%.*f", rate < 1e4, rate);
}

static void add_age(struct table *table, const sn_consumer_details *details) {
    double seconds = details ? (double)details->age_ns / 1e9 : 0;
    if (!details || details->received == 0)
        table_add(table, "-");
    else if (seconds < 1e-3)
        table_add(table, "%.0fus", seconds * 1e6);
    else if (seconds < 1)
        table_add(table, "%.1fms", seconds * 1e3);
    else
        table_add(table, "%.*fs", seconds < 100, seconds);
}

static void add_blockers(struct table *table, const sn_channel_stats *stats) {
    size_t count = 0;
    int32_t first = 0;
    for (size_t i = 0; i < stats->consumer_count; i++)
        if (stats->details[i].blocking && count++ == 0)
            first = stats->consumers[i].process;
    if (count > 1)
        table_add(table, "%s+%zu", PROCESS_TEXT(first), count - 1);
    else if (count == 1)
        table_add(table, "%s", PROCESS_TEXT(first));
    else if (stats->queue && count_workers(stats) == 0)
        table_add(table, "no worker");
    else
        table_add(table, "%s", has_details(stats) ? "nobody" : "-");
}

static void add_producer(struct table *table, const struct sample *sample) {
    const sn_channel_stats *stats = &sample->stats;
    const sn_consumer_details *oldest = NULL;
    uint64_t missed = 0, held = 0;
    for (size_t i = 0; i < stats->consumer_count; i++) {
        missed += stats->consumers[i].missed;
        held += stats->consumers[i].held;
        if (stats->details[i].received > 0 && (!oldest || stats->details[i].age_ns > oldest->age_ns))
            oldest = &stats->details[i];
    }
    table_add(table, "%d", stats->process);
    add_rate(table, sample->rate);
    table_add(table, "%" PRIu64, worst_lag(stats));
    table_add(table, "%" PRIu64, missed);
    table_add_count(table, stats->queue, stats->redelivered);
    add_age(table, oldest);
    add_blockers(table, stats);
    table_add(table, "%s", has_details(stats) ? SIZE_TEXT(stats->device_bytes) : "-");
    table_add(table, "%" PRIu64, held);
    table_add_count(table, stats->queue, stats->dropped);
    table_add_description(table, &sample->description);
}

static void add_consumer(struct table *table, const struct sample *sample, size_t index) {
    const sn_consumer_stats *one = &sample->stats.consumers[index];
    const sn_consumer_details *details = &sample->stats.details[index];
    table_add(table, "  %s",
              details->worker ? "worker"
              : one->latest   ? "latest"
              : one->writable ? "writable"
                              : "consumer");
    table_add(table, "%s", PROCESS_TEXT(one->process));
    add_rate(table, sample->consumer_rates[index]);
    table_add(table, "%" PRIu64, one->lag);
    table_add(table, "%" PRIu64, one->missed);
    table_add_count(table, details->worker, details->redelivered);
    add_age(table, details);
    table_add(table, "%s", details->blocking ? "this one" : "");
    table_add(table, "%s", "");
    table_add(table, "%" PRIu64, one->held);
    table_end_row(table, "");
}

static void add_subject(struct table *table, const struct subject *subject) {
    const struct sample *sample = &subject->sample;
    table_add(table, "%s", WORD(subject->name));
    if (sample->status != SN_OK) {
        table_end_row(table, sample->status == SN_TIMEOUT     ? "not answering"
                             : sample->status == SN_NOT_FOUND ? "not running"
                                                              : sample->why);
    } else if (sample->is_store) {
        table_end_row(table, TOTALS_TEXT(&sample->store));
    } else {
        add_producer(table, sample);
        for (size_t i = 0; i < sample->stats.consumer_count; i++)
            add_consumer(table, sample, i);
    }
}

static bool print_tables(const struct survey *survey, int max_name_width, int max_width, FILE *to) {
    struct table channels = {channel_headings, max_name_width, max_width}, stores = {store_headings, max_name_width};
    for (const struct subject *subject = survey->first; subject; subject = subject->next) {
        const struct sample *sample = &subject->sample;
        if (sample->time > 0 && (sample->status != SN_NOT_FOUND || survey->request->name_count > 0))
            add_subject(sample->is_store ? &stores : &channels, subject);
    }
    const char *between = channels.first && stores.first   ? "\n"
                          : channels.first || stores.first ? ""
                                                           : "No channel or store has answered.\n";
    bool succeeded = table_finish(&channels, to);
    fputs(between, to);
    return table_finish(&stores, to) && succeeded;
}

static bool draw(const struct survey *survey) {
    enum { WIDTH_OF_MAIN_COLUMNS = 66 };
    int columns = terminal_window().columns, spare = columns - WIDTH_OF_MAIN_COLUMNS;
    char *lines = NULL;
    size_t size;
    FILE *stream = open_memstream(&lines, &size);
    if (!stream)
        return fail("out of memory");
    bool succeeded = print_tables(survey, spare > LEAST_NAME_WIDTH ? spare : LEAST_NAME_WIDTH, columns, stream);
    succeeded = (fclose(stream) == 0 || fail("out of memory")) && succeeded && terminal_draw(lines);
    free(lines);
    return succeeded;
}

static bool show_live(struct survey *survey) {
    double next_sample = 0;
    for (enum terminal_event event; (event = terminal_wait(TICK_MS)) != TERMINAL_QUIT;) {
        if ((survey_collect(survey, false) || event == TERMINAL_NEEDS_DRAWING) && !draw(survey))
            return false;
        if (seconds_now() < next_sample)
            continue;
        next_sample = seconds_now() + SECONDS_BETWEEN_SAMPLES;
        if (!survey_start(survey))
            return false;
    }
    return true;
}

static bool run(const struct request *request) {
    static struct survey survey; /* Quitting does not wait for a silent producer, so a thread may outlast this call. */
    survey = (struct survey){request, .includes_stores = true};
    setlocale(LC_CTYPE, ""); /* for the widths of characters */
    raise_descriptor_limit();
    if (terminal_is_capable()) {
        terminal_open();
        bool succeeded = show_live(&survey);
        terminal_close();
        return succeeded;
    }
    bool succeeded = survey_start(&survey);
    survey_collect(&survey, true);
    succeeded = succeeded && print_tables(&survey, 0, 0, stdout) && survey_check(&survey);
    survey_release(&survey);
    return succeeded;
}

const struct command top_command = {
    .name = "top",
    .synopsis = "[OPTIONS] [NAME...]",
    .summary = "Watch channels, their consumers, and stores in a live table",
    .details = "With no NAME, this shows all that are in the folder of names. Press q to quit. If standard output is\n"
               "not a terminal, the table is printed once. This never starts CUDA.\n"
               "AGE is how old frames are on receipt, and WAITS_FOR is the process that holds the producer back.\n"
               "A - is a figure that does not apply, or that the process does not report.",
    .arguments = ANY_NAMES,
    .options = OPTION_TIMEOUT,
    .run = run,
};
