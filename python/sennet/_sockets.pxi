# Sockets: finding a process by name, and moving parcels.

cdef object new_socket():
    """Makes the Python object before there is a connection, so that no Ctrl-C can come between the two."""
    try:
        return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    except OSError as error:
        raise error_from_errno(error.errno, "cannot create a socket") from None


cdef object connected_socket(Attempt attempt, object subject, object timeout):
    """Repeats an attempt that gives a descriptor, and puts that descriptor in a socket object."""
    cdef int fd = -1, number
    made = new_socket()
    try:
        wait_for(attempt, subject, &fd, deadline_after(timeout))
        if dup3(fd, made.fileno(), O_CLOEXEC) < 0:
            number = errno
            raise error_from_errno(number, "cannot duplicate a descriptor")
    except BaseException:
        made.close()
        raise
    finally:
        if fd >= 0:
            close_descriptor(fd)
    made.settimeout(made.gettimeout())  # With a default timeout, Python needs the descriptor to be non-blocking.
    return made


cdef int attempt_accept(object subject, void *fd, int timeout_ms) except -1:
    """Waits apart from accepting, so that a signal is handled before a connection is taken."""
    cdef sn_listener listener = sn_listener((<Listener>subject).id)
    cdef int pollable
    with nogil:
        status = sn_listener_accept(listener, 0, <int *>fd)
    if status == SN_TIMEOUT and sn_listener_descriptor(listener, &pollable) == SN_OK:
        poll_once(pollable, POLLIN, timeout_ms)
    if status == SN_BAD_HANDLE:
        raise Interrupted("the listener was closed")
    return status


cdef class Listener(Handle):
    """Takes a name, as a channel would, for processes that have no socket of their own to send parcels over."""

    def __init__(self, name: object, *, group: int | None = None) -> None:
        cdef sn_listener_options options
        init_struct(&options)
        options.allow_group, options.group = group is not None, group or 0
        cdef bytes path = c_string(name)
        cdef const char *c_path = path
        check_new(self.id != 0)
        with nogil:
            status = sn_listener_create(c_path, &options, <sn_listener *>&self.id)
        check(status)

    @staticmethod
    def from_c_handle(uint64_t handle, *, bint take=False) -> Listener:
        """Wraps the sn_listener with this `id`. C code releases it, unless `take` is true."""
        cdef int fd
        check(sn_listener_descriptor(sn_listener(handle), &fd))
        cdef Listener listener = Listener.__new__(Listener)
        listener.id, listener.is_borrowed = handle, not take
        return listener

    def accept(self, timeout: float | None = None) -> socket.socket:
        """Waits for a process to connect, and gives a socket to it."""
        self.fileno()  # A listener that is closed already is BadHandle, not Interrupted.
        return connected_socket(attempt_accept, self, timeout)

    def fileno(self) -> int:
        """Gives a descriptor for select or poll. It is readable while a connection is waiting to be accepted."""
        cdef int fd
        check(sn_listener_descriptor(sn_listener(self.id), &fd))
        return fd


cdef int attempt_connect(object path, void *fd, int timeout_ms) except -1:
    cdef const char *c_path = <bytes>path
    with nogil:
        return sn_listener_connect(c_path, timeout_ms, <int *>fd)


def connect(name: object, timeout: float | None = None) -> socket.socket:
    """Waits for a Listener to take the name, and gives a socket to it."""
    return connected_socket(attempt_connect, c_string(name), timeout)


# Half a parcel would ruin the socket, so a transfer that has begun runs to its end in the background. If its caller is
# interrupted, the transfer is kept here, by socket and direction, for the next call on that socket.
cdef dict unfinished_transfers = {}


@cython.final
@cython.internal
cdef class Transfer:
    cdef BackgroundCall call
    cdef RawParcel parcel
    cdef object connection_watch

    cdef int keep(self, object key, object connection) except -1:
        unfinished_transfers[key] = self
        if type(connection).__weakrefoffset__:
            self.connection_watch = forget_when_dropped(connection, unfinished_transfers, key)
        return 0

    cdef int join_or_keep(self, object key, object connection, Deadline deadline) except -1:
        self.connection_watch = None
        try:
            return self.call.join(deadline, "the parcel of an interrupted call has not finished moving")
        except BaseException:
            self.keep(key, connection)
            raise


