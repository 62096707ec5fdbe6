#include "survey.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SHORTEST_INTERVAL_MS = 250, DEFAULT_TIMEOUT_MS = 1000 };

static bool record(struct sample *sample, sn_status status) {
    sample->status = status;
    if (status != SN_OK)
        snprintf(sample->why, sizeof sample->why, "%s", sn_last_error());
    return status == SN_OK;
}

static bool observe(const struct subject *subject, struct sample *sample) {
    sample->stats.struct_size = sizeof sample->stats;
    sn_status status = sn_channel_observe(subject->name, subject->timeout_ms, &sample->stats);
    sample->time = seconds_now();
    return record(sample, status);
}

static bool is_same_producer(const sn_channel_stats *before, const sn_channel_stats *after) {
    return before->process == after->process && before->published <= after->published;
}

/* A process may have several consumers. They keep their order, so they are matched by their place among its own. */
static const sn_consumer_details *find_earlier(const sn_channel_stats *before, const sn_channel_stats *after,
                                               size_t index) {
    int32_t process = after->consumers[index].process;
    size_t place = 0;
    for (size_t i = 0; i < index; i++)
        place += after->consumers[i].process == process;
    for (size_t i = 0; i < before->consumer_count; i++)
        if (before->consumers[i].process == process && place-- == 0)
            return &before->details[i];
    return NULL;
}

static void measure_rates(const struct sample *before, struct sample *after) {
    double seconds = after->time - before->time;
    bool is_same = is_same_producer(&before->stats, &after->stats);
    after->rate = (double)(after->stats.published - (is_same ? before->stats.published : 0)) / seconds;
    for (size_t i = 0; i < after->stats.consumer_count; i++) {
        const sn_consumer_details *earlier = is_same ? find_earlier(&before->stats, &after->stats, i) : NULL;
        uint64_t received = after->stats.details[i].received;
        bool is_known = earlier && received > 0 && received >= earlier->received;
        after->consumer_rates[i] = is_known ? (double)(received - earlier->received) / seconds : -1;
    }
}

/* A rate needs two answers from one producer. The previous sample serves as the first where it can. */
static void sample_channel(struct subject *subject) {
    struct sample before = subject->pending, *sample = &subject->pending;
    if (!observe(subject, sample))
        return;
    if (before.time == 0 || before.status != SN_OK || !is_same_producer(&before.stats, &sample->stats) ||
        sample->time - before.time < SHORTEST_INTERVAL_MS / 1e3) {
        before = *sample;
        nanosleep(&(struct timespec){.tv_nsec = SHORTEST_INTERVAL_MS * 1000000L}, NULL);
        if (!observe(subject, sample))
            return;
    }
    measure_rates(&before, sample);
    sample->description = (sn_description){.struct_size = sizeof sample->description};
    record(sample, sn_channel_description(subject->name, subject->timeout_ms, &sample->description, NULL, 0));
}

static void sample_store(struct subject *subject) {
    struct sample *sample = &subject->pending;
    SN_SCOPED sn_store store = {0};
    sample->store.struct_size = sizeof sample->store;
    if (record(sample, sn_store_open(subject->name, 0, &store)))
        record(sample, sn_store_observe(store, subject->timeout_ms, &sample->store));
    /* A store's client gets SN_TIMEOUT from a dead server too, but an observer can tell that nobody is there. */
    if (sample->status == SN_TIMEOUT &&
        sn_channel_observe(subject->name, 0, &(sn_channel_stats){.struct_size = sizeof(sn_channel_stats)}) ==
            SN_NOT_FOUND)
        sample->status = SN_NOT_FOUND;
    sample->time = seconds_now();
}

/* To an observer of channels, a store's answer is a bad message. */
static void *take_sample(void *argument) {
    struct subject *subject = argument;
    struct sample *sample = &subject->pending;
    if (!sample->is_store || sample->status == SN_IN_USE) {
        sample_channel(subject);
        sample->is_store = subject->may_be_store && sample->status == SN_BAD_MESSAGE;
    }
    if (sample->is_store)
        sample_store(subject);
    return NULL;
}

/* The thread takes no signals, so that they interrupt the main thread. */
static void start_sample(struct subject *subject) {
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    subject->is_sampling = pthread_create(&subject->thread, NULL, take_sample, subject) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (!subject->is_sampling) {
        take_sample(subject);
        subject->sample = subject->pending;
    }
}

