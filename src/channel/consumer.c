/* A consumer's life: opening it, asking about it, and releasing it. */
#include "channel/consumer.h"

#define NOT_MET "the consumer has yet to meet a producer; receive a frame first"

static enum readiness poll_producer(struct endpoint *endpoint, void *status) {
    return session_advance((struct consumer *)endpoint, status);
}

static void consumer_destroy(struct object *object) {
    endpoint_clear((struct endpoint *)object);
    free(((struct consumer *)object)->description);
    free(object);
}

static void consumer_closed(struct object *object) {
    struct consumer *consumer = (struct consumer *)object;
    LOCK(&consumer->endpoint.lock);
    session_leave(consumer);
    endpoint_release(&consumer->endpoint);
}

static sn_status join(struct consumer *consumer, int timeout_ms, int64_t deadline) {
    LOCK(&consumer->endpoint.lock);
    sn_status joined = SN_OK, status = endpoint_wait(&consumer->endpoint, poll_producer, &joined, deadline);
    for (unsigned stage = ASKED; stage < JOINED;
         stage++) /* A handshake that has begun gets a moment for each answer. */
        if (status == SN_TIMEOUT && consumer->session && consumer->session->stage == stage)
            status = endpoint_wait(&consumer->endpoint, poll_producer, &joined, now() + ANSWER_GRACE);
    if (status == SN_TIMEOUT && session_advance_last(consumer, &joined) != READY)
        return session_explain_absence(consumer, timeout_ms);
    return joined;
}

sn_status sn_consumer_open(const char *name, const sn_consumer_options *options, int timeout_ms, sn_consumer *out) {
    static const struct object_type type = {consumer_destroy, consumer_closed};
    BEGIN_WITH_OUTPUT(out);
    DEADLINE(deadline, timeout_ms);
    READ_STRUCT(sn_consumer_options, chosen, options);
    if (chosen.reserved || chosen.reserved_2)
        return fail(SN_INVALID_ARGUMENT, "the `reserved%s` option is not 0", chosen.reserved ? "" : "_2");
    if (chosen.worker && (chosen.latest || chosen.writable))
        return fail(SN_INVALID_ARGUMENT, "a worker cannot be `%s`", chosen.latest ? "latest" : "writable");
    if (chosen.device.id) {
        RESOLVE(device, checked, options->device);
        (void)checked;
    }
    NEW_OBJECT(consumer, consumer, &type);
    consumer->options = chosen;
    if (chosen.latest && chosen.max_held == 0)
        consumer->options.max_held = 2;
    TRY(endpoint_init(&consumer->endpoint, consumer_poll));
    TRY(name_resolve(name, &consumer->address));
    sn_status status = chosen.reconnect ? SN_OK : join(consumer, timeout_ms, deadline);
    status = status ? status : OPEN_HANDLE(consumer, ref(consumer), out);
    if (status != SN_OK)
        consumer_closed(&consumer->endpoint.object);
    return status;
}

sn_status sn_consumer_release(sn_consumer consumer) {
    return RELEASE(consumer, consumer);
}

sn_status sn_consumer_device(sn_consumer consumer, sn_device *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(consumer, c, consumer);
    LOCK(&c->endpoint.lock);
    *out = c->device ? c->device->handle : c->options.device;
    return out->id ? SN_OK : fail(SN_NOT_FOUND, NOT_MET);
}

sn_status sn_consumer_description(sn_consumer consumer, sn_description *description, void *bytes, size_t capacity) {
    BEGIN_WITH_STRUCT(sn_description, description);
    RESOLVE(consumer, c, consumer);
    LOCK(&c->endpoint.lock);
    if (!c->description)
        return fail(SN_NOT_FOUND, NOT_MET);
    return description_read(c->description, c->description_size, description, bytes, capacity);
}

sn_status sn_consumer_descriptor(sn_consumer consumer, int *fd) {
    BEGIN_WITH_DESCRIPTOR(fd);
    RESOLVE(consumer, c, consumer);
    return endpoint_descriptor(&c->endpoint, fd);
}

sn_status sn_consumer_interrupt(sn_consumer consumer) {
    BEGIN();
    RESOLVE(consumer, c, consumer);
    endpoint_interrupt(&c->endpoint);
    return SN_OK;
}
