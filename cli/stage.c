#include "stage.h"

#include <sennet/sennet.h>

#include "report.h"

bool stage_reserve(struct stage *stage, sn_device device, size_t size) {
    if (size <= stage->size)
        return true;
    stage_release(stage);
    if (!ok(sn_stream_create(device, NULL, &stage->stream)) ||
        !ok(sn_buffer_create(device, SN_MEMORY_PINNED, size, &stage->buffer)) ||
        !ok(sn_buffer_host(stage->buffer, &stage->bytes)))
        return false;
    stage->size = size;
    return true;
}

void stage_release(struct stage *stage) {
    sn_release(stage->buffer);
    sn_release(stage->stream);
    *stage = (struct stage){0};
}
