/* How long a store's calls wait, and the reasons that they give. */
#include "store/connection.h"
#include "stores.h"

TEST(store_put_counts_the_wait_for_queued_work_against_its_timeout) {
    enum { WORK_MS = 2000, TIMEOUT_MS = 2500 };
    struct peer server = start_server();
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_buffer source = new_buffer(SN_MEMORY_SHARED, MiB);
    SN_SCOPED sn_parcel parcel = parcel_with(1, source);
    peer_kill(server);
    FAILS(SN_TIMEOUT, "", poll_key(store, "key")); /* By now the client has seen the server go. */
    delay_stream(stream, WORK_MS * 1000);
    OK(sn_buffer_fill(source, 1, stream));
    int64_t began = now();
    FAILS(SN_TIMEOUT, "there is no store", sn_store_put(store, "key", parcel, NULL, TIMEOUT_MS, NULL));
    CHECK(now() - began < (TIMEOUT_MS + WORK_MS * 3 / 4) * MILLISECOND);
}

/* Sends a get, and does not wait for the answer. */
static sn_status begin_get(sn_store store, const char *key, uint64_t newer_than, struct request **out) {
    BEGIN();
    RESOLVE(store, s, store);
    TRY(request_new(s, key, out));
    LOCK(&watcher_lock);
    (*out)->message = (struct store_header){.type = STORE_GET, .condition = newer_than};
    request_begin(*out);
    return SN_OK;
}

/* Whether a poll that ended now would give this status. */
static bool waits_with(const struct request *request, sn_status status) {
    LOCK(&watcher_lock);
    return request && request->answer.type == STORE_WAITING && request->answer.status == status;
}

COLD_PEER(waiter_with_a_busy_queue) {
    SN_SCOPED sn_store store = open_store();
    UNREFFED struct request *large = NULL, *newer = NULL;
    OK(begin_get(store, "large", 0, &large));
    OK(begin_get(store, "key", hear(PARENT), &newer));
    EVENTUALLY(waits_with(large, SN_NOT_FOUND) && waits_with(newer, SN_TIMEOUT));
    tell(PARENT, 1);
    hear(PARENT);
    EVENTUALLY(waits_with(newer, SN_NOT_FOUND));
}

TEST(store_tells_a_busy_client_that_its_key_is_now_missing) {
    SN_SCOPED sn_store_server server = new_server(0);
    SN_SCOPED sn_store store = open_store();
    SN_SCOPED sn_parcel large = new_parcel();
    FREED void *zeros = calloc(8, MiB); /* more than a socket holds */
    OK(sn_parcel_put_bytes(large, "zeros", zeros, 8 * MiB));
    struct peer waiter = peer_start(waiter_with_a_busy_queue);
    tell(waiter.socket, put_bytes(store, "key", 1));
    hear(waiter.socket);
    stop_process(waiter);
    OK(sn_store_put(store, "large", large, NULL, PATIENCE, NULL));
    OK(sn_store_remove(store, "key", PATIENCE));
    totals_of(store); /* The server has finished with the removal once it answers this. */
    resume_process(waiter);
    tell(waiter.socket, 1);
    peer_finish(waiter);
}
