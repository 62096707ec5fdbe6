/* The calls that change a key: put, remove and park. */
#include "runtime/core/timed_lock.h"
#include "share/tensor.h"
#include "store/get.h"
#include "store/parking.h"

sn_status check_in_place(struct parcel *parcel, int64_t deadline) {
    LOCK_BY(&parcel->lock, deadline, fail(SN_TIMEOUT, "another thread is adding to the parcel"));
    return measure_for_store(parcel, &(uint64_t){0}, &(sn_uuid){0});
}

sn_status pack_for_store(struct parcel *parcel, bool in_place, int64_t deadline, int64_t *copying, struct cargo **out) {
    UNREFFED struct parcel *snapshot = NULL;
    int64_t began = now(), waited = 0;
    TRY(in_place ? check_in_place(parcel, deadline) : parcel_copy(parcel, NULL, false, deadline, &waited, &snapshot));
    *copying = in_place ? 0 : now() - began - waited;
    return cargo_pack(in_place ? parcel : snapshot, deadline, out);
}

static sn_status change(struct store *store, const char *key, struct store_header message, struct cargo *cargo,
                        int64_t deadline, uint64_t *version) {
    UNREFFED struct request *request = NULL;
    TRY(request_new(store, key, &request));
    TRY(request_call(request, message, cargo, (struct patience){deadline}));
    if (request->answer.type != STORE_RESULT)
        return fail(SN_BAD_MESSAGE, "the server's message %u is out of turn", request->answer.type);
    if (version)
        *version = request->answer.version;
    return SN_OK;
}

sn_status sn_store_put(sn_store store, const char *key, sn_parcel parcel, const sn_put_options *options, int timeout_ms,
                       uint64_t *version) {
    CLEAR(version);
    BEGIN();
    RESOLVE(store, s, store);
    RESOLVE(parcel, p, parcel);
    TRY(check_key(key));
    READ_STRUCT(sn_put_options, chosen, options);
    if (chosen.reserved)
        return fail(SN_UNSUPPORTED, "sn_put_options sets a field that this sennet does not know; update it");
    DEADLINE(deadline, timeout_ms);
    UNREFFED struct cargo *cargo = NULL;
    int64_t copying;
    TRY(pack_for_store(p, chosen.in_place, with_grace(deadline), &copying, &cargo));
    struct store_header message = {
        .type = STORE_PUT, .flags = chosen.writable ? STORE_WRITABLE : 0, .condition = chosen.replaces};
    return change(s, key, message, cargo, deadline == NEVER ? NEVER : deadline + copying, version);
}

sn_status sn_store_remove(sn_store store, const char *key, int timeout_ms) {
    BEGIN();
    RESOLVE(store, s, store);
    TRY(check_key(key));
    DEADLINE(deadline, timeout_ms);
    return change(s, key, (struct store_header){.type = STORE_REMOVE}, NULL, deadline, NULL);
}

/* A parker is only one more holder until its copy is whole. So if it dies or is stopped, nothing has changed. */
sn_status sn_store_park(sn_store store, const char *key, int timeout_ms) {
    BEGIN();
    RESOLVE(store, s, store);
    DEADLINE(deadline, timeout_ms);
    UNREFFED struct parcel *held = NULL, *copy = NULL;
    uint64_t version;
    TRY(get_parcel(s, &(struct get){key, {deadline}, .flags = STORE_FOR_PARKING}, &held, &version));
    if (!held || held->grants.count == 0)
        return SN_OK;
    int64_t began = now();
    TRY(parcel_to_host(held, &copy));
    UNREFFED struct cargo *cargo = NULL;
    TRY(cargo_pack(copy, NEVER, &cargo));
    const struct request *got = (const struct request *)held->keeper;
    struct store_header message = {.type = STORE_PARK,
                                   .flags = got->answer.flags & STORE_WRITABLE,
                                   .version = version,
                                   .condition = got->id,
                                   .source = got->answer.source};
    return change(s, key, message, cargo, postponed(deadline, began), NULL);
}
