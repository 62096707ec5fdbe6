/* Partitions, which are the driver's green contexts. None is ever made current: a partition's streams run on it, and
 * everything else stays in the primary context. */
#include <sennet/partition.h>

#include "runtime/core/stream.h"

struct partition {
    struct resource resource;
    CUgreenCtx native;
    int multiprocessors;
};

static void retire(struct resource *resource, enum outcome outcome) {
    struct partition *partition = (struct partition *)resource;
    if (partition->native)
        driver.cuGreenCtxDestroy(partition->native);
    resource_free(resource);
}

static sn_status partition_create(struct device *device, CUdevResource *group, sn_partition *out) {
    static const struct resource_type type = {RESOURCE_OBJECT, .retire = retire};
    NEW_RESOURCE(partition, partition, &type, device);
    partition->multiprocessors = (int)group->sm.smCount;
    CUdevResourceDesc description;
    TRY(DRIVER(cuDevResourceGenerateDesc, &description, group, 1));
    TRY(DRIVER(cuGreenCtxCreate, &partition->native, description, device->native, CU_GREEN_CTX_DEFAULT_STREAM));
    partition->resource.stalls = true; /* Destroying it may stall, for all that the driver documents. */
    return OPEN_HANDLE(partition, TAKE(partition), out);
}

static sn_status split(struct device *device, unsigned size, sn_partition *partitions, unsigned count,
                       sn_partition *rest) {
    if (!driver.cuGreenCtxStreamCreate) /* It is the newest of the calls, and the others are of no use without it. */
        return driver_lacks("cuGreenCtxStreamCreate");
    CUdevResource whole = {0}, groups[SN_MAX_PARTITIONS] = {0}, others = {0};
    TRY(DRIVER(cuDeviceGetDevResource, device->native, &whole, CU_DEV_RESOURCE_TYPE_SM));
    unsigned made = size <= whole.sm.smCount ? count : 0;
    if (made > 0)
        TRY(DRIVER(cuDevSmResourceSplitByCount, groups, &made, &whole, &others, 0, size));
    if (made < count)
        return fail(SN_LIMIT, "the device's %u multiprocessors make %u partitions of %u, not %u", whole.sm.smCount,
                    made, size, count);
    for (unsigned i = 0; i < count; i++)
        TRY(partition_create(device, &groups[i], &partitions[i]));
    return rest && others.sm.smCount > 0 ? partition_create(device, &others, rest) : SN_OK;
}

sn_status sn_device_split(sn_device device, int multiprocessors, sn_partition *partitions, size_t count,
                          sn_partition *rest) {
    clear_output(partitions, count <= SN_MAX_PARTITIONS ? count * sizeof *partitions : 0);
    CLEAR(rest);
    BEGIN();
    REQUIRE(partitions);
    RESOLVE_DEVICE(d, device);
    if (multiprocessors < 1 || count < 1 || count > SN_MAX_PARTITIONS)
        return fail(SN_INVALID_ARGUMENT,
                    "cannot make %zu partitions of %d multiprocessors; make 1 to %d, of at least 1", count,
                    multiprocessors, SN_MAX_PARTITIONS);
    ENTER(d);
    sn_status status = split(d, (unsigned)multiprocessors, partitions, (unsigned)count, rest);
    for (size_t i = 0; status != SN_OK && i < count; partitions[i++].id = 0)
        handle_close(partitions[i].id);
    return status;
}

sn_status sn_partition_release(sn_partition partition) {
    return RELEASE(partition, partition);
}

sn_status sn_partition_describe(sn_partition partition, sn_partition_info *info) {
    BEGIN_WITH_STRUCT(sn_partition_info, info);
    RESOLVE(partition, p, partition);
    sn_partition_info ours = {.multiprocessors = p->multiprocessors, .device = p->resource.device->handle};
    WRITE_STRUCT(info, ours);
    return SN_OK;
}

sn_status sn_partition_create_stream(sn_partition partition, const sn_stream_options *options, sn_stream *out) {
    BEGIN_WITH_OUTPUT(out);
    RESOLVE(partition, p, partition);
    READ_STRUCT(sn_stream_options, chosen, options);
    if (chosen.blocking)
        return fail(SN_UNSUPPORTED, "a partition's stream cannot be blocking; order it with events");
    ENTER(p->resource.device);
    UNREFFED struct stream *stream = NULL;
    TRY(stream_new(p->resource.device, &stream));
    stream->partition = ref(p);
    {
        LOCK(&p->resource.lock); /* The driver does not guard a green context against two threads. */
        TRY(DRIVER(cuGreenCtxStreamCreate, &stream->native, p->native, CU_STREAM_NON_BLOCKING, chosen.priority));
    }
    stream->owned = true;
    TRY(tracker_open(stream->device, stream->native, true, &stream->tracker));
    TRY(resource_use(&p->resource, stream->tracker));
    /* Releases record the primary context's events on a stream, so if the driver refused that here, none would ever
     * finish. */
    sn_status status = DRIVER(cuEventRecord, stream->tracker->event, stream->native);
    if (status == SN_INVALID_ARGUMENT)
        return fail(SN_UNSUPPORTED, "this driver records no event of the device's on a partition's stream; update it");
    TRY(status);
    return stream_open(TAKE(stream), out);
}
