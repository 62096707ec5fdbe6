#include "runtime/buffer.h"
#include "runtime/library.h"

/* The buffers among a launch's arguments, held until it is queued. */
struct spans {
    size_t count;
    struct span items[SN_MAX_ARGS];
};

static void close_spans(struct spans *spans) {
    while (spans->count > 0)
        span_close(&spans->items[--spans->count]);
}

static sn_status refuse_size(const struct kernel *kernel, size_t index, const sn_arg *arg) {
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
            (arg->kind != SN_ARG_VALUE && (arg->kind != SN_ARG_BUFFER || arg->size != sizeof(sn_buffer))))
            return fail(SN_INVALID_ARGUMENT, "argument %zu is not a valid sn_arg", i);
        if (kernel->knows_sizes && arg->size != kernel->sizes[i])
            return refuse_size(kernel, i, arg);
    }
    return SN_OK;
}

static sn_status add_buffer(struct spans *spans, const sn_arg *arg, struct stream *stream, void **value) {
    struct span *span = &spans->items[spans->count];
    TRY(span_open(*(const sn_buffer *)arg->value, "the buffer", span));
    spans->count++;
    *value = &span->address;
    return span_use(span, stream, false);
}

static unsigned or_one(unsigned extent) {
    return extent ? extent : 1;
}

sn_status sn_launch(sn_kernel kernel, const sn_launch_config *config, sn_stream stream, sn_args args) {
    BEGIN();
    RESOLVE(kernel, k, kernel);
    RESOLVE(stream, s, stream);
    REQUIRE(config);
    READ_STRUCT(sn_launch_config, c, config);
    if (c.grid[0] == 0 || c.block[0] == 0)
        return fail(SN_INVALID_ARGUMENT, "the %s is 0 along x", c.grid[0] == 0 ? "grid" : "block");
    TRY(require_same_device("kernel", k->library->resource.device, s));
    TRY(check_args(k, args));

    __attribute__((cleanup(close_spans))) struct spans spans;
    spans.count = 0;
    void *values[SN_MAX_ARGS];
    for (size_t i = 0; i < args.count; i++) {
        values[i] = (void *)args.items[i].value;
        sn_status status =
            args.items[i].kind == SN_ARG_BUFFER ? add_buffer(&spans, &args.items[i], s, &values[i]) : SN_OK;
        if (status != SN_OK) {
            explain_more(" (argument %zu of kernel \"%s\")", i, k->name);
            return status;
        }
    }
    TRY(resource_use(&k->library->resource, s->lane));

    ENTER_TO_QUEUE(s->device);
    unsigned grid[] = {c.grid[0], or_one(c.grid[1]), or_one(c.grid[2])};
    unsigned block[] = {c.block[0], or_one(c.block[1]), or_one(c.block[2])};
    sn_status status = DRIVER(cuLaunchKernel, k->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                              c.shared_bytes, s->native, values, NULL);
    if (status == SN_INVALID_ARGUMENT)
        explain_more("; a block has at most 1024 threads, and a grid 65535 along y and z");
    if (status != SN_OK)
        explain_more("; kernel \"%s\" was given %u x %u x %u blocks of %u x %u x %u threads, with %u shared bytes",
                     k->name, grid[0], grid[1], grid[2], block[0], block[1], block[2], c.shared_bytes);
    return status;
}
