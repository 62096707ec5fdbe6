/* Getting a key, and on the way making it or bringing it back from the host, if the server chooses this client. */
#include "store/get.h"

#include "store/parking.h"

/* A process imports each grant's id only once, and that import keeps the version that it came from. So each version
 * gets ids of its own, even if it shares memory with another. */
static sn_status unpack_answer(struct request *request, void *keeper, struct parcel **out) {
    TRY(check_has_cargo(request->answer_cargo));
    TRY(cargo_unpack(request->answer_cargo, keeper, out));
    struct parcel *parcel = *out;
    TRY(measure_for_store(parcel, &(uint64_t){0}, &(sn_uuid){0}));
    for (size_t i = 0; i < parcel->grants.count; i++)
        parcel->grants.items[i]->id.words[1] += request->answer.version * UINT64_C(0x9e3779b97f4a7c15);
    for (size_t i = 0; i < parcel->count && !(request->answer.flags & STORE_WRITABLE); i++)
        parcel->items[i]->read_only = parcel->items[i]->kind == SN_ITEM_BUFFER;
    return SN_OK;
}

static sn_status make_cargo(struct get *get, struct cargo **out) {
    UNREFFED struct parcel *made = NULL;
    TRY(get->make(get, &made));
    if (!made)
        return SN_OK;
    struct thread_state before = this_thread; /* A parcel that needs a snapshot is no failure. */
    bool in_place = check_in_place(made, NEVER) == SN_OK;
    this_thread = before;
    return pack_for_store(made, in_place, NEVER, &(int64_t){0}, out);
}

static sn_status unpark(struct request *request, struct cargo **out) {
    UNREFFED struct parcel *parked = NULL, *copy = NULL;
    TRY(unpack_answer(request, request->answer_cargo, &parked));
    sn_status status = parcel_to_device(parked, &copy);
    if (status != SN_OK)
        explain_more("; %s stays parked", QUOTED_KEY(request->key));
    return status ? status : cargo_pack(copy, NEVER, out);
}

static struct store_header message_of(const struct get *get) {
    return (struct store_header){.type = STORE_GET,
                                 .flags = get->flags | (get->make ? STORE_MAY_MAKE : 0U),
                                 .condition = get->newer_than,
                                 .device = get->device,
                                 .wanted_source = get->source};
}

/* Does what the server has chosen this client for, and gives the next message. */
static sn_status do_as_told(struct get *get, struct request *request, struct store_header *next, struct cargo **cargo) {
    const struct store_header *order = &request->answer;
    if (order->type == STORE_MAKE && get->make) {
        TRY(make_cargo(get, cargo));
        *next = message_of(get);
        next->type = *cargo ? STORE_COMMIT : STORE_GET;
        next->version = order->version;
        next->source = get->source;
        return SN_OK;
    }
    if (order->type != STORE_UNPARK)
        return fail(SN_BAD_MESSAGE, "the server's message %u is out of turn", order->type);
    *next = message_of(get);
    next->type = STORE_RESTORE;
    next->flags |= order->flags & STORE_WRITABLE;
    next->version = order->version;
    next->source = order->source;
    return unpark(request, cargo);
}

static sn_status converse(struct get *get, struct request *request) {
    struct store_header message = message_of(get);
    for (UNREFFED struct cargo *cargo = NULL;;) {
        TRY(request_call(request, message, cargo, get->patience));
        if (request->answer.type == STORE_PARCEL || request->answer.type == STORE_RESULT)
            return SN_OK;
        unref(TAKE(cargo));
        int64_t began = now();
        TRY(do_as_told(get, request, &message, &cargo));
        get->patience.deadline = postponed(get->patience.deadline, began);
    }
}

sn_status get_parcel(struct store *store, struct get *get, struct parcel **out, uint64_t *version) {
    *out = NULL;
    TRY(check_key(get->key));
    UNREFFED struct request *request = NULL;
    TRY(request_new(store, get->key, &request));
    TRY(converse(get, request));
    *version = request->answer.version;
    if (request->answer.type == STORE_RESULT && (get->flags & STORE_FOR_PARKING))
        return SN_OK;
    UNREFFED struct parcel *parcel = NULL;
    TRY(unpack_answer(request, request, &parcel));
    request->answer_cargo->is_freed_later = get->is_freed_later;
    *out = TAKE(parcel);
    return SN_OK;
}

sn_status get_for_user(struct store *store, struct get *get, sn_parcel *out, uint64_t *version) {
    struct parcel *parcel;
    uint64_t number;
    TRY(get_parcel(store, get, &parcel, &number));
    TRY(OPEN_HANDLE(parcel, parcel, out));
    if (version)
        *version = number;
    return SN_OK;
}

sn_status sn_store_get(sn_store store, const char *key, uint64_t newer_than, int timeout_ms, sn_parcel *out,
                       uint64_t *version) {
    CLEAR(version);
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(store, s, store);
    DEADLINE(deadline, timeout_ms);
    return get_for_user(s, &(struct get){key, {deadline, timeout_ms == 0}, newer_than}, out, version);
}

struct users_maker {
    sn_status (*make)(void *argument, sn_parcel *out);
    void *argument;
};

static sn_status take_over(sn_parcel made, struct parcel **out) {
    RESOLVE(parcel, parcel, made);
    *out = ref(parcel);
    handle_close(made.id);
    return SN_OK;
}

/* The user's function may make calls of its own. If one of them has failed, its message is likely the cause. */
static sn_status call_users_maker(struct get *get, struct parcel **out) {
    const struct users_maker *maker = get->argument;
    struct thread_state before = this_thread;
    sn_parcel made = {0};
    sn_status status = maker->make(maker->argument, &made);
    this_thread.call = before.call;
    if (status == SN_OK)
        return take_over(made, out);
    if (strcmp(this_thread.message, before.message) == 0)
        return fail(status, "`make` failed with %s", sn_status_name(status));
    return fail(status, "`make` failed: %s", this_thread.message);
}

sn_status sn_store_get_or_make(sn_store store, const char *key, sn_status (*make)(void *argument, sn_parcel *out),
                               void *argument, int timeout_ms, sn_parcel *out, uint64_t *version) {
    CLEAR(version);
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(store, s, store);
    REQUIRE(make);
    DEADLINE(deadline, timeout_ms);
    struct users_maker maker = {make, argument};
    return get_for_user(s, &(struct get){key, {deadline}, .make = call_users_maker, .argument = &maker}, out, version);
}
