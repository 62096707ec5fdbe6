/* One request of a client: sending it, waiting for its answer, and ending it. */
#include "store/connection.h"

#define GRACE (SN_STORE_GRACE_MS * MILLISECOND)
#define COMMIT_GRACE (5 * SECOND)
#define CALLBACK_PERIOD (50 * MILLISECOND)

static uint64_t hash_of(const struct store *store, uint64_t id) {
    return table_hash(&store->requests_by_id, &id, sizeof id);
}

struct request *request_find(struct store *store, uint64_t id) {
    EACH(table_entry, entry, table_bucket(&store->requests_by_id, hash_of(store, id)))
        if (CONTAINER_OF(entry, struct request, entry)->id == id)
            return CONTAINER_OF(entry, struct request, entry);
    return NULL;
}

void request_end(struct request *request) {
    if (!request->link.back)
        return;
    link_remove(&request->link);
    table_remove(&request->store->requests_by_id, &request->entry);
    if (request->has_ticket)
        store_send(request->store, (struct store_header){.type = STORE_END, .id = request->id}, NULL, NULL);
}

/* A watch has no store by now, and its last reference goes under the lock. */
static void request_destroy(struct object *object) {
    struct request *request = (struct request *)object;
    if (request->store) {
        LOCK(&watcher_lock);
        request_end(request);
    }
    unref(request->cargo);
    unref(request->answer_cargo);
    unref(request->store);
    free(request->reason);
    free(request);
}

sn_status request_new(struct store *store, const char *key, struct request **out) {
    static const struct object_type type = {.destroy = request_destroy};
    size_t key_size = key ? strlen(key) : 0;
    struct request *request = *out = calloc(1, sizeof *request + key_size + 1);
    if (!request)
        return fail_no_memory();
    object_init(&request->object, &type);
    request->store = ref(store);
    request->id = next_serial();
    request->user = NO_WATCH;
    memcpy(request->key, key ? key : "", key_size);
    return SN_OK;
}

void request_begin(struct request *request) {
    struct store *store = request->store;
    if (!request->link.back) {
        link_add(&store->requests, &request->link);
        table_add(&store->requests_by_id, &request->entry, hash_of(store, request->id));
    }
    request->message.id = request->id;
    request->answer.type = 0;
    unref(TAKE(request->answer_cargo));
    if (!is_awaited(request))
        store_send(store, request->message, request->key, request->cargo);
    else if (!store_try_send(store, request->message, request->key, request->cargo))
        request_fail(request, fail_no_memory());
    store_connect(store);
}

static void keep_answer(struct request *request, struct store_header answer, const char *reason) {
    request->answer = answer;
    free(request->reason);
    request->reason = *reason ? strdup(reason) : NULL;
    pthread_cond_broadcast(&request->store->answered);
}

/* The caller of request_call still has the cargo, so this is never its last reference. */
static void settle(struct request *request) {
    request->message.type = 0;
    unref(TAKE(request->cargo));
}

void request_fail(struct request *request, sn_status status) {
    keep_answer(request, (struct store_header){.type = STORE_RESULT, .status = status}, failure_reason());
    request->loss = SN_OK;
    settle(request);
}

void request_receive(struct request *request, struct store_message *answer) {
    struct store_header header = answer->header, *message = &request->message;
    request->has_ticket |= header.type != STORE_RESULT;
    if (header.type == STORE_SEND_BACK && message->type == STORE_HOLD) {
        header = *message;
        header.type = STORE_SUPPLY;
        store_send(request->store, header, request->key, request->cargo);
    } else if (message->type == STORE_WATCH && header.type == STORE_RESULT) {
        request->has_ticket = false;
        watch_finish(request);
    } else if (is_awaited(request)) {
        keep_answer(request, header, answer->text);
        if (header.type == STORE_WAITING)
            return;
        request->answer_cargo = TAKE(answer->cargo);
        request->loss = answer->loss;
        settle(request);
        if (header.type == STORE_MAKE) {
            *message = (struct store_header){.type = STORE_GET, .flags = STORE_IS_MAKING, .id = request->id};
        } else if (header.type == STORE_PARCEL && request->answer_cargo) {
            *message = (struct store_header){.type = STORE_HOLD,
                                             .flags = header.flags & STORE_WRITABLE,
                                             .id = request->id,
                                             .version = header.version,
                                             .size = header.size,
                                             .device = header.device,
                                             .source = header.source};
            request->cargo = ref(request->answer_cargo);
        }
    }
}

/* A server that is there gets its grace, until it has said that the wait may be long. What this client has made or
 * brought back gets longer, even with no server, so that a restart at the end of a long load does not cost the load. */
static int64_t limit_of(const struct request *request, int64_t began, int64_t deadline) {
    if (request->answer.type == STORE_WAITING && !(request->answer.flags & STORE_BRIEFLY))
        return deadline;
    if (request->message.type == STORE_COMMIT || request->message.type == STORE_RESTORE)
        return later(deadline, began + COMMIT_GRACE);
    return request->store->socket.fd >= 0 ? later(deadline, began + GRACE) : deadline;
}

