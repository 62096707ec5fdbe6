# The store, call for call. _store.py builds on this.
#
# A call is made once, with its whole timeout, so that it keeps its place among the waiters and never repeats a copy.
# The C library asks keep_waiting whether to go on, and Python's signal handlers run there.

cdef tuple ENTRY_STATES = ("current", "parked", "old", "making")  # in the order of sn_entry_state
cdef sn_uuid NO_UUID


cdef c_bool keep_waiting(void *_) noexcept with gil:
    """A handler's exception stays set, for check_store, or for a C extension that has made the call."""
    return run_signal_handlers() == 0


cdef int check_store(sn_status status, Callbacks callbacks=None) except -1:
    """Raises what ended a call. If Ctrl-C came after a change was sent, its cause is an OutcomeUnknown."""
    try:
        raise_if_set()
    except BaseException as error:
        if status == SN_OUTCOME_UNKNOWN:
            raise error from error_for(status, last_error())
        raise
    if callbacks is not None:
        callbacks.raise_error()
    return check(status)


cdef int milliseconds(object timeout) except -2:
    return whole_timeout(deadline_after(timeout))


cdef sn_status call_make(void *argument, sn_parcel *out) noexcept with gil:
    cdef Callbacks callbacks = <Callbacks>argument
    try:
        callbacks.made = callbacks.make()
        if callbacks.made.is_borrowed:
            raise InvalidArgument("the store takes over the parcel that is made, so wrap its handle with take=True")
        out.id = callbacks.made.id
        return SN_OK
    except BaseException as error:
        callbacks.error = error
        return SN_INTERRUPTED


cdef void note_entry(const sn_entry_info *entry, void *found) noexcept with gil:
    device = uuid_text(entry.device) if memcmp(&entry.device, &NO_UUID, sizeof(NO_UUID)) else None
    holders = tuple([entry.holders[i] for i in range(entry.holder_count)])
    state = ENTRY_STATES[entry.state]
    (<list>found).append((entry.key.decode(), entry.version, state, entry.size, device, entry.writable != 0, holders))


cdef int attempt_server_wait(object server, void *_, int timeout_ms) except -1:
    with nogil:
        status = sn_store_server_wait(sn_store_server((<Handle>server).id), timeout_ms)
    if status == SN_BAD_HANDLE:
        raise Interrupted("the server was closed")
    return status


cdef class StoreServer(Handle):
    """Serves a store on threads of this process, until it is closed. `max_bytes` limits the GPU memory in the store.

    Each allocation in the store takes one of the process's descriptors, and each client two.
    """

    def __init__(self, name: object = None, *, max_bytes: int | None = None, group: int | None = None) -> None:
        cdef sn_store_server_options options
        init_struct(&options)
        options.allow_group, options.group, options.max_bytes = group is not None, group or 0, max_bytes or 0
        cdef bytes path = None if name is None else c_string(name)
        cdef const char *c_path = NULL if path is None else <char *>path
        check_new(self.id != 0)
        with nogil:
            status = sn_store_server_create(c_path, &options, <sn_store_server *>&self.id)
        check(status)

    def wait(self, timeout: float | None = None) -> None:
        """Raises the cause once the server cannot go on, as when its name is lost, or else Timeout."""
        wait_for(attempt_server_wait, self, NULL, deadline_after(timeout))


cdef int attempt_open_store(object path, void *store, int timeout_ms) except -1:
    cdef const char *c_path = NULL if path is None else <char *><bytes>path
    with nogil:
        return sn_store_open(c_path, timeout_ms, <sn_store *>store)


