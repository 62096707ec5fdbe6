/* Hints for managed memory. */
#include "runtime/memory/plain.h"

static sn_status require_managed(const struct span *span) {
    if (span->storage->kind == SN_MEMORY_MANAGED)
        return SN_OK;
    return fail(SN_INVALID_ARGUMENT, "the buffer is %s, not SN_MEMORY_MANAGED", memory_name(span->storage->kind));
}

/* Null stands for the host. */
static sn_status device_or_host(sn_device device, struct device **out) {
    *out = NULL;
    if (!device.id)
        return SN_OK;
    RESOLVE_DEVICE(d, device);
    *out = d;
    return SN_OK;
}

static sn_status check_takes_hints(const struct device *place) {
    return place
               ? require_feature(place, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, "take hints for managed memory")
               : SN_OK;
}

static CUdevice native_of(const struct device *place) {
    return place ? place->native : CU_DEVICE_CPU;
}

sn_status sn_buffer_prefetch(sn_buffer buffer, sn_device to, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    struct device *place;
    TRY(device_or_host(to, &place));
    TRY(require_managed(&span));
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "prefetch"));
    TRY(check_takes_hints(s->device));
    TRY(check_takes_hints(place));
    TRY(span_use(&span, s, false));
    return span.size == 0 ? SN_OK : DRIVER(cuMemPrefetchAsync, span.address, span.size, native_of(place), s->native);
}

sn_status sn_buffer_advise(sn_buffer buffer, sn_advice advice, sn_device device) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    struct device *place;
    TRY(device_or_host(device, &place));
    TRY(require_managed(&span));
    if (advice < SN_ADVISE_READ_MOSTLY || advice > SN_ADVISE_NOT_ACCESSED_BY)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_advice", advice);
    TRY(check_takes_hints(place));
    ENTER(span.storage->resource.device);
    return span.size == 0 ? SN_OK : DRIVER(cuMemAdvise, span.address, span.size, advice, native_of(place));
}

sn_status sn_buffer_attach(sn_buffer buffer, sn_attachment attachment, sn_stream stream) {
    BEGIN();
    RESOLVE_SPAN(span, buffer);
    RESOLVE(stream, s, stream);
    TRY(require_managed(&span));
    if (attachment != SN_ATTACH_GLOBAL && attachment != SN_ATTACH_HOST && attachment != SN_ATTACH_STREAM)
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_attachment", attachment);
    if (span.size != span.storage->size)
        return fail(SN_INVALID_ARGUMENT, "only a whole allocation can be attached, not a slice");
    ENTER(s->device);
    TRY(refuse_if_capturing(s, "attach memory"));
    TRY(span_use(&span, s, false));
    return DRIVER(cuStreamAttachMemAsync, s->native, span.address, span.size, attachment);
}