/* Named subjects keep the user's order, and the others are sorted. */
static void add(struct survey *survey, const char *name, bool is_store) {
    struct subject **link = &survey->first;
    for (int order; *link; link = &(*link)->next) {
        if ((order = strcmp((*link)->name, name)) == 0)
            return;
        if (order > 0 && survey->request->name_count == 0)
            break;
    }
    size_t size = strlen(name) + 1;
    struct subject *subject = calloc(1, sizeof *subject + size);
    if (!subject) {
        survey->is_incomplete = true;
        return;
    }
    subject->next = *link;
    subject->timeout_ms = observer_timeout(survey->request);
    subject->may_be_store = survey->includes_stores;
    subject->pending.is_store = is_store;
    memcpy(subject->name, name, size);
    *link = subject;
}

static void add_channel(const char *name, void *survey) {
    add(survey, name, false);
}

static void add_store(const char *name, void *survey) {
    add(survey, name, true);
}

/* A name that is still in the folder is added again, as whatever it is by now. */
static void forget_the_dead(struct survey *survey) {
    for (struct subject **link = &survey->first, *subject; (subject = *link);)
        if (subject->is_sampling || is_live(&subject->sample)) {
            link = &subject->next;
        } else {
            *link = subject->next;
            free(subject);
        }
}

bool survey_start(struct survey *survey) {
    const struct request *request = survey->request;
    for (size_t i = 0; i < request->name_count; i++)
        add_channel(request->names[i], survey);
    if (request->name_count == 0) {
        forget_the_dead(survey);
        if (!ok(sn_channel_list(add_channel, survey)) ||
            (survey->includes_stores && !ok(sn_store_server_list(add_store, survey))))
            return false;
    }
    for (struct subject *subject = survey->first; subject; subject = subject->next)
        if (!subject->is_sampling)
            start_sample(subject);
    return !survey->is_incomplete || fail("out of memory");
}

bool survey_collect(struct survey *survey, bool waits) {
    bool has_news = false;
    for (struct subject *subject = survey->first; subject; subject = subject->next)
        if (subject->is_sampling && (waits ? pthread_join : pthread_tryjoin_np)(subject->thread, NULL) == 0) {
            subject->sample = subject->pending;
            subject->is_sampling = false;
            has_news = true;
        }
    return has_news;
}

bool survey_check(const struct survey *survey) {
    size_t failures = 0;
    for (const struct subject *subject = survey->first; subject; subject = subject->next) {
        const struct sample *sample = &subject->sample;
        if (!is_live(sample) && (survey->request->name_count > 0 || sample->status != SN_NOT_FOUND)) {
            note("%s", sample->why);
            failures++;
        }
    }
    return failures == 0 ||
           fail("%zu of the %s could not be listed", failures, survey->includes_stores ? "names" : "channels");
}

void survey_release(struct survey *survey) {
    survey_collect(survey, true);
    for (struct subject *subject; (subject = survey->first); free(subject))
        survey->first = subject->next;
}

bool is_live(const struct sample *sample) {
    return sample->status == SN_OK || sample->status == SN_TIMEOUT;
}

bool has_details(const sn_channel_stats *stats) {
    return stats->device_bytes > 0;
}

uint64_t worst_lag(const sn_channel_stats *stats) {
    uint64_t lag = stats->waiting;
    for (size_t i = 0; i < stats->consumer_count; i++)
        lag = stats->consumers[i].lag > lag ? stats->consumers[i].lag : lag;
    return lag;
}

uint32_t count_workers(const sn_channel_stats *stats) {
    uint32_t count = 0;
    for (size_t i = 0; i < stats->consumer_count; i++)
        count += stats->details[i].worker != 0;
    return count;
}

void table_add_description(struct table *table, const sn_description *description) {
    char shape[SN_MAX_RANK * sizeof "x18446744073709551615"] = "-", *end = shape;
    for (uint32_t i = 0; i < description->rank; i++)
        end += sprintf(end, "%s%" PRIu64, i ? "x" : "", description->shape[i]);
    table_add(table, "%s", description->rank ? sn_element_name(description->element) : "-");
    table_add(table, "%s", shape);
    table_add(table, "%s", *description->media_type ? description->media_type : "-");
}

int observer_timeout(const struct request *request) {
    return request->given & OPTION_TIMEOUT ? request->timeout_ms : DEFAULT_TIMEOUT_MS;
}
