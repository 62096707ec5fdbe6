# The writing side of a channel.

cdef dict open_producers = {}  # a weak reference to each, by its handle


cdef int attempt_await_consumers(object producer, void *count, int timeout_ms) except -1:
    with nogil:
        return sn_producer_await_consumers(sn_producer((<Producer>producer).id), (<int *>count)[0], timeout_ms)


cdef int attempt_loan(object subject, void *frame, int timeout_ms) except -1:
    cdef Producer producer = <Producer>subject
    with nogil:
        status = sn_producer_loan(sn_producer(producer.id), timeout_ms, <sn_buffer *>frame)
    if status == SN_LIMIT:
        gc.collect()  # The loan that is out may be garbage.
    elif status != SN_TIMEOUT:
        return status
    elif not ((frames_in_process and collect_if_due(&producer.stall, False)) or producer.warn_if_slots_are_kept()):
        return status
    with nogil:
        return sn_producer_loan(sn_producer(producer.id), 0, <sn_buffer *>frame)


cdef int attempt_drain(object subject, void *_, int timeout_ms) except -1:
    cdef Producer producer = <Producer>subject
    if frames_in_process:
        collect_if_due(&producer.stall, False)
    with nogil:
        return sn_producer_drain(sn_producer(producer.id), timeout_ms)


cdef bint lacks_worker(object stats) except -1:
    return stats.waiting > 0 and not any([one.worker for one in stats.consumers])


cdef int read_stats(sn_producer producer, sn_channel_stats *stats) except -1:
    init_struct(stats)
    with nogil:
        status = sn_producer_stats(producer, stats)
    return check(status)


cdef int attempt_lock(object lock, void *_, int timeout_ms) except -1:
    return SN_OK if lock.acquire(True, timeout_ms / 1000.0) else SN_TIMEOUT


cdef list buffers_to_await(object named):
    """Picks the arrays to send that may have earlier work of sennet's."""
    return [one for one in named.values() if isinstance(one, Buffer) and not (<Buffer>one).live().is_constant]


cdef sn_status release_producer(Call *call) noexcept nogil:
    sn_release_if_live(&call.handle)
    return SN_OK


cdef void end_by_exit_status(int status, void *id) noexcept nogil:
    cdef sn_producer producer = sn_producer(<uintptr_t>id)
    cdef char[64] reason
    if status & 0xFF:
        snprintf(reason, sizeof(reason), "its process exited with status %d", status & 0xFF)
        _ = sn_producer_fail(producer, reason)  # This fails only if the channel has ended already.
    sn_release_if_live(&producer)


cdef void end_if_exit_is_late(void *id) noexcept nogil:
    """Runs on a thread. What holds up the exit, such as an atexit function, may be waiting for the channel to end."""
    cdef sn_producer producer = sn_producer(<uintptr_t>id)
    cdef unsigned seconds_left = 5
    while seconds_left:
        seconds_left = sleep(seconds_left)
    sn_release_if_live(&producer)


