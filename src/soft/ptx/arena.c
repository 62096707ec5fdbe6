/* A module's memory, which is all freed together. */
#include "soft/ptx/program.h"

enum { CHUNK_SIZE = 32 << 10 };

struct chunk {
    struct chunk *next;
    size_t used, size;
    _Alignas(16) char bytes[];
};

void *ptx_allocate(struct ptx_module *module, size_t size) {
    size = round_up(size, 16);
    struct chunk *chunk = module->chunks;
    if (!chunk || !fits(chunk->used, size, chunk->size)) {
        bool is_large = size > CHUNK_SIZE / 4;
        if (!(chunk = calloc(1, sizeof *chunk + (is_large ? size : CHUNK_SIZE))))
            return NULL;
        chunk->size = is_large ? size : CHUNK_SIZE;
        /* A large piece fills its chunk, so the chunk that has room stays first. */
        struct chunk **place = is_large && module->chunks ? &module->chunks->next : &module->chunks;
        chunk->next = *place;
        *place = chunk;
    }
    chunk->used += size;
    return chunk->bytes + chunk->used - size;
}

void ptx_unload(struct ptx_module *module) {
    for (struct chunk *chunk = module->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(module->kernels);
    free(module->variables);
    free(module->functions);
    free(module->shared);
    free(module->files);
    free(module);
}
