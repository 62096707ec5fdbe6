# The calls that a channel's ends make for each frame. _channel.py has the rest.

def observe(name: object, timeout: float | None) -> tuple:
    cdef bytes path = c_string(name)
    cdef const char *c_path = path
    cdef sn_channel_stats stats
    cdef sn_consumer_stats one
    cdef Wait wait = begin_wait(timeout)
    stats.struct_size = sizeof(stats)
    while True:
        with nogil:
            status = sn_channel_observe(c_path, wait.slice_ms, &stats)
        if not goes_on(&wait, status):
            break
    cdef list consumers = []
    for one in stats.consumers[: stats.consumer_count]:
        consumers.append((one.process, one.latest != 0, one.writable != 0, one.lag, one.held, one.missed))
    ring = stats.frame_size, stats.slots, stats.max_parts, stats.max_user_size
    return stats.process, *ring, stats.published, consumers


cdef class ProducerCore(Closing):
    cdef sn_producer producer
    cdef Plan usual, last
    cdef readonly Device device
    cdef readonly size_t frame_size

    def _create(
        self,
        name: object,
        layout: Layout,
        device: Device | int | None,
        uint32_t slots,
        uint32_t loans,
        uint32_t max_parts,
        uint32_t max_user_size,
        bint keep_last,
        group: int | None,
    ) -> None:
        cdef sn_producer_options options = sn_producer_options(
            sizeof(options), slots, loans, max_parts, max_user_size, keep_last, group is not None, group or 0
        )
        cdef bytes path = c_string(name)
        cdef const char *c_path = path
        check_new(self.producer.id)
        self.device = as_device(device)
        self.frame_size = _layout.capacity_for(layout)
        self.usual = self.last = plan_to_send(layout, self.frame_size)
        load_gather(self.device)
        with nogil:
            status = sn_producer_create(self.device.handle, c_path, self.frame_size, &options, &self.producer)
        check(status)

    def await_consumers(self, int count=1, timeout: float | None = None) -> None:
        """Waits until that many have joined. A frame published before a consumer joins is not for it."""
        cdef Wait wait = begin_wait(timeout)
        while True:
            with nogil:
                status = sn_producer_await_consumers(self.producer, count, wait.slice_ms)
            if not goes_on(&wait, status):
                return

    def loan(
        self, shape: object = None, dtype: object = None, *, like: object = None, timeout: float | None = None
    ) -> Loan:
        """Takes a free slot to write into, with the producer's layout or with any other that fits."""
        cdef Plan plan = self.usual
        if shape is not None or like is not None or dtype is not None:
            shape = plan.whole.shape if shape is None and like is None and plan.whole else shape
            layout = _arrays.layout_of(shape, dtype or (plan.whole.dtype if plan.whole else "uint8"), like)
            plan = self.last
            if layout != plan.layout:
                plan = self.last = plan_to_send(layout, self.frame_size)
        cdef Memory memory = Memory.__new__(Memory)
        cdef Wait wait = begin_wait(timeout)
        while True:
            with nogil:
                status = sn_producer_loan(self.producer, wait.slice_ms, &memory.buffer)
            if not goes_on(&wait, status):
                break
        memory.device, memory.size = self.device, plan.size
        cdef Loan loan = Loan.__new__(Loan)
        loan.memory, loan.plan, loan.part, loan.user, loan.producer = memory, plan, plan.whole, b"", self.producer
        return loan

    def fail(self, str reason not None) -> None:
        """Ends the channel as failed. After the published frames, consumers get PeerGone with the reason."""
        cdef bytes text = reason.encode(errors="replace")
        check(sn_producer_fail(self.producer, text))

    def fileno(self) -> int:
        """For select or poll: readable while a loan would not wait, and sometimes earlier."""
        cdef int fd
        check(sn_producer_descriptor(self.producer, &fd))
        return fd

    def close(self) -> None:
        """Ends the channel in good order, once the published frames have finished."""
        with nogil:
            sn_release_if_live(&self.producer)

    def __dealloc__(self) -> None:
        with nogil:
            sn_release_if_live(&self.producer)


cdef class ConsumerCore(Closing):
    cdef sn_consumer consumer
    cdef Plan last
    cdef Tally held
    cdef size_t slots

    def _open(
        self,
        name: object,
        size_t slots,
        device: Device | int | None,
        bint latest,
        uint32_t max_held,
        bint writable,
        bint reconnect,
        int timeout_ms,
    ) -> None:
        cdef sn_consumer_options options
        memset(&options, 0, sizeof(options))
        options.struct_size, options.max_held = sizeof(options), max_held
        options.latest, options.writable, options.reconnect = latest, writable, reconnect
        if device is not None:
            options.device = as_device(device).handle
        cdef bytes path = c_string(name)
        cdef const char *c_path = path
        check_new(self.consumer.id)
        self.held, self.slots = Tally(), slots
        with nogil:
            status = sn_consumer_open(c_path, &options, timeout_ms, &self.consumer)
        check(status)

    def receive(self, timeout: float | None = None) -> Frame:
        """Takes the next whole frame. After the last comes Closed, or PeerGone if the producer died or failed."""
        cdef Memory memory = Memory.__new__(Memory)
        cdef sn_frame_info info
        cdef Wait wait = begin_wait(timeout)
        cdef size_t slices = 0
        info.struct_size = sizeof(info)
        while True:
            with nogil:
                status = sn_consumer_receive(self.consumer, wait.slice_ms, &memory.buffer, &info)
            if not goes_on(&wait, status):
                break
            slices += 1
            if slices == 10:
                self.look_for_deadlock()
        memory.describe()
        memory.settled, memory.tally = memory.read_only, self.held
        self.held.count += 1
        cdef Frame frame = Frame.__new__(Frame)
        frame.plan = self.last = plan_received(&info, self.last)
        frame.memory, frame.part = memory, frame.plan.whole
        frame.user = PyBytes_FromStringAndSize(<const char *>info.user, info.user_size)
        frame.time_ns, frame.sequence, frame.missed = info.time_ns, info.sequence, info.missed
        return frame

    cdef int look_for_deadlock(self) except -1:
        """A waiting program allocates nothing, so frames in reference cycles would never be collected."""
        if 0 < self.slots <= self.held.count:
            gc.collect()
        if 0 < self.slots <= self.held.count:
            warnings.warn(
                f"this consumer holds all {self.slots} slots, so no frame can come until it drops one; "
                "copy the arrays that you keep, and `del` a frame that went to cupy.asarray",
                RuntimeWarning,
            )
        return 0

    def fileno(self) -> int:
        """For select or poll: readable while there is a frame or an end to receive, and sometimes earlier."""
        cdef int fd
        check(sn_consumer_descriptor(self.consumer, &fd))
        return fd

    def close(self) -> None:
        """Leaves the channel. Frames and arrays that you hold stay valid."""
        with nogil:
            sn_release_if_live(&self.consumer)

    def __dealloc__(self) -> None:
        with nogil:
            sn_release_if_live(&self.consumer)
