# Parcels, call for call, and sharing memory that a framework owns. _parcel.py builds on these.

def allocation_at(uintptr_t address) -> tuple[Device, int] | None:
    """Gives the device and the base of the allocation that an address is in, or None for host memory."""
    cdef sn_pointer_info info
    init_struct(&info)
    with nogil:
        status = sn_pointer_describe(<void *>address, &info)
    if status == SN_NOT_FOUND:
        return None
    check(status)
    return None if info.kind == SN_MEMORY_PINNED else (device_with(info.device), <uintptr_t>info.base)


def wrap(Device device not None, uintptr_t address, size_t size, owner: object, streams: object) -> Buffer:
    """Makes a buffer of a framework's memory, which `streams` have used. `owner` is held while sennet needs it."""
    cdef Memory memory = Memory.__new__(Memory)
    cdef sn_wrap_options options
    init_struct(&options)
    options.done, options.argument = drop_owner_later, hold_owner(owner)
    with nogil:
        status = sn_buffer_wrap(device.handle, <void *>address, size, &options, &memory.buffer)
    if status != SN_OK:
        drop_owner_later(options.argument)
    check(status)
    memory.describe()
    for number in streams:
        memory.address_on(thread_stream(device) if number is None else stream_with(device, number), False)
    return bytes_view_of(memory, size)


def synchronize_all(buffers: object) -> None:
    cdef Memory memory
    for memory in {(<Buffer?>buffer).live() for buffer in buffers}:
        memory.synchronize(None)


@cython.final
@cython.no_gc_clear
cdef class RawParcel(Handle):
    """An sn_parcel, whose buffers are plain bytes."""

    @staticmethod
    def create() -> RawParcel:
        cdef RawParcel made = RawParcel()
        check(sn_parcel_create(<sn_parcel *>&made.id))
        return made

    @staticmethod
    def from_c_handle(uint64_t handle) -> RawParcel:
        """The result only borrows the handle, until take() is called."""
        cdef RawParcel made = RawParcel()
        made.id, made.is_borrowed = handle, True
        return made

    def take(self) -> None:
        self.is_borrowed = False

    def send(self, int socket, int timeout_ms) -> None:
        """Ctrl-C does not end this call, so it is for background threads."""
        with nogil:
            status = sn_parcel_send(sn_parcel(self.id), socket, timeout_ms)
        check(status)

    def put_buffer(self, name: str, Buffer buffer not None, bint read_only) -> Part:
        """Adds the bytes that the array spans, without waiting for its work, and tells where it lies in them."""
        cdef sn_export_options options
        init_struct(&options)
        options.read_only, options.no_wait = read_only, True
        part = buffer.array()
        low, high = _layout.bounds(part)
        cdef Memory memory = buffer.live(), spanned = slice_of(memory.buffer, low, high - low)
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        with nogil:
            status = sn_parcel_put_buffer(sn_parcel(self.id), c_name, spanned.buffer, &options)
        check(status)
        return part._replace(offset=part.offset - low)

    def put_event(self, name: str, Event event not None) -> None:
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        with nogil:
            status = sn_parcel_put_event(sn_parcel(self.id), c_name, sn_event(event.id))
        check(status)

    def put_bytes(self, name: str, bytes data not None) -> None:
        cdef bytes text = c_string(name)
        check(sn_parcel_put_bytes(sn_parcel(self.id), text, <char *>data, len(data)))

    def names(self) -> list[str]:
        cdef size_t count
        check(sn_parcel_count(sn_parcel(self.id), &count))
        return [os.fsdecode(<bytes>self.item(i).name) for i in range(count)]

    cdef sn_item_info item(self, size_t index) except *:
        cdef sn_item_info info
        init_struct(&info)
        check(sn_parcel_item(sn_parcel(self.id), index, &info))
        return info

    def get(self, size_t index, bint read_only=False) -> Buffer | Event | bytes:
        cdef sn_item_info info = self.item(index)
        cdef bytes text = info.name
        cdef const char *name = text
        cdef const void *data
        cdef size_t size
        if info.kind == SN_ITEM_BYTES:
            check(sn_parcel_get_bytes(sn_parcel(self.id), name, &data, &size))
            return PyBytes_FromStringAndSize(<const char *>data, size)
        if info.kind == SN_ITEM_EVENT:
            return self.get_event(index)
        cdef Memory memory = Memory.__new__(Memory)
        with nogil:
            status = sn_parcel_get_buffer(sn_parcel(self.id), name, NULL, &memory.buffer)
        check(status)
        memory.describe()
        memory.read_only |= read_only
        return bytes_view_of(memory, memory.size)

    def get_event(self, size_t index, bint allow_record=False, bint allow_stream_wait=False) -> Event:
        cdef sn_item_info info = self.item(index)
        cdef bytes text = info.name
        cdef const char *name = text
        cdef sn_import_options options
        init_struct(&options)
        options.allow_record, options.allow_stream_wait = allow_record, allow_stream_wait
        cdef Event event = Event.__new__(Event)
        cdef sn_device device
        with nogil:
            status = sn_parcel_get_event(sn_parcel(self.id), name, &options, <sn_event *>&event.id)
        check(status)
        check(sn_device_find(info.device, &device))
        event.device = device_with(device)
        return event
