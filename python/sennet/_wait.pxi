# Waiting with a timeout, in a thread or in an event loop.
#
# Signals do not end the C library's waits. So a long wait is a series of short attempts, and Python's signal handlers
# run between them.

cdef double ATTEMPT_SECONDS = 0.1
cdef object TIME_IN_MESSAGE = re.compile(r" \d+ ms\b")
cdef object ADVICE_ON_SLASH = re.compile(r"a name with a slash is .*")

# Waits up to `timeout_ms` without the GIL, and gives an sn_status. SN_TIMEOUT must mean that nothing has changed.
ctypedef int (*Attempt)(object subject, void *argument, int timeout_ms) except -1

cdef struct Deadline:
    double at
    double timeout  # as the user gave it, for messages


cdef double seconds() noexcept:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + now.tv_nsec / 1e9


cdef Deadline deadline_after(object timeout) except *:
    cdef double limit = INFINITY if timeout is None else timeout
    if not limit >= 0:
        raise InvalidArgument(f"the timeout is {timeout}; give seconds, or None to wait for ever")
    return Deadline(seconds() + limit, limit)


cdef Deadline NO_DEADLINE = Deadline(INFINITY, INFINITY)


cdef int milliseconds_left(Deadline deadline, double most_seconds) noexcept:
    return <int>ceil(max(0.0, min(deadline.at - seconds(), most_seconds)) * 1000)


cdef int whole_timeout(Deadline deadline) noexcept:
    """Gives the timeout for a C call that is made only once."""
    return SN_FOREVER if deadline.at == INFINITY else milliseconds_left(deadline, 2e6)


cdef bint warn_of_mistaken_name(str message, Deadline deadline) except -1:
    """With no timeout, the C library's advice would never be seen. The wait goes on, since the folder may yet come."""
    advice = ADVICE_ON_SLASH.search(message) if deadline.at == INFINITY else None
    if advice:
        warnings.warn(f"this wait may never end: {advice[0]}", RuntimeWarning)
    return advice is not None


cdef int wait_for(
    Attempt attempt, object subject, void *argument, Deadline deadline, str failure=None, double step=ATTEMPT_SECONDS
) except -1:
    """Repeats an attempt until it succeeds, and raises if it fails, time runs out or a signal handler raises.

    `failure` begins the message of a Timeout. By default, the message is the C library's.
    """
    cdef sn_status status
    cdef bint has_warned = False
    while (status := <sn_status>attempt(subject, argument, milliseconds_left(deadline, step))) == SN_TIMEOUT:
        if seconds() >= deadline.at:
            waited = f" {deadline.timeout:g} s"
            raise Timeout(f"{failure} in{waited}" if failure else TIME_IN_MESSAGE.sub(waited, last_error()))
        try:
            PyErr_CheckSignals()
            if failure is None and not has_warned:
                has_warned = warn_of_mistaken_name(last_error(), deadline)
        except BaseException:
            drop_thread_streams()
            raise
    return check(status)


cdef sn_status poll_once(int fd, short events, int timeout_ms) noexcept:
    """Gives SN_OK or SN_TIMEOUT. With a negative `fd`, this just sleeps."""
    cdef pollfd request = pollfd(fd, events, 0)
    with nogil:
        return SN_OK if poll(&request, 1, timeout_ms) > 0 else SN_TIMEOUT


cdef int duplicate(int fd) except -1:
    cdef int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3), number = errno
    if copy < 0:
        raise error_from_errno(number, "cannot duplicate a descriptor")
    return copy


async def _sleep_until_readable(int fd, double limit) -> None:
    import asyncio

    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    timer = loop.call_later(limit, woken.set)
    # A loop takes one reader for each number, and closing a producer or consumer closes its own descriptor.
    cdef int copy = duplicate(fd)
    try:
        loop.add_reader(copy, woken.set)
        await woken.wait()
    finally:
        try:
            loop.remove_reader(copy)
            timer.cancel()
        finally:
            close_descriptor(copy)


async def _retry_in_loop(call: object, descriptor: object, timeout: float | None, buffers: object = ()) -> object:
    """Repeats a call with a timeout of 0, and lets the event loop run until the descriptor, if any, is readable.

    The call would block for the work on `buffers`, which has no descriptor, so that is polled for first.
    Nothing is awaited after the call has succeeded, so cancelling the task cannot lose its result.
    """
    import asyncio

    cdef Deadline deadline = deadline_after(timeout)
    cdef bint has_warned = False
    await asyncio.sleep(0)  # Otherwise a channel that is always ready would starve the other tasks.
    for buffer in buffers:
        while seconds() < deadline.at:
            try:
                buffer.synchronize(0)
                break
            except Timeout:
                await asyncio.sleep(0.001)
    while True:
        try:
            return call()
        except Timeout as error:
            if seconds() >= deadline.at:
                raise Timeout(str(error).replace(" 0 s", f" {deadline.timeout:g} s")) from None
            has_warned = has_warned or warn_of_mistaken_name(str(error), deadline)
        if descriptor is None:
            await asyncio.sleep(milliseconds_left(deadline, 0.005) / 1000.0)
        else:
            await _sleep_until_readable(descriptor(), milliseconds_left(deadline, ATTEMPT_SECONDS) / 1000.0)