@cython.no_gc_clear
cdef class Producer(Handle):
    """Publishes frames on a channel.

    Each frame holds an array of `shape` and `dtype`, or what `like` holds: an array, a tree of arrays, a frame or a
    Layout. Anything smaller can be sent too. If that is one array, its shape and type are added to the `description`.
    The other options are those of sn_producer_options.

    An exception that leaves its `with` block reaches the consumers as PeerGone, after the frames before it. If the
    block ends normally, a `queue` is drained first.
    """

    cdef PackedLayout default_layout, last_layout
    cdef bytes default_description
    cdef object sending  # a lock, with which threads take turns to send
    cdef BackgroundCall closing
    cdef bint ends_at_exit
    cdef bint is_queue, has_warned_of_losses, has_warned_of_kept_slots
    cdef double full_since  # when a loan first found no slot, or 0
    cdef Stall stall
    cdef readonly Device device
    cdef readonly size_t frame_size
    cdef dict __dict__

    def __init__(
        self,
        name: object,
        shape: object = None,
        dtype: object = "uint8",
        *,
        like: object = None,
        device: Device | int | None = None,
        slots: int = 8,
        loans: int = 1,
        max_parts: int | None = None,
        uint32_t max_user_size=256,
        bint keep_last=False,
        group: int | None = None,
        bint queue=False,
        max_deliveries: int | None = None,
        description: Description | None = None,
    ) -> None:
        layout, tree_description = _arrays.layout_of(shape, dtype, like)
        max_parts = max(8, len(layout.parts)) if max_parts is None else max_parts
        if min(slots, loans, max_parts) < 1:
            raise InvalidArgument(f"slots, loans and max_parts must be 1 or more, not {slots}, {loans} and {max_parts}")
        if max_deliveries is not None and max_deliveries < 1:
            raise InvalidArgument(f"max_deliveries must be 1 or more, not {max_deliveries}")
        cdef sn_producer_options options
        init_struct(&options)
        options.slots, options.loans, options.max_parts = slots, loans, max_parts
        options.max_user_size, options.keep_last = max_user_size, keep_last
        options.allow_group, options.group = group is not None, group or 0
        options.queue, options.max_deliveries = queue, min(max_deliveries or 0, 0xFFFFFFFF)
        cdef sn_description packed_description
        description = _description.completed(description, layout)
        pack_description(&packed_description, description)
        options.description = &packed_description
        cdef bytes path = c_string(name)
        cdef const char *c_path = path
        check_new(self.id != 0)
        self.prepare(device, layout, _layout.capacity_for(layout))
        self.default_description = tree_description
        with nogil:
            status = sn_producer_create(self.device.handle, c_path, self.frame_size, &options, <sn_producer *>&self.id)
        check(status)
        self.is_queue = queue
        open_producers[self.id] = forget_when_dropped(self, open_producers, self.id)

    @staticmethod
    def from_c_handle(uint64_t handle, *, device: Device | int | None = None, bint take=False) -> Producer:
        """Wraps the sn_producer with this `id`, which is on `device`. C code releases it, unless `take` is true."""
        cdef sn_channel_stats stats
        read_stats(sn_producer(handle), &stats)
        cdef Producer producer = Producer.__new__(Producer)
        producer.prepare(device, _arrays.layout_of(stats.frame_size, "uint8", None)[0], stats.frame_size)
        producer.id, producer.is_borrowed, producer.is_queue = handle, not take, stats.queue
        if take:
            open_producers[handle] = forget_when_dropped(producer, open_producers, handle)
        return producer

    cdef int prepare(self, object device, object layout, size_t frame_size) except -1:
        self.device, self.frame_size, self.sending = as_device(device), frame_size, threading.RLock()
        self.default_layout = self.last_layout = pack_layout(layout, frame_size)
        return preload_gather(self.device)

    def await_consumers(self, int count=1, timeout: float | None = None) -> None:
        """Waits until `count` consumers have joined. A consumer gets only the frames published after it joins."""
        wait_for(attempt_await_consumers, self, &count, deadline_after(timeout))

    def stats(self) -> ChannelStats:
        """Gives what sennet.observe gives to other processes."""
        cdef sn_channel_stats stats
        read_stats(sn_producer(self.id), &stats)
        return unpack_stats(&stats)

    def loan(
        self, shape: object = None, dtype: object = None, *, like: object = None, timeout: float | None = None
    ) -> Loan:
        """Takes a free slot to write into, with the producer's layout or with any other that fits."""
        if shape is None and like is None and dtype is None:
            return self.take_loan(self.default_layout, self.default_description, deadline_after(timeout))
        array = self.default_layout.only_part
        shape = array.shape if shape is None and like is None and array else shape
        layout, description = _arrays.layout_of(shape, dtype or (array.dtype if array else "uint8"), like)
        return self.take_loan(self.packed(layout), description, deadline_after(timeout))

    cdef PackedLayout packed(self, object layout):
        cdef PackedLayout packed
        with cython.critical_section(self):
            packed = self.last_layout
        if layout != packed.layout:
            packed = pack_layout(layout, self.frame_size)
            with cython.critical_section(self):
                self.last_layout = packed
        return packed

    cdef Loan take_loan(self, PackedLayout layout, bytes description, Deadline deadline):
        cdef Memory memory = Memory.__new__(Memory)
        memory.device, memory.size = self.device, layout.size
        wait_for(attempt_loan, self, &memory.buffer, deadline)
        self.stall.began = self.full_since = 0
        cdef Loan loan = Loan.__new__(Loan)
        loan.memory, loan.packed, loan.part, loan.user_bytes = memory, layout, layout.only_part, b""
        loan.producer, loan.description = sn_producer(self.id), description
        return loan

    cdef bint warn_if_slots_are_kept(self) except -1:
        """Tells whether it warned. A worker's variable holds its last array until a new frame comes, if one can."""
        self.full_since = self.full_since or seconds()
        if not self.is_queue or self.has_warned_of_kept_slots or seconds() < self.full_since + 0.5:
            return False
        cdef sn_channel_stats stats
        read_stats(sn_producer(self.id), &stats)
        held = sum([stats.consumers[i].held for i in range(stats.consumer_count) if stats.details[i].worker])
        if held < stats.slots or stats.finished + stats.dropped < stats.published:
            return False
        self.has_warned_of_kept_slots = True
        warnings.warn(
            f"this wait may never end: workers keep arrays of finished frames in all {stats.slots} slots; "
            "give the queue two slots for each worker, or `del` each array at the end of the worker's loop",
            RuntimeWarning,
        )
        return True

    def send(
        self,
        data: object,
        *,
        user: bytes = b"",
        int64_t time_ns=0,
        bint keep_strides=False,
        timeout: float | None = None,
    ) -> int:
        """Copies an array, or a tree of arrays and plain values, into a slot. Publishes it, and gives its number.

        The arrays arrive dense, unless `keep_strides` asks for the order of their dimensions, such as channels_last,
        and for their overlaps. They may be changed or dropped as soon as this returns. If it raises, nothing was
        published. `timeout` limits the waits for the slot and for a Buffer's earlier work, but not the copy.
        """
        cdef Deadline deadline = deadline_after(timeout)
        flat = _tree.flatten(data, _tree.FRAME)
        for buffer in buffers_to_await(flat.leaves):
            buffer.synchronize(max(deadline.at - seconds(), ATTEMPT_SECONDS))
        cdef dict arrays = read_arrays(flat, flat.leaves, self.device)
        cdef bytes description = None
        if keep_strides or (len(arrays) > 1 and len({array.part.offset for array in arrays.values()}) < len(arrays)):
            layout, copies = _placement.plan_frame(arrays, keep_strides)
        else:  # The usual frame, whose layout is cached.
            layout = _layout.pack({name: array.part for name, array in arrays.items()})
            copies = zip(arrays, layout.parts, arrays.values())
        if flat.description is not None:
            description = _layout.padded(flat.description)
            layout = _layout.with_description(layout, description)
        elif not arrays:
            raise InvalidArgument("there is no array to send")
        cdef PackedLayout packed = self.packed(layout)
        cdef Loan loan = None
        wait_for(attempt_lock, self.sending, NULL, deadline, "another thread's send has not finished")
        try:
            loan = self.take_loan(packed, description, deadline)
            loan.user_bytes, loan.time_ns = user, time_ns
            for name, part, array in copies:
                try:
                    copy_into(view_of(loan.live(), part), array)
                except InvalidArgument as error:
                    raise _tree.at_path(error, flat.path(name)) from None
            PyErr_CheckSignals()
            return loan.publish()
        finally:
            loan = None  # An unpublished loan goes back before the next sender's turn.
            self.sending.release()

    async def send_async(
        self,
        data: object,
        *,
        user: bytes = b"",
        time_ns: int = 0,
        keep_strides: bool = False,
        timeout: float | None = None,
    ) -> int:
        """As send, but the event loop runs while it waits for a slot or for a Buffer's earlier work."""
        attempt = functools.partial(self.send, data, user=user, time_ns=time_ns, keep_strides=keep_strides, timeout=0)
        buffers = buffers_to_await(_tree.flatten(data, _tree.FRAME).leaves)
        return await _retry_in_loop(attempt, self.fileno, timeout, buffers)

    def drain(self, timeout: float | None = None) -> None:
        """Waits until every published frame is finished or dropped. On a channel that is no queue, it waits until the
        every-frame consumers have released them."""
        wait_for(attempt_drain, self, NULL, deadline_after(timeout))
        self.stall.began = 0

    async def drain_async(self, timeout: float | None = None) -> None:
        """As drain, but the event loop runs meanwhile."""
        await _retry_in_loop(functools.partial(self.drain, 0), None, timeout)

    def take_dropped(self) -> list[int]:
        """Gives the sequence numbers of the frames that have used up their deliveries since the last call.

        Any that are never taken get a RuntimeWarning when the producer ends.
        """
        cdef uint64_t[256] sequences
        cdef size_t count = 256
        cdef list dropped = []
        while count == 256:
            with nogil:
                status = sn_producer_take_dropped(sn_producer(self.id), sequences, 256, &count)
            check(status)
            dropped += [sequences[i] for i in range(count)]
        return dropped

    cdef int drain_before_closing(self) except -1:
        """A queue keeps its frames for workers that may yet come, so a missing worker gets only a warning."""
        try:
            while True:
                try:
                    self.drain(2)
                    return 0
                except Timeout:
                    if lacks_worker(self.stats()):
                        break
            warnings.warn("the queue has frames and no worker, so leaving `with` waits for one", RuntimeWarning)
            self.drain()
        except (Closed, BadHandle, _errors.Forked):  # It was ended inside the block, or it is the parent's.
            pass
        return 0

    cdef int warn_of_losses(self) except -1:
        """Tells, once, what a queue that is about to end has not delivered."""
        if not self.is_queue or self.has_warned_of_losses:
            return 0
        self.has_warned_of_losses = True
        try:
            dropped, stats = self.take_dropped(), self.stats()
        except (BadHandle, _errors.Forked):
            return 0
        if dropped:
            numbers = ", ".join(map(str, dropped[:10])) + ", ..." * (len(dropped) > 10)
            warnings.warn(
                f"the queue dropped {len(dropped)} frames that no worker finished, numbered {numbers}; "
                "call take_dropped() to deal with them",
                RuntimeWarning,
            )
        if lacks_worker(stats):
            warnings.warn(f"the queue ends with {stats.waiting} frames and no worker; drain() it first", RuntimeWarning)
        return 0

    def fail(self, str reason not None) -> None:
        """Ends the channel as failed. After the published frames, consumers get PeerGone with the reason."""
        check(self.end_as_failed(reason))

    cdef sn_status end_as_failed(self, str reason) except *:
        cdef bytes text = reason.encode(errors="replace")
        cdef const char *c_text = text
        with nogil:
            return sn_producer_fail(sn_producer(self.id), c_text)

    def fileno(self) -> int:
        """Gives a descriptor for select or poll. It is readable while a loan would not wait, and sometimes earlier."""
        cdef int fd
        with nogil:
            status = sn_producer_descriptor(sn_producer(self.id), &fd)
        check(status)
        return fd

    def close(self) -> None:
        """Ends the channel in good order, and waits for the published frames to finish.

        If Ctrl-C ends that wait, the channel still ends.
        """
        if self.is_borrowed:
            return Handle.close(self)
        try:
            self.warn_of_losses()
        finally:
            with cython.critical_section(self):
                if self.closing is None:
                    self.closing = call_in_background(release_producer, self.id)
            self.closing.join(NO_DEADLINE)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, SystemExit) and not error.code:
            error = None
        try:
            if error is None and self.is_queue and not self.is_borrowed:
                self.drain_before_closing()
        except BaseException as failure:
            self.end(failure)
            raise
        self.end(error)

    cdef object end(self, object error):
        if error is None or isinstance(error, GeneratorExit) or self.is_borrowed:
            return self.close()
        reason = type(error).__name__
        try:
            reason = f"{reason}: {error}"
        finally:
            self.end_as_failed(reason)
            self.close()

    cdef bint end_at_exit(self) except -1:
        """Leaves the channel open until the process exits, and then ends it by the status. Tells whether it could."""
        if not self.ends_at_exit and _exiting.can_wait_for_status():
            self.ends_at_exit = call_with_exit_status(end_by_exit_status, <void *><uintptr_t>self.id)
            if self.ends_at_exit:
                PyThread_start_new_thread(end_if_exit_is_late, <void *><uintptr_t>self.id)
        return self.ends_at_exit

    def __del__(self) -> None:
        cdef bint is_ours_to_end = self.id and not self.is_borrowed and not self.ends_at_exit and self.closing is None
        if is_ours_to_end and not sys.is_finalizing():
            # sys.exit() drops the local variables of the functions that it has left once no Python code is running.
            is_exiting = not PyEval_GetGlobals() and _thread.get_native_id() == os.getpid()
            if failure := _exiting.worker_failure():
                self.end_as_failed(str(failure))
            elif is_exiting:
                self.end_at_exit()
            self.warn_of_losses()

    def __dealloc__(self) -> None:
        self.is_borrowed |= self.ends_at_exit


@atexit.register
def _end_open_channels() -> None:
    """Python may never drop a global variable, and consumers would take the producer's silence for a crash."""
    cdef Producer producer
    failure = _exiting.uncaught_exception() or _exiting.worker_failure()
    for reference in list(open_producers.values()):
        producer = reference()
        if producer is None or producer.closing is not None:
            continue
        if failure or not producer.end_at_exit():
            producer.end(failure)
        else:
            producer.warn_of_losses()
