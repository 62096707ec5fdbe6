/* sennet ls */
#include <inttypes.h>
#include <locale.h>

#include "survey.h"

static void add_row(struct table *table, const struct subject *channel) {
    const sn_channel_stats *stats = &channel->sample.stats;
    table_add(table, "%s", channel->name);
    if (channel->sample.status != SN_OK) {
        table_end_row(table, "not answering");
        return;
    }
    table_add(table, "%d", stats->process);
    table_add(table, "%" PRIu64, stats->frame_size);
    table_add(table, "%u", stats->slots);
    table_add(table, "%" PRIu64, stats->published);
    table_add(table, "%.1f", channel->sample.rate);
    table_add(table, "%u", stats->consumer_count);
    table_add(table, "%" PRIu64, worst_lag(stats));
    table_add_count(table, stats->queue, count_workers(stats));
    table_add_description(table, &channel->sample.description);
}

static bool print_text(const struct subject *first) {
    static const char *const headings[] = {"<NAME",    "PROCESS",   "FRAME_SIZE", "SLOTS",   "PUBLISHED",
                                           "FRAMES/S", "CONSUMERS", "LAG",        "WORKERS", DESCRIPTION_HEADINGS,
                                           NULL};
    struct table table = {headings};
    for (const struct subject *channel = first; channel; channel = channel->next)
        if (is_live(&channel->sample))
            add_row(&table, channel);
    return table_finish(&table, stdout);
}

static void print_json_stats(const sn_channel_stats *stats, double rate) {
    printf(", \"process\": %d, \"frame_size\": %" PRIu64 ", \"slots\": %u, \"published\": %" PRIu64
           ", \"frames_per_second\": %.1f, \"consumers\": [",
           stats->process, stats->frame_size, stats->slots, stats->published, rate);
    for (size_t i = 0; i < stats->consumer_count; i++) {
        const sn_consumer_stats *one = &stats->consumers[i];
        printf("%s{\"process\": %d, \"latest\": %s, \"writable\": %s, \"lag\": %" PRIu64 ", \"held\": %" PRIu64
               ", \"missed\": %" PRIu64 ", \"worker\": %s}",
               i ? ", " : "", one->process, json_bool(one->latest), json_bool(one->writable), one->lag, one->held,
               one->missed, json_bool(stats->details[i].worker));
    }
    printf("], \"queue\": ");
    if (stats->queue)
        printf("{\"workers\": %u, \"waiting\": %" PRIu64 ", \"finished\": %" PRIu64 ", \"dropped\": %" PRIu64
               ", \"redelivered\": %" PRIu64 "}",
               count_workers(stats), stats->waiting, stats->finished, stats->dropped, stats->redelivered);
    else
        printf("null");
}

static void print_json_description(const sn_description *description) {
    printf(", \"dtype\": ");
    print_json_string(description->rank ? sn_element_name(description->element) : NULL);
    printf(", \"shape\": ");
    for (uint32_t i = 0; i < description->rank; i++)
        printf("%s%" PRIu64, i ? ", " : "[", description->shape[i]);
    printf("%s, \"media_type\": ", description->rank ? "]" : "null");
    print_json_string(*description->media_type ? description->media_type : NULL);
    printf(", \"description_size\": %u", description->size);
}

static bool print_json(const struct subject *first) {
    size_t count = 0;
    printf("{\"channels\": [");
    for (const struct subject *channel = first; channel; channel = channel->next) {
        const struct sample *sample = &channel->sample;
        if (!is_live(sample))
            continue;
        printf("%s{\"name\": ", count++ ? ", " : "");
        print_json_string(channel->name);
        printf(", \"answering\": %s", json_bool(sample->status == SN_OK));
        if (sample->status == SN_OK) {
            print_json_stats(&sample->stats, sample->rate);
            print_json_description(&sample->description);
        }
        printf("}");
    }
    printf("]}\n");
    return true;
}

static bool run(const struct request *request) {
    setlocale(LC_CTYPE, ""); /* for the widths of characters */
    struct survey survey = {request};
    bool succeeded = survey_start(&survey);
    survey_collect(&survey, true);
    succeeded =
        succeeded && (request->given & OPTION_JSON ? print_json : print_text)(survey.first) && survey_check(&survey);
    survey_release(&survey);
    return succeeded;
}

const struct command ls_command = {
    .name = "ls",
    .synopsis = "[OPTIONS] [NAME...]",
    .summary = "List the live channels, with their rates, consumers, lag and formats",
    .details = "With no NAME, this lists every channel in the folder of names. A NAME with a slash is a path.\n"
               "LAG is how many frames the slowest consumer is behind. A producer that is silent for the\n"
               "timeout (default 1 second) is shown as not answering. WORKERS is - unless the channel is a queue.",
    .arguments = ANY_NAMES,
    .options = OPTION_JSON | OPTION_TIMEOUT,
    .run = run,
};
