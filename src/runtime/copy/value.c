/* Making a stream write a value to memory, or wait for one. */
#include <sennet/value.h>

#include "runtime/memory/buffer.h"

struct batch {
    size_t count;
    struct span spans[SN_MAX_VALUE_STEPS];
    CUstreamBatchMemOpParams steps[SN_MAX_VALUE_STEPS];
};

static void close_batch(struct batch *batch) {
    while (batch->count > 0)
        span_close(&batch->spans[--batch->count]);
}

static sn_status add_step(struct batch *batch, const sn_value_step *step, struct stream *stream) {
    static const unsigned comparisons[] = {[SN_VALUE_WAIT_AT_LEAST] = CU_STREAM_WAIT_VALUE_GEQ,
                                           [SN_VALUE_WAIT_EQUAL] = CU_STREAM_WAIT_VALUE_EQ,
                                           [SN_VALUE_WAIT_ANY_BIT] = CU_STREAM_WAIT_VALUE_AND,
                                           [SN_VALUE_WAIT_CLEAR_BIT] = CU_STREAM_WAIT_VALUE_NOR};
    struct span *span = &batch->spans[batch->count];
    TRY(span_open(step->buffer, "buffer", span));
    CUstreamBatchMemOpParams *out = &batch->steps[batch->count++];
    bool wide = step->bits == 64, writing = step->action == SN_VALUE_WRITE;
    if ((size_t)step->action >= COUNT_OF(comparisons))
        return fail(SN_INVALID_ARGUMENT, "%d is not an sn_value_action", step->action);
    if (!wide && (step->bits != 32 || step->value > UINT32_MAX))
        return fail(SN_INVALID_ARGUMENT, "`bits` is %u; it must be 32 or 64, and hold the value", step->bits);
    if (span->storage->is_stand_in)
        return fail(SN_UNSUPPORTED, "a replay cannot redirect a word in a stand-in; use a buffer of its own");
    TRY(check_within("the buffer", step->offset, step->bits / 8, span->size));
    span->offset += step->offset;
    span->size = step->bits / 8;
    if ((span->address + step->offset) % span->size != 0)
        return fail(SN_INVALID_ARGUMENT, "the word is not aligned to %zu bytes", span->size);
    memset(out, 0, sizeof *out);
    out->waitValue.operation = writing ? (wide ? CU_STREAM_MEM_OP_WRITE_VALUE_64 : CU_STREAM_MEM_OP_WRITE_VALUE_32)
                                       : (wide ? CU_STREAM_MEM_OP_WAIT_VALUE_64 : CU_STREAM_MEM_OP_WAIT_VALUE_32);
    out->waitValue.address = span->address + step->offset;
    out->waitValue.flags = comparisons[step->action];
    if (wide)
        out->waitValue.value64 = step->value;
    else
        out->waitValue.value = (uint32_t)step->value;
    return span_check(span, stream->device, writing);
}

sn_status sn_stream_values(sn_stream stream, const sn_value_step *steps, size_t count) {
    BEGIN();
    RESOLVE(stream, s, stream);
    if (count == 0)
        return SN_OK;
    REQUIRE(steps);
    if (count > SN_MAX_VALUE_STEPS)
        return fail(SN_LIMIT, "%zu steps is more than the limit of %d", count, SN_MAX_VALUE_STEPS);
    __attribute__((cleanup(close_batch))) struct batch batch;
    batch.count = 0;
    for (size_t i = 0; i < count; i++) {
        sn_status status = add_step(&batch, &steps[i], s);
        if (status != SN_OK) {
            explain_more(" (step %zu)", i);
            return status;
        }
    }
    for (size_t i = 0; i < count; i++)
        TRY(span_note(&batch.spans[i], s, s->device, steps[i].action == SN_VALUE_WRITE));
    UNREFFED struct callback *wait = NULL;
    for (size_t i = 0; i < count && !wait; i++)
        if (steps[i].action != SN_VALUE_WRITE)
            TRY(begin_external_wait(s, &wait));
    ENTER_TO_QUEUE(s->device);
    sn_status status = DRIVER(cuStreamBatchMemOp, s->native, (unsigned)count, batch.steps, 0);
    if (status != SN_INVALID_ARGUMENT)
        return status;
    explain_more("; it has no words in pooled or managed memory, so use SN_MEMORY_SHARED or sn_buffer_create_pinned");
    return SN_UNSUPPORTED;
}
