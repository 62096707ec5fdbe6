/* The jobs that the CUDA runtime does as a peer. Each has its own loop, so that the call through this table is not
 * timed with every step. */
#pragma once

#include <sennet/core.h>

struct cudart {
    void (*launch)(void *stream, void *total, void *scratch, unsigned count);
    void (*record)(void *stream, void *event, unsigned count);
    void (*allocate)(void *stream, void *total, size_t size, unsigned count);
    void (*upload)(void *to, const void *from, size_t size);
    void (*download)(void *to, const void *from, size_t size);
    void (*synchronize)(void);
    /* Makes room for `size` bytes by doubling `*capacity`. A size of 0 frees the memory. */
    void (*grow)(void **memory, size_t *capacity, size_t size);
    void (*launch_by_chevrons)(void *stream, void *total, void *scratch, unsigned count);
    /* This one is sennet's side. It is here because nvcc must build it. */
    sn_status (*launch_linked)(sn_device device, sn_stream stream, sn_buffer total, sn_buffer scratch, unsigned count);
    /* Launches `count` kernels for one frame, as graphs.c describes. */
    void (*pipeline)(void *stream, void *in, void *scratch, void *out, unsigned count);
};