cdef Transfer start_transfer(CallFunction run, RawParcel parcel, int fd, Deadline deadline):
    cdef Transfer transfer = Transfer.__new__(Transfer)
    cdef int timeout_ms = whole_timeout(deadline)
    PyErr_CheckSignals()
    transfer.parcel = parcel
    transfer.call = call_in_background(run, 0 if parcel is None else parcel.id, fd, timeout_ms)
    return transfer


cdef tuple transfer_key(int fd, short direction):
    cdef struct_stat status
    if fstat(fd, &status) != 0:
        raise InvalidArgument(f"the socket's descriptor, {fd}, is not open")
    return status.st_dev, status.st_ino, direction


cdef int attempt_readable(object _, void *fd, int timeout_ms) except -1:
    return poll_once((<int *>fd)[0], POLLIN, timeout_ms)


cdef int attempt_writable(object _, void *argument, int timeout_ms) except -1:
    """A Unix socket takes a message until its buffer is full, though poll says so only up to a quarter of that."""
    cdef int fd = (<int *>argument)[0], queued, capacity
    cdef socklen_t size = sizeof(capacity)
    if getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &capacity, &size) != 0:
        return SN_OK  # The C library will say what is wrong with the descriptor.
    if ioctl(fd, TIOCOUTQ, &queued) == 0 and queued < capacity:
        return SN_OK
    return poll_once(fd, POLLOUT, timeout_ms)


cdef sn_status send_parcel(Call *call) noexcept nogil:
    return sn_parcel_send(sn_parcel(call.handle), call.socket, call.timeout_ms)


cdef sn_status receive_parcel(Call *call) noexcept nogil:
    return sn_parcel_receive(call.socket, call.timeout_ms, <sn_parcel *>&call.result)


cdef class ParcelCore:
    """The methods of Parcel that must not be interrupted after their last step."""

    def send(self, connection: object, timeout: float | None = None) -> None:
        """Sends the parcel over a Unix socket, such as one from Listener, connect or multiprocessing.Pipe.

        If Ctrl-C comes when part of the parcel has gone, the rest follows in the background.
        """
        cdef Deadline deadline = deadline_after(timeout)
        cdef RawParcel parcel = self._open()
        cdef int fd = connection.fileno()
        key = transfer_key(fd, POLLOUT)
        cdef Transfer transfer = unfinished_transfers.pop(key, None)
        if transfer is not None:
            transfer.join_or_keep(key, connection, deadline)
        wait_for(attempt_writable, None, &fd, deadline, "the peer has read nothing")
        transfer = start_transfer(send_parcel, parcel, fd, deadline)
        transfer.join_or_keep(key, connection, NO_DEADLINE)
        transfer.call.take_result()

    @classmethod
    def receive(cls, connection: object, timeout: float | None = None) -> object:
        """Takes the next parcel from a Unix socket. Raises Closed if the other side has closed its socket.

        If Ctrl-C comes while a parcel is arriving, the next call gives that parcel.
        """
        cdef Deadline deadline = deadline_after(timeout)
        cdef int fd = connection.fileno()
        key = transfer_key(fd, POLLIN)
        cdef Transfer transfer = unfinished_transfers.pop(key, None)
        if transfer is None:
            wait_for(attempt_readable, None, &fd, deadline, "no parcel has come")
            transfer = start_transfer(receive_parcel, None, fd, deadline)
            deadline = NO_DEADLINE  # The C library keeps the timeout from here on.
        transfer.join_or_keep(key, connection, deadline)
        if transfer.parcel is None:
            transfer.parcel = RawParcel()
            transfer.parcel.id = transfer.call.take_result()
        try:
            parcel = cls._from_raw(transfer.parcel)
            PyErr_CheckSignals()
        except (BadMessage, Unsupported):
            raise
        except BaseException:
            transfer.keep(key, connection)
            raise
        return parcel
