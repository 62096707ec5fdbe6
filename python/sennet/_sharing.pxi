# Parcels and names, call for call. _parcel.py builds on them.

cdef extern from "<semaphore.h>" nogil:
    ctypedef struct sem_t:
        pass
    int sem_init(sem_t *, int, unsigned)
    int sem_wait(sem_t *)
    int sem_post(sem_t *)

cdef struct Kept:
    PyObject *keeper
    Kept *next

cdef Kept *finished = NULL
cdef PyThread_type_lock finished_lock = PyThread_allocate_lock()
cdef sem_t finished_count
sem_init(&finished_count, 0, 0)


cdef void finish_with(void *kept) noexcept nogil:
    global finished
    PyThread_acquire_lock(finished_lock, WAIT_LOCK)
    (<Kept *>kept).next, finished = finished, <Kept *>kept
    PyThread_release_lock(finished_lock)
    sem_post(&finished_count)


def _next_finished() -> object:
    """Waits until the library is done with some wrapped memory, and gives what has kept that alive."""
    global finished
    with nogil:
        while sem_wait(&finished_count) != 0:
            pass
        PyThread_acquire_lock(finished_lock, WAIT_LOCK)
        kept, finished = finished, finished.next
        PyThread_release_lock(finished_lock)
    keeper = <object>kept.keeper
    Py_DECREF(keeper)
    free(kept)
    return keeper


def allocation_at(uintptr_t address) -> tuple[Device, int] | None:
    """Gives the device and the base of the allocation that an address is in, or None for host memory."""
    cdef sn_pointer_info info
    info.struct_size = sizeof(info)
    with nogil:
        status = sn_pointer_describe(<void *>address, &info)
    if status == SN_NOT_FOUND:
        return None
    check(status)
    return None if info.kind == SN_MEMORY_PINNED else (device_with(info.device), <uintptr_t>info.base)


def wrap(Device device not None, uintptr_t address, size_t size, keeper: object, streams: object) -> Buffer:
    """Makes a buffer of a framework's memory, which those streams have used, and holds `keeper` as long as needed."""
    cdef Memory memory = Memory.__new__(Memory)
    cdef sn_wrap_options options
    memset(&options, 0, sizeof(options))
    _keepers.start(_next_finished)
    cdef Kept *kept = <Kept *>malloc(sizeof(Kept))
    if not kept:
        raise MemoryError
    Py_INCREF(keeper)
    kept.keeper = <PyObject *>keeper
    options.struct_size, options.done, options.argument = sizeof(options), finish_with, kept
    status = sn_buffer_wrap(device.handle, <void *>address, size, &options, &memory.buffer)
    if status != SN_OK:
        finish_with(kept)
    check(status)
    memory.describe()
    for number in streams:
        memory.address_on(own_stream(device) if number is None else stream_with(device, number), False)
    return view_of(memory, Part("", 0, "uint8", (size,), (1,)))


def synchronize_all(buffers: object) -> None:
    cdef Memory memory
    for memory in {(<Buffer?>buffer).live() for buffer in buffers}:
        memory.synchronize(None)


@cython.final
cdef class RawParcel:
    cdef sn_parcel parcel

    @staticmethod
    def create() -> RawParcel:
        cdef RawParcel made = RawParcel()
        check(sn_parcel_create(&made.parcel))
        return made

    @staticmethod
    def receive(int socket, int timeout_ms) -> RawParcel:
        cdef RawParcel made = RawParcel()
        with nogil:
            status = sn_parcel_receive(socket, timeout_ms, &made.parcel)
        check(status)
        return made

    def send(self, int socket, int timeout_ms) -> None:
        with nogil:
            status = sn_parcel_send(self.parcel, socket, timeout_ms)
        check(status)

    def put_buffer(self, name: str, Buffer buffer not None, bint read_only) -> Part:
        """Adds the bytes that the array spans, without waiting for its work, and tells where it lies in them."""
        cdef sn_export_options options = sn_export_options(sizeof(sn_export_options), read_only, True)
        part = buffer.array()
        low, high = _layout.bounds(part)
        cdef Memory spanned = buffer.live().slice(low, high - low)
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        with nogil:
            status = sn_parcel_put_buffer(self.parcel, c_name, spanned.buffer, &options)
        check(status)
        return part._replace(offset=part.offset - low)

    def put_event(self, name: str, Event event not None) -> None:
        cdef bytes text = c_string(name)
        check(sn_parcel_put_event(self.parcel, text, event.event))

    def put_bytes(self, name: str, bytes data not None) -> None:
        cdef bytes text = c_string(name)
        check(sn_parcel_put_bytes(self.parcel, text, <char *>data, len(data)))

    def names(self) -> list[str]:
        cdef size_t count
        check(sn_parcel_count(self.parcel, &count))
        return [os.fsdecode(<bytes>self.item(i).name) for i in range(count)]

    cdef sn_item_info item(self, size_t index) except *:
        cdef sn_item_info info
        info.struct_size = sizeof(info)
        check(sn_parcel_item(self.parcel, index, &info))
        return info

    def get(self, size_t index, bint read_only=False) -> Buffer | Event | bytes:
        cdef sn_item_info info = self.item(index)
        cdef bytes text = info.name
        cdef const char *name = text
        cdef const void *data
        cdef size_t size
        cdef sn_device device
        cdef Event event
        if info.kind == SN_ITEM_BYTES:
            check(sn_parcel_get_bytes(self.parcel, name, &data, &size))
            return PyBytes_FromStringAndSize(<const char *>data, size)
        if info.kind == SN_ITEM_EVENT:
            event = Event.__new__(Event)
            with nogil:
                status = sn_parcel_get_event(self.parcel, name, NULL, &event.event)
            check(status)
            check(sn_device_find(info.device, &device))
            event.device = device_with(device)
            return event
        cdef Memory memory = Memory.__new__(Memory)
        with nogil:
            status = sn_parcel_get_buffer(self.parcel, name, NULL, &memory.buffer)
        check(status)
        memory.describe()
        memory.read_only |= read_only
        return view_of(memory, Part("", 0, "uint8", (memory.size,), (1,)))

    def __dealloc__(self) -> None:
        sn_release_if_live(&self.parcel)


cdef class Listener(Closing):
    """Takes a name, as a channel would, for processes that have no socket of their own to send parcels over."""

    cdef sn_listener listener

    def __init__(self, name: object, *, group: int | None = None) -> None:
        cdef sn_listener_options options = sn_listener_options(
            sizeof(sn_listener_options), group is not None, group or 0
        )
        cdef bytes path = c_string(name)
        check_new(self.listener.id)
        check(sn_listener_create(path, &options, &self.listener))

    def accept(self, timeout: float | None = None) -> socket.socket:
        cdef Wait wait = begin_wait(timeout)
        cdef int fd
        while True:
            with nogil:
                status = sn_listener_accept(self.listener, wait.slice_ms, &fd)
            if not goes_on(&wait, status):
                return socket.socket(fileno=fd)

    def close(self) -> None:
        sn_release_if_live(&self.listener)

    def __dealloc__(self) -> None:
        sn_release_if_live(&self.listener)


def connect(name: object, timeout: float | None = None) -> socket.socket:
    """Waits for a Listener to take the name."""
    cdef bytes path = c_string(name)
    cdef const char *c_path = path
    cdef Wait wait = begin_wait(timeout)
    cdef int fd
    while True:
        with nogil:
            status = sn_listener_connect(c_path, wait.slice_ms, &fd)
        if not goes_on(&wait, status):
            return socket.socket(fileno=fd)
