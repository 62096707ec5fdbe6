# A channel's statistics and its description.

cdef int pack_description(sn_description *packed, object description) except -1:
    """`packed` points into the description's data. A media type that is too long is left for the library to refuse."""
    cdef bytes media_type = utf8(description.media_type, "media type"), data = description.data
    init_struct(packed)
    packed.bytes, packed.size = <char *>data, <uint32_t>min(len(data), 0xFFFFFFFF)
    memcpy(packed.media_type, <char *>media_type, min(<size_t>len(media_type), sizeof(packed.media_type)))
    if description.shape:
        packed.element, packed.rank = _elements.NUMBERS[description.dtype], len(description.shape)
        for i in range(packed.rank):
            packed.shape[i] = description.shape[i]
    return 0


@cython.final
@cython.internal
cdef class DescriptionRoom:
    """Where the library puts a description and its bytes."""

    cdef sn_description head
    cdef char data[SN_MAX_DESCRIPTION_SIZE]

    def __cinit__(self) -> None:
        init_struct(&self.head)

    cdef object unpack(self):
        shape = tuple([self.head.shape[i] for i in range(self.head.rank)]) or None
        dtype = _elements.NAMES[<int>self.head.element] if shape else None
        return Description(self.head.media_type.decode(), self.data[: self.head.size], shape, dtype)


cdef int sleep_if_absent(sn_status status, int timeout_ms) noexcept:
    """The library's observers do not wait for a producer to start."""
    return poll_once(-1, 0, min(timeout_ms, 10)) if status == SN_NOT_FOUND else status


cdef int attempt_observe(object path, void *stats, int timeout_ms) except -1:
    cdef const char *c_path = <bytes>path
    with nogil:
        status = sn_channel_observe(c_path, timeout_ms, <sn_channel_stats *>stats)
    return sleep_if_absent(status, timeout_ms)


cdef int attempt_describe(object path, void *argument, int timeout_ms) except -1:
    cdef const char *c_path = <bytes>path
    cdef DescriptionRoom room = <DescriptionRoom>argument
    with nogil:
        status = sn_channel_description(c_path, timeout_ms, &room.head, room.data, sizeof(room.data))
    return sleep_if_absent(status, timeout_ms)


cdef int ask_producer(Attempt attempt, object name, void *answer, Deadline deadline) except -1:
    try:
        return wait_for(attempt, c_string(name), answer, deadline)
    except Timeout as cause:  # The C library's message has the socket's path, and advice for a mistaken name.
        raise Timeout(f"no producer has answered at {os.fspath(name)!r} in {deadline.timeout:g} s ({cause})") from None


cdef int observe_into(sn_channel_stats *stats, object name, Deadline deadline) except -1:
    init_struct(stats)
    return ask_producer(attempt_observe, name, stats, deadline)


cdef object unpack_stats(const sn_channel_stats *stats):
    cdef const sn_consumer_stats *one
    cdef const sn_consumer_details *more
    cdef tuple basics, details, ring, queue
    cdef list consumers = []
    for i in range(stats.consumer_count):
        one, more = &stats.consumers[i], &stats.details[i]
        basics = one.process, one.latest != 0, one.writable != 0, one.lag, one.held, one.missed
        details = more.worker != 0, more.blocking != 0, more.received, more.redelivered, more.age_ns
        consumers.append(ConsumerStats(*basics, *details))
    ring = stats.frame_size, stats.slots, stats.max_parts, stats.max_user_size
    queue = stats.queue != 0, stats.waiting, stats.finished, stats.dropped, stats.redelivered
    return ChannelStats(stats.process, *ring, stats.published, consumers, stats.device_bytes, stats.full != 0, *queue)


def observe(name: object, timeout: float | None = 0) -> ChannelStats:
    """Asks a producer how it is doing, without joining or starting CUDA. It has `timeout` to start and to answer."""
    cdef sn_channel_stats stats
    observe_into(&stats, name, deadline_after(timeout))
    return unpack_stats(&stats)


def describe(name: object, timeout: float | None = 0) -> Description:
    """Asks a producer for its channel's description, in the manner of observe. It is empty if there is none."""
    cdef DescriptionRoom room = DescriptionRoom()
    ask_producer(attempt_describe, name, <void *>room, deadline_after(timeout))
    return room.unpack()
