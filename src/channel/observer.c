/* Looking at channels without joining them. Nothing here starts CUDA. */
#include "base/clock.h"
#include "channel/protocol.h"
#include "ipc/name.h"

/* Gives SN_CLOSED if there is no producer and SN_TIMEOUT if it is silent, both with no message. */
static sn_status ask(const struct address *address, enum topic topic, int64_t deadline, struct report *answer,
                     size_t *size) {
    CLOSED int socket = -1;
    TRY(name_connect(address, &socket));
    if (socket < 0)
        return errno == EAGAIN ? SN_TIMEOUT : SN_CLOSED;
    struct message request = {.type = OBSERVE};
    request.topic = topic;
    TRY(channel_request(socket, &request, NULL, 0));
    sn_status status = SN_TIMEOUT;
    deadline = later(deadline, now() + ANSWER_GRACE);
    for (bool has_time = true; status == SN_TIMEOUT && has_time; status = channel_receive_report(socket, answer, size))
        has_time = await_fd(socket, POLLIN, deadline);
    return status;
}

/* Whatever the topic, a producer of release 0.1.0 answers with STATS, which has no body. */
static sn_status observe(const char *name, enum topic topic, int timeout_ms, struct report *answer, size_t *size) {
    DEADLINE(deadline, timeout_ms);
    struct address address;
    TRY(name_resolve(name, &address));
    sn_status status = ask(&address, topic, deadline, answer, size);
    if (status == SN_CLOSED) {
        explain("there is no producer at %s", address.socket.sun_path);
        explain_slash(&address);
        return SN_NOT_FOUND;
    }
    if (status == SN_TIMEOUT)
        return fail(SN_TIMEOUT, "the producer at %s has not answered in %d ms", address.socket.sun_path, timeout_ms);
    if (status == SN_BAD_MESSAGE)
        explain_if_store(&address);
    TRY(status);
    if (answer->head.type != (*size > 0 ? REPORT : STATS))
        return fail(SN_BAD_MESSAGE, "the producer's report is malformed");
    return SN_OK;
}

sn_status sn_channel_observe(const char *name, int timeout_ms, sn_channel_stats *stats) {
    BEGIN_WITH_STRUCT(sn_channel_stats, stats);
    FREED NEW(report, answer);
    size_t size;
    TRY(observe(name, TOPIC_STATS, timeout_ms, answer, &size));
    if (size == 0)
        memcpy(&answer->stats, answer->head.stats, sizeof answer->head.stats);
    if (answer->stats.consumer_count > SN_MAX_CONSUMERS)
        return fail(SN_BAD_MESSAGE, "the producer's statistics are malformed");
    WRITE_STRUCT(stats, answer->stats);
    return SN_OK;
}

sn_status sn_channel_description(const char *name, int timeout_ms, sn_description *description, void *bytes,
                                 size_t capacity) {
    BEGIN_WITH_STRUCT(sn_description, description);
    FREED NEW(report, answer);
    size_t size;
    TRY(observe(name, TOPIC_DESCRIPTION, timeout_ms, answer, &size));
    return description_read(&answer->description, size, description, bytes, capacity);
}

sn_status sn_channel_list(void (*found)(const char *name, void *argument), void *argument) {
    BEGIN();
    REQUIRE(found);
    return list_names(NAME_OF_CHANNEL, found, argument);
}
