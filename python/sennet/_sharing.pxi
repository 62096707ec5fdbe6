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


def create_packed(list byte_counts not None, device: Device | int | None) -> list[Buffer]:
    """Makes a buffer of each size. They lie in order, in a few shareable allocations."""
    cdef sn_device on = as_device(device).handle
    cdef size_t i, count = len(byte_counts)
    cdef list memories = [Memory.__new__(Memory) for _ in byte_counts]
    cdef bytearray size_array = bytearray(count * sizeof(uint64_t)), buffer_array = bytearray(count * sizeof(sn_buffer))
    cdef uint64_t *sizes = <uint64_t *><char *>size_array
    cdef sn_buffer *buffers = <sn_buffer *><char *>buffer_array
    for i in range(count):
        sizes[i] = min(byte_counts[i], 1 << 62)
    with nogil:
        status = sn_buffer_create_packed(on, count, sizes, buffers)
    check(status)
    for i in range(count):
        (<Memory>memories[i]).buffer = buffers[i]
    for i in range(count):
        (<Memory>memories[i]).describe()
    return [bytes_view_of(memories[i], sizes[i]) for i in range(count)]


cdef tuple ELEMENT_NAMES = _elements.NAMES


cdef Buffer tensor_in(Memory memory, const sn_tensor_info *info):
    """Makes a Buffer of what the C library has given."""
    memory.describe()
    shape = tuple([info.shape[i] for i in range(info.rank)])
    strides = tuple([info.strides[i] for i in range(info.rank)])
    return view_of(memory, tuple.__new__(Part, ("", info.offset, ELEMENT_NAMES[<int>info.element], shape, strides)))


def synchronize_all(buffers: object) -> None:
    cdef Memory memory
    for memory in {(<Buffer?>buffer).live() for buffer in buffers}:
        memory.synchronize(None)


@cython.final
@cython.no_gc_clear
cdef class RawParcel(Handle):
    """An sn_parcel."""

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

    def put_tensor(self, name: str, Buffer buffer not None, bint map_read_only, bint is_read_only) -> None:
        """Adds the bytes that the array spans, without waiting for its work."""
        cdef sn_export_options options
        init_struct(&options)
        options.read_only, options.no_wait = map_read_only, True
        part = buffer.array()
        low, high = _layout.bounds(part)
        cdef sn_tensor_info info
        init_struct(&info)
        info.element, info.rank, info.offset = _elements.NUMBERS[part.dtype], len(part.shape), part.offset - low
        info.read_only, info.strided = is_read_only, True
        for i in range(info.rank):
            info.shape[i], info.strides[i] = part.shape[i], part.strides[i]
        cdef Memory memory = buffer.live(), spanned = slice_of(memory.buffer, low, high - low)
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        with nogil:
            status = sn_parcel_put_tensor(sn_parcel(self.id), c_name, spanned.buffer, &info, &options)
        check(status)

    def put_event(self, name: str, Event event not None) -> None:
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        with nogil:
            status = sn_parcel_put_event(sn_parcel(self.id), c_name, sn_event(event.id))
        check(status)

    def put_bytes(self, name: str, bytes data not None) -> None:
        cdef bytes text = c_string(name)
        check(sn_parcel_put_bytes(sn_parcel(self.id), text, <char *>data, len(data)))

    def put_metadata(self, key: str, value: str) -> None:
        cdef bytes c_key = utf8(key, "metadata key"), c_value = utf8(value, "metadata value")
        check(sn_parcel_put_metadata(sn_parcel(self.id), c_key, c_value))

    def metadata(self) -> dict[str, str]:
        cdef const char *key
        cdef const char *value
        cdef dict pairs = {}
        while (status := sn_parcel_metadata(sn_parcel(self.id), len(pairs), &key, &value)) != SN_OUT_OF_RANGE:
            check(status)
            pairs[key.decode()] = value.decode()
        return pairs

    def indices(self) -> dict[str, int]:
        """Gives each item's index by its name, leaving out the item that describes the tensors."""
        cdef size_t i, count
        cdef const char *name
        cdef dict found = {}
        check(sn_parcel_count(sn_parcel(self.id), &count))
        for i in range(count):
            name = self.item(i).name
            if strcmp(name, SN_PARCEL_ARRAYS) != 0:
                found[PyUnicode_DecodeFSDefault(name)] = i
        return found

    def bytes_items(self) -> dict[str, bytes]:
        return {name: self.get(i) for name, i in self.indices().items() if self.item(i).kind == SN_ITEM_BYTES}

    cdef sn_item_info item(self, size_t index) except *:
        cdef sn_item_info info
        init_struct(&info)
        check(sn_parcel_item(sn_parcel(self.id), index, &info))
        return info

    def get(self, size_t index) -> Buffer | Event | bytes:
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
        cdef sn_tensor_info tensor
        init_struct(&tensor)
        with nogil:
            status = sn_parcel_get_tensor(sn_parcel(self.id), name, NULL, &memory.buffer, &tensor)
        check(status)
        return tensor_in(memory, &tensor)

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
