/* Samples channels and stores for `ls` and `top`. Each is asked on a thread of its own, and timed by its own answers,
 * so a silent one delays no other. Nothing here starts CUDA. */
#pragma once

#include <pthread.h>

#include "command.h"
#include "table.h"

struct sample {
    sn_status status; /* SN_TIMEOUT if the owner is not answering, and SN_NOT_FOUND if there is none */
    char why[FAILURE_SIZE];
    double time; /* of the answer, or 0 before the first sample */
    bool is_store;
    sn_store_stats store;
    sn_channel_stats stats;
    sn_description description;              /* without its bytes */
    double rate;                             /* in frames a second */
    double consumer_rates[SN_MAX_CONSUMERS]; /* Each is negative if it is unknown. */
};

struct subject {
    struct subject *next;
    int timeout_ms;
    bool may_be_store;
    struct sample sample;  /* the latest that is complete */
    struct sample pending; /* This belongs to the thread while `is_sampling`. */
    pthread_t thread;
    bool is_sampling;
    char name[];
};

struct survey {
    const struct request *request; /* With no names in it, the subjects are those in the folder of names. */
    bool includes_stores;
    struct subject *first;
    bool is_incomplete;
};

/* Brings the list of subjects up to date, and starts a sample of each that has none under way. */
bool survey_start(struct survey *survey);

/* Takes in the samples that are complete, or waits for all. Tells whether there were any. */
bool survey_collect(struct survey *survey, bool waits);

/* Notes each subject that could not be sampled, and fails if there is one. A silent owner is no failure, and a dead one
 * only if the user named it. */
bool survey_check(const struct survey *survey);

/* Waits for the samples that are under way, and frees the subjects. */
void survey_release(struct survey *survey);

/* Tells whether the subject's owner is alive, though it may not be answering. */
bool is_live(const struct sample *sample);

/* Tells whether a producer gave the statistics that release 0.1.0 lacks. */
bool has_details(const sn_channel_stats *stats);

uint64_t worst_lag(const sn_channel_stats *stats);
uint32_t count_workers(const sn_channel_stats *stats);

/* Adds a cell for each of these columns. */
#define DESCRIPTION_HEADINGS "<TYPE", "<SHAPE", "<MEDIA_TYPE"
void table_add_description(struct table *table, const sn_description *description);

/* Gives --timeout, or else how long an observer waits for an owner by default. */
int observer_timeout(const struct request *request);
