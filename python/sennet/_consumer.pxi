# The reading side of a channel.

cdef struct Joining:
    const char *path
    sn_consumer_options options


cdef int attempt_open(object consumer, void *argument, int timeout_ms) except -1:
    cdef Joining *joining = <Joining *>argument
    with nogil:
        return sn_consumer_open(joining.path, &joining.options, timeout_ms, <sn_consumer *>&(<Consumer>consumer).id)


cdef int attempt_receive(object subject, void *taken, int timeout_ms) except -1:
    """Appends a frame to the list `taken`."""
    cdef Consumer consumer = <Consumer>subject
    cdef sn_status status = consumer.take_frame(<list>taken, timeout_ms)
    if status == SN_LIMIT and consumer.held.count:
        gc.collect()  # Some of its max_held frames may be garbage.
    elif status == SN_TIMEOUT and consumer.collect_held_frames():
        consumer.warn_if_full()
    else:
        return status
    return consumer.take_frame(<list>taken, 0)


@cython.no_gc_clear
cdef class Consumer(Handle):
    """Receives a channel's frames. It waits up to `timeout` for the producer. The other options are those of
    sn_consumer_options.

    `for` and `async for` give the frames until the producer ends in good order, and raise PeerGone if it does not.
    With `reconnect`, they go on to the next producer in either case.

    A `worker` takes its share of a work queue. Asking its loop for the next frame finishes and closes the last one, and
    leaving the loop in any other way hands that frame back.
    """

    cdef PackedLayout last_layout
    cdef Counter held
    cdef long slots, max_held  # 0 where unknown or unlimited
    cdef bint reconnect, is_worker
    cdef Stall stall
    cdef long pollers  # how often fileno() has been called
    cdef list undelivered  # frames of calls that were interrupted after the C library had handed them over
    cdef long wake_ups_sent, wake_ups_seen  # see put_back
    cdef tuple merged_end  # None, or (error,) once a merge has met its end, which the library gives only to the first
    cdef dict __dict__

    def __cinit__(self) -> None:
        self.held, self.undelivered = Counter(), []

    def __init__(
        self,
        name: object,
        *,
        timeout: float | None = None,
        bint latest=False,
        max_held: int | None = None,
        bint writable=False,
        bint reconnect=False,
        bint worker=False,
        device: Device | int | None = None,
    ) -> None:
        cdef Deadline deadline = deadline_after(timeout)
        cdef bytes path = c_string(name)
        cdef sn_channel_stats stats
        cdef Joining joining
        check_new(self.id != 0)
        joining.path = path
        init_struct(&joining.options)
        joining.options.latest, joining.options.max_held = latest, max_held or 0
        joining.options.writable, joining.options.reconnect = writable, reconnect
        joining.options.worker = self.is_worker = worker
        if device is not None:
            joining.options.device = as_device(device).handle
        self.reconnect, self.max_held = reconnect, joining.options.max_held
        # A handshake that runs out of time starts again. So it begins once there is a producer, and gets a long step.
        if not reconnect:
            observe_into(&stats, name, deadline)
            self.slots = stats.slots
        wait_for(attempt_open, self, &joining, deadline, None, 1.0)

    @staticmethod
    def from_c_handle(uint64_t handle, *, bint worker=False, bint take=False) -> Consumer:
        """Wraps the sn_consumer with this `id`, which may be a `worker`. C code releases it, unless `take` is true."""
        cdef sn_device device
        with nogil:
            status = sn_consumer_device(sn_consumer(handle), &device)
        check(SN_OK if status == SN_NOT_FOUND else status)
        cdef Consumer consumer = Consumer.__new__(Consumer)
        consumer.id, consumer.is_borrowed, consumer.is_worker = handle, not take, worker
        return consumer

    @property
    def description(self) -> Description:
        """That of the producer that was joined last. It is NotFound while a reconnecting consumer has met none."""
        cdef DescriptionRoom room = DescriptionRoom()
        with nogil:
            status = sn_consumer_description(sn_consumer(self.id), &room.head, room.data, sizeof(room.data))
        check(status)
        return room.unpack()

    def receive(self, timeout: float | None = None) -> Frame:
        """Takes the next whole frame. After the last, it raises Closed, or PeerGone if the producer died or failed.

        If Ctrl-C interrupts it, no frame is lost.
        """
        cdef list taken = []
        wait_for(attempt_receive, self, <void *>taken, deadline_after(timeout))
        return self.deliver(taken[0])

    cdef Frame deliver(self, Frame frame):
        try:
            self.describe(frame)
            PyErr_CheckSignals()  # A signal that came during the wait would otherwise raise just after we return.
        except BaseException:
            self.put_back(frame)
            raise
        return frame

    cdef sn_status take_frame(self, list taken, int timeout_ms) except *:
        """Runs no Python code, so nothing can interrupt it."""
        cdef Frame frame
        cdef sn_status status
        cdef long sent, seen
        while True:
            with cython.critical_section(self):
                sent, seen = self.wake_ups_sent, self.wake_ups_seen
            if (frame := self.take_undelivered()) is not None:
                taken.append(frame)
                return SN_OK
            frame = empty_frame()
            with nogil:
                status = sn_consumer_receive(sn_consumer(self.id), timeout_ms, &frame.memory.buffer, &frame.info)
            self.wake_ups_seen = sent
            if status != SN_INTERRUPTED or self.wake_ups_sent == seen:
                break
        if status == SN_OK:
            self.count_frame(frame)
            taken.append(frame)
        return status

    cdef Frame take_undelivered(self):
        with cython.critical_section(self):
            frame = self.undelivered.pop(0) if self.undelivered else None
        return frame

    cdef int count_frame(self, Frame frame) except -1:
        frame.memory.count_in(self.held)
        frame.memory.verdict = UNDECIDED if self.is_worker else NOT_A_WORKERS
        self.stall.began, self.stall.has_warned = 0, False
        return 0

    cdef int describe(self, Frame frame) except -1:
        cdef PackedLayout layout
        with cython.critical_section(self):
            layout = self.last_layout
        if layout is None or not layout.matches(&frame.info):
            layout = unpack_layout(&frame.info)
            with cython.critical_section(self):
                self.last_layout = layout
        frame.memory.describe()
        frame.memory.is_constant = frame.memory.read_only
        frame.packed, frame.part, frame.time_ns = layout, layout.only_part, frame.info.time_ns
        frame.user_bytes = PyBytes_FromStringAndSize(<const char *>frame.info.user, frame.info.user_size)
        return 0

    cdef int put_back(self, Frame frame) except -1:
        """Keeps a frame for the next call.

        Interrupting the C consumer makes its descriptor readable and wakes the threads that wait in it. They tell that
        from a real interruption by the counts of wake-ups.
        """
        with cython.critical_section(self):
            self.undelivered.insert(0, frame)
            self.wake_ups_sent += 1
        with nogil:
            _ = sn_consumer_interrupt(sn_consumer(self.id))  # This fails only if the consumer is closed.
        return 0

    cdef bint collect_held_frames(self) except -1:
        """Another consumer's frames, even a closed one's, can hold up the producer too."""
        cdef long held = self.held.count
        cdef bint is_full = 0 < self.slots <= held or 0 < self.max_held <= held
        return frames_in_process > 0 and collect_if_due(&self.stall, is_full)

    cdef int warn_if_full(self) except -1:
        if 0 < self.slots <= self.held.count and seconds() > self.stall.began + 0.5 and not self.stall.has_warned:
            self.stall.has_warned = True
            warnings.warn(
                f"this consumer holds all {self.slots} slots, so no frame can come until it drops one; "
                "copy the arrays that you keep, and `del` a frame that went to cupy.asarray",
                RuntimeWarning,
            )
        return 0

    async def receive_async(self, timeout: float | None = None) -> Frame:
        """As receive, but the event loop runs meanwhile. Cancelling it loses no frame."""
        return await _retry_in_loop(functools.partial(self.receive, 0), self._descriptor, timeout)

    def __iter__(self) -> object:
        return FrameIterator(self.receive, self.receive_async, (Closed, PeerGone) if self.reconnect else ())

    def __aiter__(self) -> object:
        return self.__iter__()

    def _descriptor(self) -> int:
        cdef int fd
        with nogil:
            status = sn_consumer_descriptor(sn_consumer(self.id), &fd)
        check(status)
        return fd

    def fileno(self) -> int:
        """Gives a descriptor for select or poll. It is readable while receive would not wait, and sometimes earlier."""
        fd = self._descriptor()
        if atomic_add(&self.pollers, 1) == 1:
            try:
                start_daemon(_collect_for_poller, weakref.ref(self))
            except Limit:
                self.pollers = 0
                raise
        return fd

    def close(self) -> None:
        """Leaves the channel, and ends any loop over it. Frames and arrays that you hold stay valid."""
        Handle.close(self)
        with cython.critical_section(self):
            self.undelivered = []
