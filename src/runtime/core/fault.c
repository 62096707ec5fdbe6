#include "runtime/core/fault.h"

#include "base/clock.h"
#include "base/reclaimer.h"

static pthread_mutex_t faults_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link *watches;
static bool probing;

static bool probe(struct job *job) {
    LOCK(&faults_lock);
    struct device *healthy = NULL;
    EACH(fault_watch, watch, watches)
        if (watch->device != healthy && device_has_faulted(watch->device)) {
            link_remove(&watch->link);
            watch->faulted(watch);
        } else {
            healthy = watch->device;
        }
    probing = watches != NULL;
    return !probing;
}

sn_status fault_watch_start(struct fault_watch *watch, struct device *device, void (*faulted)(struct fault_watch *)) {
    static struct job job = {.period = 500 * MILLISECOND};
    TRY(reclaimer_start());
    LOCK(&faults_lock);
    *watch = (struct fault_watch){.device = device, .faulted = faulted};
    link_add(&watches, &watch->link);
    if (!probing)
        reclaimer_submit(&job, probe);
    probing = true;
    return SN_OK;
}

void fault_watch_stop(struct fault_watch *watch) {
    LOCK(&faults_lock);
    link_remove(&watch->link);
}
