# Receiving from several consumers at once.

cdef int attempt_receive_any(object subject, void *taken, int timeout_ms) except -1:
    """Appends a consumer's index and its frame to the list `taken`, or nothing if a source has ended."""
    cdef Merge merged = <Merge>subject
    cdef sn_status status = merged.take_frame(<list>taken, timeout_ms)
    if status == SN_LIMIT:
        gc.collect()  # Some of the max_held frames may be garbage.
    elif not (status == SN_TIMEOUT and frames_in_process and collect_if_due(&merged.stall, False)):
        return status
    return merged.take_frame(<list>taken, 0)


@cython.final
cdef class Merge:
    """What sennet.merge gives. `ended` has each source that has ended for good, with its PeerGone or None."""

    cdef tuple sources, consumers
    cdef sn_consumer handles[SN_MAX_SOURCES]  # 0 for one that has ended
    cdef object timeout, on_end
    cdef object poller  # an epoll over the consumers that have not ended, or None until it is needed
    cdef list unreported  # sources that have ended, each with its error
    cdef Stall stall
    cdef readonly dict ended

    def __cinit__(self, consumers: object, timeout: float | None, on_end: object) -> None:
        deadline_after(timeout)
        is_named = isinstance(consumers, Mapping)
        if isinstance(consumers, Consumer | str):
            raise TypeError("give merge a list or a dict of consumers")
        if on_end is not None and (not callable(on_end) or inspect.iscoroutinefunction(on_end)):
            raise TypeError(f"on_end is {on_end!r}; give a plain function, which is called and not awaited")
        self.sources = tuple(consumers)
        self.consumers = tuple(consumers.values()) if is_named else self.sources
        self.timeout, self.on_end, self.unreported, self.ended = timeout, on_end, [], {}
        if len(self.consumers) > SN_MAX_SOURCES:
            raise Limit(f"there are {len(self.consumers)} consumers, and the limit is {SN_MAX_SOURCES}")
        for i, consumer in enumerate(self.consumers):
            if not isinstance(consumer, Consumer):
                raise TypeError(f"{consumer!r} is not a sennet.Consumer")
            self.handles[i].id = (<Consumer>consumer).id
        if len(set(self.consumers)) < len(self.consumers):
            raise InvalidArgument("a consumer is given twice")
        for i, consumer in enumerate(self.consumers):
            if (end := (<Consumer>consumer).merged_end) is not None:
                self.note_end(i, end[0], True)

    @classmethod
    def __class_getitem__(cls, source: object) -> object:
        return cls

    cdef int note_end(self, size_t index, object error, bint is_final) except -1:
        if is_final:
            self.handles[index].id, self.ended[self.sources[index]] = 0, error
            (<Consumer>self.consumers[index]).merged_end = (error,)
            with cython.critical_section(self):
                self.poller = None
        self.unreported.append((self.sources[index], error))
        return 0

    cdef bint note_closed_consumers(self) except -1:
        cdef sn_device device
        cdef bint found = False
        for i in range(len(self.consumers)):
            if self.handles[i].id and sn_consumer_device(self.handles[i], &device) == SN_BAD_HANDLE:
                found = self.note_end(i, None, True) == 0
        return found

    cdef sn_status take_frame(self, list taken, int timeout_ms) except *:
        """Keeps whatever the library hands over, a frame or an end, before anything can interrupt."""
        cdef Consumer consumer
        cdef Frame frame
        cdef size_t index = 0, count = len(self.consumers)
        for index in range(count):
            if (frame := (<Consumer>self.consumers[index]).take_undelivered()) is not None:
                taken.extend((index, frame))
                return SN_OK
        frame = empty_frame()
        with nogil:
            status = sn_consumer_receive_any(self.handles, count, timeout_ms, &index, &frame.memory.buffer, &frame.info)
        if status == SN_TIMEOUT:
            return status
        message = None if status == SN_OK else last_error()
        if (status == SN_BAD_HANDLE or status == SN_INTERRUPTED) and self.note_closed_consumers():
            return SN_OK
        if index == count:
            if status == SN_NOT_FOUND:
                self.raise_end()
            return status
        consumer = self.consumers[index]
        if status == SN_OK:
            consumer.count_frame(frame)
            taken.extend((index, frame))
            self.stall.began = 0
        elif status == SN_CLOSED or status == SN_PEER_GONE:
            self.note_end(index, None if status == SN_CLOSED else PeerGone(message), not consumer.reconnect)
        elif status == SN_INTERRUPTED and consumer.wake_ups_seen != consumer.wake_ups_sent:
            consumer.wake_ups_seen = consumer.wake_ups_sent
        else:
            raise error_for(status, message)
        return SN_OK

    cdef int raise_end(self) except -1:
        failures = [str(error) for error in self.ended.values() if error is not None]
        if failures and self.on_end is None:
            raise PeerGone(f"every source has ended, and {len(failures)} of them badly: {'; '.join(failures)}")
        raise Closed("every source has ended, and there are no more frames")

    cdef int report_ends(self) except -1:
        while True:
            with cython.critical_section(self):
                end = self.unreported.pop(0) if self.unreported else None
            if end is None:
                return 0
            if self.on_end is not None:
                try:
                    self.on_end(*end)
                except (Closed, Interrupted, BadHandle, Timeout, StopIteration, StopAsyncIteration) as error:
                    # A loop would take these for the merge's own end, or for a wait to repeat.
                    raise RuntimeError(f"on_end raised {error!r}") from error
            elif end[1] is not None:
                warnings.warn(f"{end[1]}; the other sources go on", RuntimeWarning)

    def receive(self, timeout: float | None = None) -> tuple[object, Frame]:
        """Takes the next frame, with its source. It ends as Consumer.receive does, once every source has ended."""
        cdef Deadline deadline = deadline_after(timeout)
        cdef list taken = []
        while not taken:
            self.report_ends()
            wait_for(attempt_receive_any, self, <void *>taken, deadline)
        index, frame = taken
        return self.sources[index], (<Consumer>self.consumers[index]).deliver(frame)

    async def receive_async(self, timeout: float | None = None) -> tuple[object, Frame]:
        """As receive, but the event loop runs meanwhile. Cancelling it loses no frame."""
        return await _retry_in_loop(functools.partial(self.receive, 0), self._descriptor, timeout)

    def _descriptor(self) -> int:
        with cython.critical_section(self):
            poller = self.poller
        if poller is None:
            poller = select.epoll()
            for i, consumer in enumerate(self.consumers):
                try:
                    if self.handles[i].id:
                        poller.register(consumer._descriptor(), select.EPOLLIN)
                except BadHandle:  # The next receive reports it.
                    pass
            with cython.critical_section(self):
                self.poller = poller
        return poller.fileno()

    def __iter__(self) -> object:
        calls = [functools.partial(call, self.timeout) for call in (self.receive, self.receive_async)]
        return FrameIterator(*calls, ())

    def __aiter__(self) -> object:
        return self.__iter__()


def merge(consumers: object, *, timeout: float | None = None, on_end: object = None) -> Merge:
    """Gives `source, frame` from several consumers in turns, to `for` or `async for`, until every one has ended.

    A source is the consumer, or its key if `consumers` is a dict. `timeout` limits the wait for each frame of a loop.

    One source's end never stops the others. If it died or failed, there is a RuntimeWarning at once, and PeerGone in
    place of the loop's end. `on_end(source, error)` replaces both. It is called for each end, with None for a good one.
    """
    return Merge(consumers, timeout, on_end)
