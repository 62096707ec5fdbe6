# Collecting frames that are only garbage.
#
# A frame in an unreachable reference cycle keeps its slot until Python's collector runs. A waiting program allocates
# nothing, so the collector would never run, and the channel would stand still. A wait that goes on for long therefore
# runs the collector itself. A full collection is slow, so the pause between two doubles each time.

cdef struct Stall:
    double began  # 0 while frames are flowing
    double last_collection
    bint has_warned

cdef long frames_in_process = 0  # received and still held, by all consumers


cdef bint collect_if_due(Stall *stall, bint ring_is_full) except -1:
    """Notes that a wait has found nothing, and tells whether it ran the collector.

    When the ring is known to be full, the channel is not merely idle, so it collects sooner and keeps trying.
    """
    cdef double now = seconds()
    if stall.began == 0:
        stall.began = stall.last_collection = now
    cdef double pause = stall.last_collection - stall.began
    pause = min(max(pause, 0.1), 2.0) if ring_is_full else max(pause, 1.0)
    if now < stall.last_collection + pause:
        return False
    gc.collect()
    stall.last_collection = seconds()
    return True


def _collect_for_poller(reference: object) -> None:
    """Runs on a thread, for a consumer whose program waits in select or poll, where none of our code runs."""
    cdef Consumer consumer
    cdef int fd
    while True:
        time.sleep(0.2)
        with dropping:
            consumer = reference()
            if consumer is None or sn_consumer_descriptor(sn_consumer(consumer.id), &fd) != SN_OK:
                return
            if poll_once(fd, POLLIN, 0) == SN_TIMEOUT:
                consumer.collect_held_frames()
            consumer = None
