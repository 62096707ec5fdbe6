# Devices, streams and events.

cdef dict devices = {}
cdef object chosen_devices = contextvars.ContextVar("sennet_devices", default=())
cdef object this_thread = threading.local()

# Streams by device ordinal and cudaStream_t, so that the same number gives the same object.
cdef dict known_streams = {}  # weak references
cdef dict permanent_streams = {}  # those that their framework never destroys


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


cdef str uuid_text(sn_uuid id):
    digits = id.bytes[:16].hex()
    return f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


cdef class Device:
    """A GPU. Inside `with device:`, it is the one that new objects are made on, in place of device 0."""

    cdef sn_device handle
    cdef sn_kernel gather
    cdef bint is_soft
    cdef tuple in_dlpack
    cdef readonly int ordinal
    cdef readonly str name, uuid
    cdef readonly tuple compute_capability

    def __init__(self, int ordinal=0) -> None:
        cdef sn_device_info info
        init_struct(&info)
        check_new(self.handle.id != 0)
        self.is_soft = driver() == "soft"
        with nogil:
            status = sn_device_get(ordinal, &self.handle)
        check(status)
        check(sn_device_describe(self.handle, &info))
        self.ordinal, self.in_dlpack = ordinal, (_dlpack.CUDA, ordinal)
        self.name = info.name.decode(errors="replace")
        self.uuid = uuid_text(info.uuid)
        self.compute_capability = (info.compute_major, info.compute_minor)

    @property
    def c_handle(self) -> int:
        """The `id` of the sn_device."""
        return self.handle.id

    @staticmethod
    def from_c_handle(uint64_t handle) -> Device:
        """Gives the device whose sn_device has this `id`."""
        return device_with(sn_device(handle))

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
    if not isinstance(choice, Device) and not hasattr(choice, "__index__"):
        raise TypeError(f"the device {choice!r} is not a sennet.Device or a GPU's number, such as 0")
    cdef int ordinal = choice.ordinal if isinstance(choice, Device) else choice
    return devices.get(ordinal) or devices.setdefault(ordinal, Device(ordinal))


cdef Device device_with(sn_device handle):
    cdef Device device
    for device in list(devices.values()):
        if device.handle.id == handle.id:
            return device
    cdef sn_device_info info
    init_struct(&info)
    check(sn_device_describe(handle, &info))
    return as_device(info.ordinal)


cdef int attempt_stream_synchronize(object stream, void *_, int timeout_ms) except -1:
    with nogil:
        return sn_stream_synchronize(sn_stream((<Stream>stream).id), timeout_ms)


