# What frameworks' arrays hold of our memory, and what PyTorch needs besides.

cdef dict exported = {}  # the Memory of each live Export, by the Export's address
cdef set sleeping_attachments = set()  # by handle. One that is closed asleep stays, since its arrays never wake.
cdef bint has_met_torch = False


@cython.no_gc
@cython.final
@cython.internal
cdef class Export:
    """What a framework's array holds: the memory, and the streams that the array was made on."""

    cdef Memory memory
    cdef Stream first_stream
    cdef set other_streams  # or None, as is usual

    cdef uintptr_t address_on(self, Stream stream, bint in_order) except? 0:
        cdef uintptr_t address = self.memory.address_on(stream, in_order)
        with cython.critical_section(self):
            if self.first_stream is None:
                self.first_stream = stream
            elif stream is not self.first_stream:
                self.other_streams = {stream, *(self.other_streams or ())}
        return address

    def __dealloc__(self) -> None:
        exported.pop(<uintptr_t><void *>self, None)
        atomic_add(&self.memory.exports, -1)
        self.memory = None  # before the streams, since releasing it queues work on them


cdef int meet_torch() except -1:
    global has_met_torch
    if not has_met_torch and hasattr(sys.modules.get("torch"), "UntypedStorage"):
        import sennet._torch_pickling  # no-cython-lint
        has_met_torch = True
    return 0


cdef Export export_of(Memory memory):
    meet_torch()
    cdef Export export = Export.__new__(Export)
    export.memory = memory
    atomic_add(&memory.exports, 1)
    exported[<uintptr_t><void *>export] = memory
    return export


def exported_at(uintptr_t address, size_t size) -> Buffer | None:
    """Gives these bytes, if a framework's array has them from us. They are read-only if any such array is."""
    cdef Memory memory, found = None
    for memory in list(exported.values()):
        if memory.address <= address and address + size <= memory.address + memory.size:
            found = memory if found is None or memory.read_only else found
    return None if found is None else view_of(found, Part("", address - found.address, "uint8", (size,), (1,)))


cdef bint is_called_by_torch() except -1:
    """DLPack does not tell who is asking, but PyTorch asks from its own Python code."""
    cdef PyObject *names = PyEval_GetGlobals()
    return names != NULL and str((<object>names).get("__name__")).partition(".")[0] == "torch"


cdef str unfit_for_torch(tuple part, bint on_host):
    """Gives the reason if PyTorch would abort the process over this array, or its kernels fault the device."""
    cdef int64_t stride
    _, offset, dtype, _, strides = part
    for stride in <tuple>strides:
        if stride < 0:
            return "PyTorch has no negative strides"
    if not on_host and offset and offset % (size := _elements.ITEM_SIZES[dtype]):
        return f"PyTorch's kernels need each {dtype} at a multiple of {size} bytes"
    return None


cdef object torch_refusal(str reason):
    return BufferError(f"{reason}; take a dense copy with torch.from_dlpack(buffer.__dlpack__(copy=True))")
