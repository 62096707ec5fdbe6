/* Checking a launch's arguments, and queueing it. */
#include "runtime/kernel/library.h"
#include "runtime/kernel/texture_object.h"

void launch_close(struct launch *launch) {
    while (launch->span_count > 0)
        span_close(&launch->spans[--launch->span_count]);
}

RARE static sn_status refuse_size(const struct kernel *kernel, size_t index, const sn_arg *arg) {
    uint32_t wanted = kernel->sizes[index];
    const char *hint = arg->kind == SN_ARG_BUFFER      ? " (a buffer for a value?)"
                       : wanted == 4 && arg->size == 8 ? " (a double for a float, or a size_t for an int?)"
                       : wanted == 8 && arg->size == 4 ? " (an int for a size_t or a pointer?)"
                                                       : "";
    return fail(SN_INVALID_ARGUMENT, "kernel \"%s\" takes %u bytes for argument %zu, but %u were passed%s",
                kernel->name, wanted, index, arg->size, hint);
}

static sn_status check_args(const struct kernel *kernel, sn_args args) {
    if (args.count > SN_MAX_ARGS)
        return fail(SN_LIMIT, "%zu arguments is more than the limit of %d; pass a struct", args.count, SN_MAX_ARGS);
    if (kernel->parameter_count != SIZE_MAX && args.count != kernel->parameter_count)
        return fail(SN_INVALID_ARGUMENT,
                    "kernel \"%s\" takes %zu arguments, but %zu were passed: argument %zu is %s (from 0)", kernel->name,
                    kernel->parameter_count, args.count, (size_t)smaller(args.count, kernel->parameter_count),
                    args.count < kernel->parameter_count ? "missing" : "one too many");
    if (args.count > 0)
        REQUIRE(args.items);
    for (size_t i = 0; i < args.count; i++) {
        const sn_arg *arg = &args.items[i];
        if (!arg->value ||
            (arg->kind != SN_ARG_VALUE && ((unsigned)arg->kind > SN_ARG_SURFACE || arg->size != sizeof(sn_buffer))))
            return fail(SN_INVALID_ARGUMENT, "argument %zu is %s", i,
                        arg->kind == SN_ARG_MISTAKE
                            ? "a handle that no kernel can use; pass a buffer, a texture or a surface"
                            : "not a valid sn_arg");
        if (kernel->knows_sizes && arg->size != kernel->sizes[i])
            return refuse_size(kernel, i, arg);
    }
    return SN_OK;
}

static sn_status add_buffer(struct launch *launch, const sn_arg *arg, struct device *device, void **value) {
    struct span *span = &launch->spans[launch->span_count];
    TRY(span_open(*(const sn_buffer *)arg->value, "the buffer", span));
    launch->span_count++;
    *value = &span->address;
    return span_check(span, device, false);
}

RARE static sn_status add_texture_object(struct launch *launch, const sn_arg *arg, struct device *device,
                                         void **value) {
    struct span *spans = memset(&launch->spans[launch->span_count], 0, 2 * sizeof *spans);
    launch->span_count += 2;
    *value = &spans[0].address;
    return texture_object_open(*(const uint64_t *)arg->value, arg->kind == SN_ARG_TEXTURE ? KIND_texture : KIND_surface,
                               device, &spans[0], &spans[1]);
}

static CUlaunchAttributeValue *add_attribute(struct launch *launch, CUlaunchAttributeID id) {
    CUlaunchAttribute *attribute = &launch->attributes[launch->config.numAttrs++];
    *attribute = (CUlaunchAttribute){id};
    return &attribute->value;
}

sn_status launch_prepare(struct launch *launch, struct kernel *kernel, const sn_launch_config *config, sn_args args) {
    launch->span_count = 0;
    REQUIRE(config);
    READ_STRUCT(sn_launch_config, c, config);
    if (c.grid[0] == 0 || c.block[0] == 0)
        return fail(SN_INVALID_ARGUMENT, "the %s is 0 along x", c.grid[0] == 0 ? "grid" : "block");
    TRY(check_args(kernel, args));
    for (size_t i = 0; i < args.count; i++) {
        launch->values[i] = (void *)args.items[i].value;
        if (args.items[i].kind == SN_ARG_VALUE)
            continue;
        struct device *device = kernel->library->resource.device;
        sn_status status = args.items[i].kind == SN_ARG_BUFFER
                               ? add_buffer(launch, &args.items[i], device, &launch->values[i])
                               : add_texture_object(launch, &args.items[i], device, &launch->values[i]);
        if (status != SN_OK) {
            explain_more(" (argument %zu of kernel \"%s\")", i, kernel->name);
            return status;
        }
    }
    launch->config =
        (CUlaunchConfig){c.grid[0],          or_one(c.grid[1]),  or_one(c.grid[2]), c.block[0],
                         or_one(c.block[1]), or_one(c.block[2]), c.shared_bytes,    .attrs = launch->attributes};
    if (c.cluster[0] | c.cluster[1] | c.cluster[2])
        *add_attribute(launch, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) =
            (CUlaunchAttributeValue){.clusterDim = {or_one(c.cluster[0]), or_one(c.cluster[1]), or_one(c.cluster[2])}};
    if (c.cooperative)
        add_attribute(launch, CU_LAUNCH_ATTRIBUTE_COOPERATIVE)->cooperative = 1;
    launch->has_priority = c.priority != 0;
    if (c.priority)
        add_attribute(launch, CU_LAUNCH_ATTRIBUTE_PRIORITY)->priority = c.priority;
    return SN_OK;
}

sn_status sn_launch(sn_kernel kernel, const sn_launch_config *config, sn_stream stream, sn_args args) {
    BEGIN();
    RESOLVE(kernel, k, kernel);
    RESOLVE(stream, s, stream);
    TRY(require_same_device("kernel", k->library->resource.device, s));
    __attribute__((cleanup(launch_close))) struct launch launch;
    TRY(launch_prepare(&launch, k, config, args));
    for (size_t i = 0; i < launch.span_count; i++)
        TRY(span_note(&launch.spans[i], s, s->device, false));
    TRY(STREAM_USE(s, &k->library->resource, hold_of_launch(&launch, k)));

    ENTER_TO_QUEUE(s->device);
    CUlaunchConfig *c = &launch.config;
    c->hStream = s->native;
    sn_status status = c->numAttrs
                           ? DRIVER(cuLaunchKernelEx, c, k->function, launch.values, NULL)
                           : DRIVER(cuLaunchKernel, k->function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
                                    c->blockDimY, c->blockDimZ, c->sharedMemBytes, s->native, launch.values, NULL);
    if (status == SN_INVALID_ARGUMENT)
        explain_more("; a block has at most 1024 threads and SN_KERNEL_MAX_DYNAMIC_SHARED bytes, and a grid 65535 "
                     "along y and z");
    if (status != SN_OK)
        explain_more("; kernel \"%s\" was given %u x %u x %u blocks of %u x %u x %u threads, with %u shared bytes",
                     k->name, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                     c->sharedMemBytes);
    return status;
}