cdef class StoreCore(Handle):
    """The calls under Store, and those of its methods that must not be interrupted after their last step."""

    def _open(self, name: object, timeout: float | None) -> None:
        check_new(self.id != 0)
        wait_for(attempt_open_store, None if name is None else c_string(name), &self.id, deadline_after(timeout))
        check(sn_store_set_wait_callback(sn_store(self.id), keep_waiting, NULL))

    def put(
        self,
        key: str,
        items: object,
        *,
        metadata: object = None,
        bint in_place=False,
        bint writable=False,
        replaces: int | None = None,
        timeout: float | None = None,
    ) -> int:
        """Stores a snapshot of a Parcel, or of a tree of arrays and plain values, and gives the key's new version.

        `in_place` stores shared memory itself, which you must never write again. `writable` lets readers write to it.
        With `replaces`, the put raises InUse unless that is the key's current version, where 0 stands for none.
        """
        cdef bytes text = utf8(key, "key")
        cdef const char *c_key = text
        cdef int timeout_ms = milliseconds(timeout)
        cdef sn_put_options options
        init_struct(&options)
        options.writable, options.replaces = writable, 0 if replaces is None else replaces or SN_STORE_MISSING
        cdef RawParcel parcel
        parcel, options.in_place = self._parcel_to_put(items, metadata, in_place)
        cdef uint64_t version
        with nogil:
            status = sn_store_put(sn_store(self.id), c_key, sn_parcel(parcel.id), &options, timeout_ms, &version)
        check_store(status)
        return version

    def remove(self, key: str, *, timeout: float | None = None) -> None:
        """Its holders keep what they have. A missing key is NotFound."""
        self.change(sn_store_remove, key, timeout)

    def park(self, key: str, *, timeout: float | None = None) -> None:
        """Moves the key to host memory, which frees the GPU's once its holders let go. The next get brings it back."""
        self.change(sn_store_park, key, timeout)

    cdef int change(self, sn_status (*call)(sn_store, const char *, int) noexcept nogil, key, timeout) except -1:
        cdef bytes text = utf8(key, "key")
        cdef const char *c_key = text
        cdef int timeout_ms = milliseconds(timeout)
        with nogil:
            status = call(sn_store(self.id), c_key, timeout_ms)
        return check_store(status)

    def _get(self, key: str, uint64_t newer_than, timeout: float | None) -> tuple[RawParcel, int]:
        cdef bytes text = utf8(key, "key")
        cdef const char *c_key = text
        cdef int timeout_ms = milliseconds(timeout)
        cdef RawParcel got = RawParcel()
        cdef uint64_t version
        with nogil:
            status = sn_store_get(sn_store(self.id), c_key, newer_than, timeout_ms, <sn_parcel *>&got.id, &version)
        check_store(status)
        return got, version

    def _get_or_make(self, key: str, make: object, timeout: float | None) -> tuple[RawParcel, int]:
        cdef bytes text = utf8(key, "key")
        cdef const char *c_key = text
        cdef int timeout_ms = milliseconds(timeout)
        cdef Callbacks callbacks = Callbacks.__new__(Callbacks)
        callbacks.make = make
        cdef RawParcel got = RawParcel()
        cdef uint64_t version
        with nogil:
            status = sn_store_get_or_make(
                sn_store(self.id), c_key, call_make, <void *>callbacks, timeout_ms, <sn_parcel *>&got.id, &version
            )
        check_store(status, callbacks)
        return got, version

    def _load(
        self, key: str, path: object, device: object, filter: object, progress: object, timeout: float | None
    ) -> tuple[RawParcel, int]:
        cdef bytes key_text = utf8(key, "key"), path_text = c_string(path)
        cdef const char *c_key = key_text
        cdef const char *c_path = path_text
        cdef int timeout_ms = milliseconds(timeout)
        cdef sn_device on = as_device(device).handle
        cdef sn_load_options options
        cdef Callbacks callbacks = prepare_load(&options, filter, progress)
        cdef RawParcel got = RawParcel()
        cdef uint64_t version
        with nogil:
            status = sn_store_load(
                sn_store(self.id), c_key, on, c_path, &options, timeout_ms, <sn_parcel *>&got.id, &version
            )
        check_store(status, callbacks)
        return got, version

    def _entries(self, timeout: float | None) -> list[tuple]:
        cdef int timeout_ms = milliseconds(timeout)
        cdef list found = []
        with nogil:
            status = sn_store_list(sn_store(self.id), timeout_ms, note_entry, <void *>found)
        check_store(status)
        return found

    def _stats(self, timeout: float | None) -> tuple:
        cdef int timeout_ms = milliseconds(timeout)
        cdef sn_store_stats stats
        init_struct(&stats)
        with nogil:
            status = sn_store_observe(sn_store(self.id), timeout_ms, &stats)
        check_store(status)
        sizes = stats.device_bytes, stats.parked_bytes, stats.max_bytes or None
        return stats.process, stats.key_count, stats.client_count, *sizes

    cdef int watch(self, bytes key, uint64_t newer_than) except -1:
        cdef const char *c_key = key
        cdef int fd
        with nogil:
            status = sn_store_watch(sn_store(self.id), c_key, newer_than, &fd)
        check(status)
        return fd

    async def _when_newer(self, key: str, uint64_t newer_than, call: object, timeout: float | None) -> object:
        """Lets the event loop run until the key has a newer version, and then awaits a call with a timeout of 0."""
        import asyncio

        cdef Deadline deadline = deadline_after(timeout)
        cdef int fd
        while True:
            fd = self.watch(utf8(key, "key"), newer_than)
            try:
                await _sleep_until_readable(fd, milliseconds_left(deadline, 3600) / 1000.0)
            finally:
                close_descriptor(fd)
            try:
                return await call()
            except BadHandle as error:
                raise Interrupted(str(error)) from None
            except (Timeout, NotFound) as error:
                if deadline.timeout == 0:
                    raise
                if seconds() >= deadline.at:
                    raise Timeout(str(error)) from None
            await asyncio.sleep(0.01)  # The version has gone again, or another client is bringing it back.
