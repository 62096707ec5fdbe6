/* sennet ls */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "command.h"
#include "report.h"

enum { INTERVAL_MS = 250, DEFAULT_TIMEOUT_MS = 1000 };

struct channel {
    struct channel *next;
    int timeout_ms;
    pthread_t sampler;
    bool has_sampler;
    sn_status status; /* SN_TIMEOUT if the producer is not answering */
    char why[FAILURE_SIZE];
    sn_channel_stats stats;
    double rate;
    char name[];
};

struct listing {
    struct channel *first, **end;
    bool is_incomplete;
};

static void add(const char *name, void *argument) {
    struct listing *listing = argument;
    size_t size = strlen(name) + 1;
    struct channel *channel = calloc(1, sizeof *channel + size);
    if (!channel) {
        listing->is_incomplete = true;
        return;
    }
    memcpy(channel->name, name, size);
    *listing->end = channel;
    listing->end = &channel->next;
}

static bool gather(struct listing *listing, const struct request *request) {
    for (size_t i = 0; i < request->name_count; i++)
        add(request->names[i], listing);
    if (request->name_count == 0 && !ok(sn_channel_list(add, listing)))
        return false;
    return !listing->is_incomplete || fail("out of memory");
}

static bool observe(struct channel *channel) {
    channel->stats.struct_size = sizeof channel->stats;
    channel->status = sn_channel_observe(channel->name, channel->timeout_ms, &channel->stats);
    if (channel->status != SN_OK)
        snprintf(channel->why, sizeof channel->why, "%s", sn_last_error());
    return channel->status == SN_OK;
}

/* Observes a channel twice, to measure its rate. */
static void *sample(void *argument) {
    struct channel *channel = argument;
    if (!observe(channel))
        return NULL;
    double began = seconds_now();
    uint64_t before = channel->stats.published;
    int32_t process = channel->stats.process;
    nanosleep(&(struct timespec){.tv_nsec = INTERVAL_MS * 1000000L}, NULL);
    if (!observe(channel))
        return NULL;
    bool has_restarted = channel->stats.process != process || channel->stats.published < before;
    channel->rate = (double)(channel->stats.published - (has_restarted ? 0 : before)) / (seconds_now() - began);
    return NULL;
}

/* Each channel gets a thread, so that the listing takes one interval or one timeout, however many channels there are.
 */
static void sample_all(struct channel *first, int timeout_ms) {
    for (struct channel *channel = first; channel; channel = channel->next) {
        channel->timeout_ms = timeout_ms;
        channel->has_sampler = pthread_create(&channel->sampler, NULL, sample, channel) == 0;
    }
    for (struct channel *channel = first; channel; channel = channel->next)
        if (channel->has_sampler)
            pthread_join(channel->sampler, NULL);
        else
            sample(channel);
}

/* Drops the channels that could not be observed. One whose producer has died is a failure only if the user named it. */
static bool keep_live(struct channel **link, bool were_named) {
    size_t failures = 0;
    for (struct channel *channel; (channel = *link);) {
        if (channel->status == SN_OK || channel->status == SN_TIMEOUT) {
            link = &channel->next;
            continue;
        }
        if (were_named || channel->status != SN_NOT_FOUND) {
            note("%s", channel->why);
            failures++;
        }
        *link = channel->next;
        free(channel);
    }
    return failures == 0 || fail("%zu of the channels could not be listed", failures);
}

static void print_row(const struct channel *channel) {
    const sn_channel_stats *stats = &channel->stats;
    uint64_t lag = 0;
    for (size_t i = 0; i < stats->consumer_count; i++)
        lag = stats->consumers[i].lag > lag ? stats->consumers[i].lag : lag;
    printf("%8d %11" PRIu64 " %6u %10" PRIu64 " %9.1f %10u %5" PRIu64 "\n", stats->process, stats->frame_size,
           stats->slots, stats->published, channel->rate, stats->consumer_count, lag);
}

static void print_text(const struct channel *first) {
    size_t width = strlen("NAME");
    for (const struct channel *channel = first; channel; channel = channel->next)
        width = strlen(channel->name) > width ? strlen(channel->name) : width;
    if (first)
        printf("%-*s  PROCESS  FRAME_SIZE  SLOTS  PUBLISHED  FRAMES/S  CONSUMERS   LAG\n", (int)width, "NAME");
    for (const struct channel *channel = first; channel; channel = channel->next) {
        printf("%-*s ", (int)width, channel->name);
        if (channel->status == SN_OK)
            print_row(channel);
        else
            printf(" not answering\n");
    }
}

static void print_json_stats(const sn_channel_stats *stats, double rate) {
    printf(", \"process\": %d, \"frame_size\": %" PRIu64 ", \"slots\": %u, \"published\": %" PRIu64
           ", \"frames_per_second\": %.1f, \"consumers\": [",
           stats->process, stats->frame_size, stats->slots, stats->published, rate);
    for (const sn_consumer_stats *one = stats->consumers; one < stats->consumers + stats->consumer_count; one++)
        printf("%s{\"process\": %d, \"latest\": %s, \"writable\": %s, \"lag\": %" PRIu64 ", \"held\": %" PRIu64
               ", \"missed\": %" PRIu64 "}",
               one == stats->consumers ? "" : ", ", one->process, json_bool(one->latest), json_bool(one->writable),
               one->lag, one->held, one->missed);
    printf("]");
}

static void print_json(const struct channel *first) {
    printf("{\"channels\": [");
    for (const struct channel *channel = first; channel; channel = channel->next) {
        printf("%s{\"name\": ", channel == first ? "" : ", ");
        print_json_string(channel->name);
        printf(", \"answering\": %s", json_bool(channel->status == SN_OK));
        if (channel->status == SN_OK)
            print_json_stats(&channel->stats, channel->rate);
        printf("}");
    }
    printf("]}\n");
}

static bool run(const struct request *request) {
    struct listing listing = {.end = &listing.first};
    bool succeeded = gather(&listing, request);
    if (succeeded) {
        sample_all(listing.first, request->given & OPTION_TIMEOUT ? request->timeout_ms : DEFAULT_TIMEOUT_MS);
        succeeded = keep_live(&listing.first, request->name_count > 0);
        (request->given & OPTION_JSON ? print_json : print_text)(listing.first);
    }
    for (struct channel *channel = listing.first, *next; channel; channel = next) {
        next = channel->next;
        free(channel);
    }
    return succeeded;
}

const struct command ls_command = {
    .name = "ls",
    .synopsis = "[OPTIONS] [NAME...]",
    .summary = "List the live channels, with their rates, consumers and lag",
    .details = "With no NAME, this lists every channel in the folder of names. A NAME with a slash is a path.\n"
               "LAG is how many frames the slowest consumer is behind. A producer that is silent for the\n"
               "timeout (default 1 second) is shown as not answering.",
    .arguments = ANY_NAMES,
    .options = OPTION_JSON | OPTION_TIMEOUT,
    .run = run,
};
