#include "allocator.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_DEVICES = 128 }; /* PyTorch's index of a device is an int8_t. */

struct segment {
    struct segment *next;
    sn_buffer buffer;
    void *address; /* null once PyTorch has freed it */
    int ordinal;
};

static _Thread_local sn_memory_region routes[MAX_DEVICES];
static pthread_mutex_t segments_lock = PTHREAD_MUTEX_INITIALIZER;
static struct segment *segments;

void sennet_torch_route(int ordinal, sn_memory_region region) {
    if (ordinal >= 0 && ordinal < MAX_DEVICES)
        routes[ordinal] = region;
}

/* No stream is noted as a user, since PyTorch uses the memory on streams that it does not tell us of. Sleeping and
 * freeing wait for the whole device instead. */
void *sennet_torch_allocate(size_t size, int ordinal, void *stream) {
    (void)stream;
    struct segment made = {.ordinal = ordinal}, *segment = NULL;
    if (ordinal < 0 || ordinal >= MAX_DEVICES ||
        sn_memory_region_allocate(routes[ordinal], size, &made.buffer, &made.address) != SN_OK)
        return NULL;
    if (!(segment = malloc(sizeof *segment))) {
        sn_buffer_release(made.buffer);
        return NULL;
    }
    pthread_mutex_lock(&segments_lock);
    made.next = segments;
    *(segments = segment) = made;
    pthread_mutex_unlock(&segments_lock);
    return made.address;
}

/* PyTorch frees memory that queued work still uses, and counts on this to wait as cudaFree does. While a capture from
 * sn_capture_begin() rules that out, the segment is left for a later free. */
void sennet_torch_free(void *address, size_t size, int ordinal, void *stream) {
    (void)size, (void)stream;
    sn_device device;
    if (sn_device_get(ordinal, &device) != SN_OK) /* This is a forked child, in which the lock may be held for ever. */
        return;
    bool is_idle = sn_device_synchronize(device) != SN_IN_USE;
    struct segment *freed = NULL;
    pthread_mutex_lock(&segments_lock);
    for (struct segment **place = &segments, *segment; (segment = *place);) {
        if (segment->address == address)
            segment->address = NULL;
        if (segment->address || segment->ordinal != ordinal || !is_idle) {
            place = &segment->next;
            continue;
        }
        *place = segment->next;
        segment->next = freed;
        freed = segment;
    }
    pthread_mutex_unlock(&segments_lock);
    for (struct segment *next; freed; freed = next) {
        next = freed->next;
        sn_buffer_release(freed->buffer);
        free(freed);
    }
}
