/* Looking at channels without joining them. Nothing here starts CUDA. */
#include <poll.h>

#include "base/structs.h"
#include "channel/protocol.h"
#include "ipc/name.h"

/* Gives SN_CLOSED if there is no producer and SN_TIMEOUT if it is silent, both with no message. */
static sn_status ask_for_stats(const struct address *address, int64_t deadline, struct message *answer) {
    CLOSED int socket = -1;
    TRY(name_connect(address, &socket));
    if (socket < 0)
        return errno == EAGAIN ? SN_TIMEOUT : SN_CLOSED;
    TRY(channel_request(socket, &(struct message){.type = OBSERVE}, NULL, 0));
    RECEIVED_FDS(fds);
    sn_status status = SN_TIMEOUT;
    deadline = later(deadline, now() + ANSWER_GRACE);
    for (bool has_time = true; status == SN_TIMEOUT && has_time; status = channel_receive(socket, answer, &fds))
        has_time = await_fd(socket, POLLIN, deadline);
    return status;
}

sn_status sn_channel_observe(const char *name, int timeout_ms, sn_channel_stats *stats) {
    BEGIN_WITH_STRUCT(sn_channel_stats, stats);
    DEADLINE(deadline, timeout_ms);
    struct address address;
    TRY(name_resolve(name, &address));
    struct message answer;
    sn_status status = ask_for_stats(&address, deadline, &answer);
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
    if (answer.type != STATS || answer.stats.consumer_count > SN_MAX_CONSUMERS)
        return fail(SN_BAD_MESSAGE, "the producer's statistics are malformed");
    WRITE_STRUCT(stats, answer.stats);
    return SN_OK;
}

sn_status sn_channel_list(void (*found)(const char *name, void *argument), void *argument) {
    BEGIN();
    REQUIRE(found);
    return list_channels(found, argument);
}