static const char *reason_of(const struct request *request) {
    return request->reason ? request->reason : "the host had no memory for the server's reason";
}

static sn_status explain_timeout(const struct request *request, bool is_poll) {
    const struct store *store = request->store;
    const char *path = store->address.socket.sun_path;
    if (request->answer.type == STORE_WAITING)
        return fail(is_poll && request->answer.status == SN_NOT_FOUND ? SN_NOT_FOUND : SN_TIMEOUT, "%s",
                    reason_of(request));
    if (store->socket.fd >= 0 || store->is_turned_away)
        return fail(SN_TIMEOUT,
                    "the store's server at %s has not answered; it may be stopped, or out of descriptors (ulimit -n)",
                    path);
    bool is_default = store->address.place != AT_PATH && strcmp(strrchr(path, '/') + 1, DEFAULT_STORE_NAME) == 0;
    explain("there is no store at %s; start one with `sennet store serve`%s", path,
            is_default ? "" : ", and give it this --name");
    struct address as_given = {.place = store->address.place};
    stpcpy(as_given.socket.sun_path, path + store->prefix_size);
    explain_slash(&as_given);
    return SN_TIMEOUT;
}

/* A message that has yet to leave the queue is taken back, so the server never hears of it. Returns whether it had been
 * sent, and has had no answer of any kind. */
static bool give_up(struct request *request) {
    struct store *store = request->store;
    bool was_sent = store->is_welcomed && !transport_withdraw(&store->transport, request->id);
    request->has_ticket |= was_sent;
    settle(request);
    return was_sent && !request->answer.type;
}

static sn_status check_answer(const struct request *request) {
    TRY(check_not_lost(request->loss, "this process"));
    uint32_t status = request->answer.status;
    if (request->answer.type != STORE_RESULT || status == SN_OK)
        return SN_OK;
    return fail(status <= SN_OUTCOME_UNKNOWN ? (sn_status)status : SN_BAD_MESSAGE, "%s", reason_of(request));
}

/* The callback may use sennet, so it runs without the lock. */
static bool keeps_waiting(struct wait_callback callback) {
    const char *call = this_thread.call;
    pthread_mutex_unlock(&watcher_lock);
    bool keeps = callback.keep_waiting(callback.argument);
    pthread_mutex_lock(&watcher_lock);
    this_thread.call = call;
    return keeps;
}

/* Once the callback has said no, this fails, even if the answer came while the callback was running. */
static sn_status await_answer(struct request *request, struct patience patience) {
    struct store *store = request->store;
    for (int64_t began = now(), next_call = began + CALLBACK_PERIOD; is_awaited(request);) {
        int64_t limit = limit_of(request, began, patience.deadline);
        if (*patience.stop)
            return fail(SN_INTERRUPTED, "the handle was released");
        if (now() >= limit)
            return explain_timeout(request, patience.is_poll);
        if (!store->callback.keep_waiting)
            condition_wait(&store->answered, &watcher_lock, limit);
        else if (now() < next_call)
            condition_wait(&store->answered, &watcher_lock, earlier(limit, next_call));
        else if (keeps_waiting(store->callback))
            next_call = now() + CALLBACK_PERIOD;
        else
            return fail(SN_INTERRUPTED, "the store's callback has ended the wait");
    }
    return SN_OK;
}

sn_status request_call(struct request *request, struct store_header message, struct cargo *cargo,
                       struct patience patience) {
    struct store *store = request->store;
    patience.stop = patience.stop ? patience.stop : &store->is_released;
    LOCK(&watcher_lock);
    if (*patience.stop)
        return fail(SN_INTERRUPTED, "the handle was released");
    request->message = message;
    request->cargo = ref(cargo);
    store->call_count++;
    request_begin(request);
    sn_status status = await_answer(request, patience);
    store->call_count--;
    bool may_be_served = !is_awaited(request) || give_up(request);
    if (cargo && cargo->object.references > 1) /* It is still in the queue, which must not free it under the lock. */
        cargo->is_freed_later = true;
    if (status == SN_OK)
        return check_answer(request);
    if (!may_be_served || !(is_change(&message) || message.type == STORE_COMMIT || message.type == STORE_PARK))
        return status;
    explain_more("; the change to %s was sent, so it may or may not happen, and it is safe to repeat",
                 QUOTED_KEY(request->key));
    return SN_OUTCOME_UNKNOWN;
}

sn_status sn_store_set_wait_callback(sn_store store, bool (*keep_waiting)(void *argument), void *argument) {
    BEGIN();
    RESOLVE(store, s, store);
    LOCK(&watcher_lock);
    s->callback = (struct wait_callback){keep_waiting, argument};
    pthread_cond_broadcast(&s->answered);
    return SN_OK;
}

void store_wake(struct store *store) {
    LOCK(&watcher_lock);
    pthread_cond_broadcast(&store->answered);
}