@cython.no_gc_clear
cdef class Stream(Handle):
    """A queue of work. Frameworks take it by __cuda_stream__, or by its `handle`."""

    cdef bint is_known  # It has been in known_streams, or must never be.
    cdef readonly Device device

    def __init__(self, device: Device | int | None = None, *, int priority=0) -> None:
        cdef sn_stream_options options
        init_struct(&options)
        options.priority = priority
        check_new(self.id != 0)
        self.device = as_device(device)
        with nogil:
            status = sn_stream_create(self.device.handle, &options, <sn_stream *>&self.id)
        check(status)

    @staticmethod
    def borrow(stream: object, device: Device | int | None = None) -> Stream:
        """Takes a stream of any framework, which is kept alive, or a cudaStream_t as an integer."""
        return borrow(as_device(device), _frameworks.stream_number(stream), stream)

    @staticmethod
    def from_c_handle(uint64_t handle, *, bint take=False) -> Stream:
        """Makes a new reference to the sn_stream with this `id`. With `take`, the given handle is then released."""
        cdef sn_device device
        check(sn_stream_device(sn_stream(handle), &device))
        cdef Stream stream = Stream.__new__(Stream)
        stream.device = device_with(device)
        check(sn_stream_retain(sn_stream(handle), <sn_stream *>&stream.id))
        release(handle if take else 0)
        return stream

    @property
    def handle(self) -> int:
        """The cudaStream_t."""
        cdef void *native
        check(sn_stream_native(sn_stream(self.id), &native))
        if not self.is_known:
            self.remember((self.device.ordinal, <uintptr_t>native))
        return <uintptr_t>native

    cdef int remember(self, tuple key) except -1:
        self.is_known = True
        known_streams[key] = forget_when_dropped(self, known_streams, key)
        return 0

    cdef bint is_open(self) noexcept:
        cdef void *native
        return sn_stream_native(sn_stream(self.id), &native) == SN_OK

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def wait(self, Event event not None) -> None:
        """Makes later work wait for the event's latest record. The host does not wait."""
        with nogil:
            status = sn_stream_wait_event(sn_stream(self.id), sn_event(event.id))
        check(status)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work that is queued now."""
        wait_for(attempt_stream_synchronize, self, NULL, deadline_after(timeout))

    cdef int finish_copy(self) except -1:
        """Waits for a copy or fill that was queued on an idle stream. That wait is short, and is not interrupted."""
        return check(<sn_status>attempt_stream_synchronize(self, NULL, SN_FOREVER))


cdef Stream borrow(Device device, uintptr_t number, object owner):
    cdef Stream stream = Stream.__new__(Stream)
    stream.device, stream.owner, stream.is_known = device, owner, True
    with nogil:
        status = sn_stream_borrow(device.handle, <void *>number, <sn_stream *>&stream.id)
    check(status)
    return stream


cdef Stream stream_with(Device device, object number, object owner=None):
    """Gives the stream for a cudaStream_t. Its owner may destroy it, so only permanent streams are kept for good."""
    key = (device.ordinal, number)
    cdef Stream stream = permanent_streams.get(key)
    if stream is None and (reference := known_streams.get(key)):
        stream = reference()
    if stream is not None and stream.is_open():
        return stream
    owner, is_permanent = _frameworks.current_streams(device.ordinal).get(number, (owner, False))
    stream = borrow(device, number, owner)
    if is_permanent:
        return permanent_streams.setdefault(key, stream)
    stream.remember(key)
    return stream


cdef Stream as_stream(Device device, object stream):
    return stream if isinstance(stream, Stream) else stream_with(device, _frameworks.stream_number(stream), stream)


cdef Stream thread_stream(Device device):
    """Gives the stream for calls that are given none. Each thread has its own, so none waits for another's copies."""
    cdef dict streams = this_thread.__dict__
    return streams.get(device.uuid) or streams.setdefault(device.uuid, Stream(device))


cdef int drop_thread_streams() except -1:
    """An interrupted call may leave this thread's stream waiting for other work, which must not hold up later calls."""
    this_thread.__dict__.clear()
    return 0


cdef int attempt_event_synchronize(object event, void *_, int timeout_ms) except -1:
    with nogil:
        return sn_event_synchronize(sn_event((<Event>event).id), timeout_ms)


@cython.no_gc_clear
cdef class Event(Handle):
    """A point in a stream's work. An interprocess event can go in a parcel, or through multiprocessing."""

    cdef readonly Device device

    def __init__(self, device: Device | int | None = None, *, bint timing=True, bint interprocess=False) -> None:
        cdef sn_event_options options
        init_struct(&options)
        options.flags = (0 if timing else SN_EVENT_NO_TIMING) | (SN_EVENT_INTERPROCESS if interprocess else 0)
        check_new(self.id != 0)
        self.device = as_device(device)
        with nogil:
            status = sn_event_create(self.device.handle, &options, <sn_event *>&self.id)
        check(status)

    @staticmethod
    def from_c_handle(uint64_t handle, *, device: Device | int | None = None, bint take=False) -> Event:
        """Makes a new reference to the sn_event with this `id`, on `device`. With `take`, the handle is released."""
        cdef Event event = Event.__new__(Event)
        event.device = as_device(device)
        check(sn_event_retain(sn_event(handle), <sn_event *>&event.id))
        release(handle if take else 0)
        return event

    def record(self, stream: object) -> None:
        """Makes the event stand for the work now queued on a stream of any framework."""
        cdef Stream on = as_stream(self.device, stream)
        with nogil:
            status = sn_event_record(sn_event(self.id), sn_stream(on.id))
        check(status)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the work that the event stands for."""
        wait_for(attempt_event_synchronize, self, NULL, deadline_after(timeout))

    def seconds_until(self, Event end not None) -> float:
        """Gives the time from this event to `end`. Both must have finished."""
        cdef float milliseconds
        with nogil:
            status = sn_event_elapsed_ms(sn_event(self.id), sn_event(end.id), &milliseconds)
        check(status)
        return milliseconds / 1000
