# Finishing a worker's frames, and handing them back.
#
# The C library learns either when the frame's Memory goes. An array can put that off for ever: a loop's variable still
# holds the last one while the worker waits for more, and the producer waits to drain. So a thread looks after such
# frames. It tells the library of those that are finished, and warns of those that were handed back.

cdef double LINGER_SECONDS = 0.05, LINGER_WARNING_SECONDS = 2, EXIT_PATIENCE_SECONDS = 5
cdef dict lingering = {}  # by handle: when the frame was settled, and its Verdict
cdef long lingering_watchers = 0
cdef bint has_finished_a_frame = False


cdef int settle(Frame frame, Verdict verdict) except -1:
    """Closes a frame. For a worker's, the first verdict stands. Runs no Python code, so nothing can interrupt it."""
    global has_finished_a_frame
    cdef Memory memory = frame.memory_or_none()
    if memory is None or memory.verdict == NOT_A_WORKERS:
        return frame.drop_memory()
    with cython.critical_section(memory):
        if memory.verdict == UNDECIDED:
            memory.verdict = verdict
    has_finished_a_frame |= verdict == FINISHED
    lingering[memory.buffer.id] = seconds(), memory.verdict
    memory = None
    frame.drop_memory()
    if lingering and not lingering_watchers and not sys.is_finalizing() and atomic_add(&lingering_watchers, 1) == 1:
        start_daemon(_watch_lingering)
    return 0


cdef void release_settled(sn_buffer frame, Verdict verdict) noexcept:
    lingering.pop(frame.id, None)
    with nogil:
        if verdict == FINISHED or sn_frame_hand_back(frame) != SN_OK:
            sn_release_if_live(&frame)


cdef bint finish_in_place(uint64_t handle, int timeout_ms) noexcept:
    """Tells whether there is no need to try again."""
    cdef sn_status status
    with nogil:
        status = sn_frame_finish(sn_buffer(handle), timeout_ms)
    return status != SN_TIMEOUT and status != SN_IN_USE


def _watch_lingering() -> None:
    while True:
        time.sleep(LINGER_SECONDS)
        for handle, (since, verdict) in lingering.copy().items():
            if verdict == FINISHED:
                if seconds() > since + LINGER_SECONDS and finish_in_place(handle, 10):
                    lingering.pop(handle, None)
            elif seconds() > since + LINGER_WARNING_SECONDS:
                with dropping:
                    gc.collect()
                if lingering.pop(handle, None):
                    warn_from_anywhere(
                        "a frame was handed back, but no worker can have it while an array or a view of it is alive; "
                        "`del` those, and any exception whose traceback holds them"
                    )


@atexit.register
def _finish_before_exit() -> None:
    """A process that exits before a finished frame's work has run would have that frame delivered again."""
    if not has_finished_a_frame:
        return
    cdef Deadline deadline = deadline_after(EXIT_PATIENCE_SECONDS)
    for handle, (_, verdict) in lingering.copy().items():
        if verdict == FINISHED:
            finish_in_place(handle, whole_timeout(deadline))
    for stream in [*permanent_streams.values(), *[reference() for reference in list(known_streams.values())]]:
        if stream is not None:
            attempt_stream_synchronize(stream, NULL, whole_timeout(deadline))


cdef void warn_from_anywhere(str message) noexcept:
    """Where warnings are errors, this one is printed, since there may be no caller to raise it in."""
    warnings.warn(message, RuntimeWarning)


@cython.internal
cdef class FrameIterator:
    """What `for` and `async for` use. Unlike a generator, it can go on after an exception such as KeyboardInterrupt.

    Asking for the next frame finishes a worker's last one. A loop that ends in any other way drops its iterator, which
    hands the frame back.
    """

    cdef object receive, receive_async
    cdef tuple ignored  # the ends of a producer that a reconnecting consumer reads past
    cdef Frame last  # if it is a worker's
    cdef bint is_closed

    def __cinit__(self, receive: object, receive_async: object, tuple ignored) -> None:
        self.receive, self.receive_async, self.ignored = receive, receive_async, ignored

    cdef object remember(self, object received):
        cdef Frame frame = received if type(received) is Frame else received[1]
        if frame.live().verdict == UNDECIDED:
            with cython.critical_section(self):
                self.last = frame
        return received

    cdef int settle_last(self, Verdict verdict) except -1:
        """Ctrl-C can strike as next() returns. A frame that nobody holds or has looked at was lost in that way."""
        cdef Frame frame
        with cython.critical_section(self):
            frame, self.last = self.last, None
        if frame is None or (memory := frame.memory_or_none()) is None:
            return 0
        cdef bint was_seen = frame.is_seen or (<Memory>memory).is_used or Py_REFCNT(<PyObject *>frame) > 1
        memory = None
        return settle(frame, verdict if was_seen else HANDED_BACK)

    def __iter__(self) -> object:
        self.settle_last(HANDED_BACK)  # A new loop begins, so the one before was left early.
        return self

    def __next__(self) -> object:
        self.settle_last(FINISHED)
        while not self.is_closed:
            try:
                return self.remember(self.receive())
            except self.ignored:
                pass
            except (Closed, Interrupted, BadHandle):
                break
        raise StopIteration

    def close(self) -> None:
        """Ends this iterator, as a generator's close does. The consumer stays open."""
        self.is_closed = True
        self.settle_last(HANDED_BACK)

    def __aiter__(self) -> object:
        return self.__iter__()

    async def __anext__(self) -> object:
        self.settle_last(FINISHED)
        while not self.is_closed:
            try:
                return self.remember(await self.receive_async())
            except self.ignored:
                pass
            except (Closed, Interrupted, BadHandle):
                break
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self.close()

    def __del__(self) -> None:
        self.settle_last(HANDED_BACK)
