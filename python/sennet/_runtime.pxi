# Devices, streams and events.

cdef dict devices = {}
cdef object chosen_devices = contextvars.ContextVar("sennet_devices", default=())
cdef object this_thread = threading.local()

# The streams that have a number, by (ordinal, number). Asking again for one gives the same object while it lives.
cdef object known_streams = weakref.WeakValueDictionary()
cdef dict lasting_streams = {}


def driver() -> str:
    """Gives "cuda" or "soft", as the environment variable SENNET_DRIVER has picked."""
    cdef const char *name
    with nogil:
        status = sn_driver_name(&name)
    check(status)
    return name.decode()


def device_count() -> int:
    cdef int count
    with nogil:
        status = sn_device_count(&count)
    check(status)
    return count


cdef class Device:
    """A GPU. Inside `with device:`, it is the one that new objects are made on, in place of device 0."""

    cdef sn_device handle
    cdef sn_kernel gather
    cdef bint is_soft
    cdef readonly int ordinal
    cdef readonly str name, uuid
    cdef readonly tuple compute_capability

    def __init__(self, int ordinal=0) -> None:
        cdef sn_device_info info
        info.struct_size = sizeof(info)
        check_new(self.handle.id)
        self.is_soft = driver() == "soft"
        check(sn_device_get(ordinal, &self.handle))
        check(sn_device_describe(self.handle, &info))
        self.ordinal = ordinal
        self.name = info.name.decode(errors="replace")
        self.uuid = f"GPU-{uuid.UUID(bytes=info.uuid.bytes[:16])}"
        self.compute_capability = (info.compute_major, info.compute_minor)

    def memory(self) -> tuple[int, int]:
        """Gives the free and the total bytes."""
        cdef size_t unused, total
        with nogil:
            status = sn_device_memory(self.handle, &unused, &total)
        check(status)
        return unused, total

    def __enter__(self) -> Device:
        chosen_devices.set((*chosen_devices.get(), self.ordinal))
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        chosen_devices.set(chosen_devices.get()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.ordinal == self.ordinal

    def __hash__(self) -> int:
        return self.ordinal

    def __repr__(self) -> str:
        return f"<sennet.Device {self.ordinal}: {self.name}>"


cdef Device as_device(object choice):
    if choice is None:
        choice = (0, *chosen_devices.get())[-1]
    cdef int ordinal = choice.ordinal if isinstance(choice, Device) else choice
    return devices.get(ordinal) or devices.setdefault(ordinal, Device(ordinal))


cdef Device device_with(sn_device handle):
    cdef Device device
    for device in devices.values():
        if device.handle.id == handle.id:
            return device
    cdef sn_device_info info
    info.struct_size = sizeof(info)
    check(sn_device_describe(handle, &info))
    return as_device(info.ordinal)


@cython.no_gc_clear  # A borrowed stream's owner must outlive the handle.
cdef class Stream(Closing):
    """A queue of work. Frameworks take it by __cuda_stream__, or by its `handle`."""

    cdef sn_stream stream
    cdef object owner, key
    cdef readonly Device device

    def __init__(self, device: Device | int | None = None, *, int priority=0) -> None:
        cdef sn_stream_options options
        memset(&options, 0, sizeof(options))
        options.struct_size, options.priority = sizeof(options), priority
        check_new(self.stream.id)
        self.device = as_device(device)
        with nogil:
            status = sn_stream_create(self.device.handle, &options, &self.stream)
        check(status)

    @staticmethod
    def borrow(stream: object, device: Device | int | None = None) -> Stream:
        """Takes a stream of any framework, which is kept alive, or a cudaStream_t as an integer."""
        return borrow(as_device(device), _frameworks.stream_number(stream), stream)

    @property
    def handle(self) -> int:
        """The cudaStream_t."""
        cdef void *native
        check(sn_stream_native(self.stream, &native))
        if self.key is None and self.owner is None:
            self.key = (self.device.ordinal, <uintptr_t>native)
            known_streams[self.key] = self
        return <uintptr_t>native

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def wait(self, Event event not None) -> None:
        """Makes later work wait for the event's latest record. The host does not wait."""
        check(sn_stream_wait_event(self.stream, event.event))

    def synchronize(self, timeout: float | None = None) -> None:
        cdef Wait wait = begin_wait(timeout)
        while True:
            with nogil:
                status = sn_stream_synchronize(self.stream, wait.slice_ms)
            if not goes_on(&wait, status):
                return

    def close(self) -> None:
        """Queued work still runs."""
        if self.key is not None and known_streams.get(self.key) is self:
            del known_streams[self.key]
        sn_release_if_live(&self.stream)

    def __dealloc__(self) -> None:
        sn_release_if_live(&self.stream)


cdef Stream borrow(Device device, uintptr_t number, object owner):
    cdef Stream stream = Stream.__new__(Stream)
    stream.device = device
    stream.owner = (owner,)
    with nogil:
        status = sn_stream_borrow(device.handle, <void *>number, &stream.stream)
    check(status)
    return stream


cdef Stream stream_with(Device device, object number, object owner=None):
    """A number says nothing of how long its stream lives, so only those that are known to last are remembered."""
    key = (device.ordinal, number)
    cdef Stream stream = lasting_streams.get(key) or known_streams.get(key)
    if stream is None:
        owner, lasts = _frameworks.current_streams(device.ordinal).get(number, (owner, False))
        stream = (lasting_streams if lasts else known_streams).setdefault(key, borrow(device, number, owner))
    return stream


cdef Stream as_stream(Device device, object stream):
    return stream if isinstance(stream, Stream) else stream_with(device, _frameworks.stream_number(stream), stream)


cdef Stream own_stream(Device device):
    """For the calls that are given no stream. Each thread has its own, so that none waits for another's copies."""
    cdef dict streams = this_thread.__dict__
    return streams.get(device.uuid) or streams.setdefault(device.uuid, Stream(device))


cdef class Event(Closing):
    """A point in a stream's work. An interprocess one can go in a parcel, or through multiprocessing."""

    cdef sn_event event
    cdef readonly Device device

    def __init__(self, device: Device | int | None = None, *, bint timing=True, bint interprocess=False) -> None:
        cdef sn_event_options options = sn_event_options(sizeof(sn_event_options), 0)
        options.flags = (0 if timing else SN_EVENT_NO_TIMING) | (SN_EVENT_INTERPROCESS if interprocess else 0)
        check_new(self.event.id)
        self.device = as_device(device)
        with nogil:
            status = sn_event_create(self.device.handle, &options, &self.event)
        check(status)

    def record(self, stream: object) -> None:
        """Makes the event stand for the work now queued on a stream of any framework."""
        cdef Stream on = as_stream(self.device, stream)
        check(sn_event_record(self.event, on.stream))

    def synchronize(self, timeout: float | None = None) -> None:
        cdef Wait wait = begin_wait(timeout)
        while True:
            with nogil:
                status = sn_event_synchronize(self.event, wait.slice_ms)
            if not goes_on(&wait, status):
                return

    def seconds_until(self, Event end not None) -> float:
        """The time between two events that have finished."""
        cdef float milliseconds
        check(sn_event_elapsed_ms(self.event, end.event, &milliseconds))
        return milliseconds / 1000

    def close(self) -> None:
        sn_release_if_live(&self.event)

    def __dealloc__(self) -> None:
        sn_release_if_live(&self.event)
