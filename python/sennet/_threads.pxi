# The binding's own threads. Each starts when it is first needed.

# A daemon thread that is inside a framework's destructor when Python exits aborts the process. So our threads hold this
# lock while they drop objects, and exiting takes it for good.
cdef object dropping = threading.Lock()
atexit.register(dropping.acquire, timeout=1)


def start_daemon(function: object, *arguments: object) -> None:
    """Starts a daemon thread. Unlike threading.Thread.start, this cannot be interrupted half-way."""
    try:
        _thread.start_new_thread(function, arguments)
    except RuntimeError as error:
        raise Limit(f"{error}; raise the limit on processes and threads (ulimit -u)") from None


# Calls in the background.
#
# A few C calls cannot be cut into short attempts. Such a call runs on a thread with no Python state, while its caller
# waits in a way that Ctrl-C can end. An interrupted call runs on to its end.

cdef struct Call:
    sn_status (*run)(Call *) noexcept nogil
    uint64_t handle
    uint64_t result  # a new handle, which is released unless the caller takes it
    int socket  # the call's own descriptor, or -1
    int timeout_ms
    sn_status status
    char message[4096]
    PyThread_type_lock unfinished
    long references  # the thread's and the BackgroundCall's

ctypedef sn_status (*CallFunction)(Call *) noexcept nogil


cdef void unref_call(Call *call) noexcept nogil:
    if atomic_add(&call.references, -1) == 0:
        sn_release_if_live(&call.result)
        PyThread_free_lock(call.unfinished)
        free(call)


cdef void run_call(void *argument) noexcept nogil:
    cdef Call *call = <Call *>argument
    call.status = call.run(call)
    snprintf(call.message, sizeof(call.message), "%s", sn_last_error())
    if call.socket >= 0:
        close_descriptor(call.socket)
    PyThread_release_lock(call.unfinished)
    unref_call(call)


cdef int attempt_join(object _, void *call, int timeout_ms) except -1:
    with nogil:
        if not PyThread_acquire_lock_timed((<Call *>call).unfinished, timeout_ms * 1000, False):
            return SN_TIMEOUT
        PyThread_release_lock((<Call *>call).unfinished)
    return SN_OK


@cython.final
@cython.internal
cdef class BackgroundCall:
    cdef Call *call

    cdef int join(self, Deadline deadline, str failure=None) except -1:
        return wait_for(attempt_join, None, self.call, deadline, failure)

    cdef uint64_t take_result(self) except? 0:
        """Once the call has finished, raises its failure or gives the handle that it made."""
        if self.call.status != SN_OK:
            raise error_for(self.call.status, self.call.message.decode(errors="replace"))
        cdef uint64_t result = self.call.result
        self.call.result = 0
        return result

    def __dealloc__(self) -> None:
        if self.call:
            unref_call(self.call)


cdef BackgroundCall call_in_background(CallFunction run, uint64_t handle, int socket=-1, int timeout_ms=0):
    """The call gets a duplicate of `socket`, since the user may close the original while it runs."""
    cdef BackgroundCall started = BackgroundCall.__new__(BackgroundCall)
    cdef PyThread_type_lock unfinished = PyThread_allocate_lock()
    cdef Call *call = <Call *>calloc(1, sizeof(Call)) if unfinished else NULL
    if not call:
        if unfinished:
            PyThread_free_lock(unfinished)
        raise MemoryError
    call.run, call.handle, call.timeout_ms, call.unfinished, call.references = run, handle, timeout_ms, unfinished, 1
    started.call = call
    call.socket = duplicate(socket) if socket >= 0 else -1
    call.references += 1
    PyThread_acquire_lock(unfinished, True)
    if PyThread_start_new_thread(run_call, call) == PYTHREAD_INVALID_THREAD_ID:
        with nogil:
            run_call(call)  # At the limit on threads, the call still works, though Ctrl-C has to wait for it.
    return started


# Owners of wrapped memory.
#
# A Python object that owns memory must live for as long as the C library uses that memory. The library says that it has
# finished on threads that must not wait for the GIL. So they put the owner on a list, and a thread of ours drops it.

cdef struct OwnerNode:
    PyObject *owner
    OwnerNode *next

cdef OwnerNode *owners_to_drop = NULL
cdef PyThread_type_lock owners_lock = PyThread_allocate_lock()
cdef sem_t owner_count
sem_init(&owner_count, 0, 0)
cdef object dropper_is_started = threading.Lock()


cdef OwnerNode *hold_owner(object owner) except NULL:
    """Keeps `owner` alive until the node is passed to drop_owner_later."""
    if dropper_is_started.acquire(False):
        try:
            start_daemon(_drop_owners)
        except Limit:
            dropper_is_started.release()
            raise
    cdef OwnerNode *node = <OwnerNode *>calloc(1, sizeof(OwnerNode))
    if not node:
        raise MemoryError
    Py_INCREF(owner)
    node.owner = <PyObject *>owner
    return node


cdef void drop_owner_later(void *node) noexcept nogil:
    global owners_to_drop
    PyThread_acquire_lock(owners_lock, True)
    (<OwnerNode *>node).next, owners_to_drop = owners_to_drop, <OwnerNode *>node
    PyThread_release_lock(owners_lock)
    sem_post(&owner_count)


def _drop_owners() -> None:
    global owners_to_drop
    cdef OwnerNode *node
    while True:
        with nogil:
            while sem_wait(&owner_count) != 0:
                pass
            PyThread_acquire_lock(owners_lock, True)
            node, owners_to_drop = owners_to_drop, owners_to_drop.next
            PyThread_release_lock(owners_lock)
        with dropping:
            Py_DECREF(<object>node.owner)
        free(node)
