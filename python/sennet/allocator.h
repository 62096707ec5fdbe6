/* The functions of a torch.cuda.memory.CUDAPluggableAllocator that allocates from regions.
 *
 * PyTorch calls them with its allocator's lock held, which other threads wait for while they hold the GIL. So they are
 * plain C, and never touch Python. */
#pragma once

#include <sennet/sennet.h>

/* Picks the region that this thread's allocations on a device come from. The null handle picks none. */
void sennet_torch_route(int ordinal, sn_memory_region region);

/* Gives null on any failure, which PyTorch reports as out of memory. */
SN_EXPORT void *sennet_torch_allocate(size_t size, int ordinal, void *stream);
/* Any thread may call this, even after the region has been released. */
SN_EXPORT void sennet_torch_free(void *address, size_t size, int ordinal, void *stream);
