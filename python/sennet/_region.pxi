# Memory that sleeps. _region.py has PyTorch allocate from it.

cdef extern from "allocator.h" nogil:
    void sennet_torch_route(int, sn_memory_region)

cdef bint any_region_has_slept = False


cdef int attempt_region_sleep(object region, void *options, int timeout_ms) except -1:
    with nogil:
        return sn_memory_region_sleep(sn_memory_region((<Handle>region).id), <sn_sleep_options *>options, timeout_ms)


cdef int attempt_region_wake(object region, void *_, int timeout_ms) except -1:
    with nogil:
        return sn_memory_region_wake(sn_memory_region((<Handle>region).id), timeout_ms)


def route_allocations(int ordinal, RegionCore region) -> None:
    """Picks the region that the functions of allocator.c use for a device, on this thread."""
    sennet_torch_route(ordinal, sn_memory_region(0 if region is None else region.id))


cdef class RegionCore(Handle):
    def __init__(self, device: Device | int | None = None) -> None:
        cdef sn_device on = as_device(device).handle
        check_new(self.id != 0)
        with nogil:
            status = sn_memory_region_create(on, <sn_memory_region *>&self.id)
        check(status)

    cdef sn_memory_region_info describe(self) except *:
        cdef sn_memory_region_info info
        init_struct(&info)
        check(sn_memory_region_describe(sn_memory_region(self.id), &info))
        return info

    @property
    def is_asleep(self) -> bool:
        return self.describe().is_asleep != 0

    @property
    def size(self) -> int:
        return self.describe().size

    @property
    def host_size(self) -> int:
        return self.describe().host_size

    def sleep(self, *, bint discard=False) -> None:
        global any_region_has_slept
        any_region_has_slept = True
        cdef sn_sleep_options options
        init_struct(&options)
        options.discard = discard
        wait_for(attempt_region_sleep, self, &options, NO_DEADLINE, None, 1.0)

    def wake(self) -> None:
        wait_for(attempt_region_wake, self, NULL, NO_DEADLINE, None, 1.0)

    def trim(self) -> None:
        with nogil:
            status = sn_memory_region_trim(sn_memory_region(self.id))
        check(status)
