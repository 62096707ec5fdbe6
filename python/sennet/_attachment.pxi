# A store's key at fixed addresses. _store.py makes a mapping of this.
#
# A move also waits for streams, where the C library does not call keep_waiting. So a move is a series of attempts.

cdef int attempt_update(object attachment, void *version, int timeout_ms) except -1:
    with nogil:
        status = sn_attached_update(sn_attached((<Handle>attachment).id), timeout_ms, <uint64_t *>version)
    raise_if_set()
    return status


cdef int attempt_wake(object attachment, void *version, int timeout_ms) except -1:
    with nogil:
        status = sn_attached_wake(sn_attached((<Handle>attachment).id), timeout_ms, <uint64_t *>version)
    raise_if_set()
    return status


cdef int attempt_sleep(object attachment, void *_, int timeout_ms) except -1:
    with nogil:
        return sn_attached_sleep(sn_attached((<Handle>attachment).id), timeout_ms)


@cython.final
@cython.internal
cdef class Watch:
    """A descriptor that becomes readable once a key has a version above `version`."""

    cdef int fd
    cdef uint64_t version

    def __cinit__(self, StoreCore store, object key, uint64_t version) -> None:
        self.fd, self.version = -1, version
        self.fd = store.watch(utf8(key, "key"), version)

    def __dealloc__(self) -> None:
        if self.fd >= 0:
            close_descriptor(self.fd)


cdef class AttachmentCore(Handle):
    """The calls under Attachment, and those of its methods that must not be interrupted after their last step."""

    cdef StoreCore store
    cdef set extra_streams  # those given to use_on()
    cdef uint64_t last_version
    cdef readonly object key  # Cython's str would refuse a subclass, such as a StrEnum.
    cdef Watch watch  # for try_update
    cdef readonly Device device

    def _attach(self, StoreCore store not None, key: str, device: object, timeout: float | None) -> list[str]:
        """Gives the names of the tensors."""
        cdef bytes text = utf8(key, "key")
        cdef const char *c_key = text
        cdef int timeout_ms = milliseconds(timeout)
        cdef sn_device on = sn_device(0) if device is None else as_device(device).handle
        check_new(self.id != 0)
        self.store, self.key, self.extra_streams = store, key, set()
        with nogil:
            status = sn_store_attach(sn_store(store.id), c_key, on, timeout_ms, <sn_attached *>&self.id)
        check_store(status)
        cdef RawParcel parcel
        parcel, self.last_version = self._parcel()
        indices = {name: index for name, index in parcel.indices().items() if parcel.item(index).kind == SN_ITEM_BUFFER}
        check(sn_device_find(parcel.item(min(indices.values())).device, &on))
        self.device = device_with(on)
        self.add_current_streams()
        return list(indices)

    def _parcel(self) -> tuple[RawParcel, int]:
        cdef RawParcel mapped = RawParcel()
        cdef uint64_t version
        with nogil:
            status = sn_attached_parcel(sn_attached(self.id), <sn_parcel *>&mapped.id, &version)
        check(status)
        return mapped, version

    def _tensor(self, name: str) -> Buffer:
        cdef bytes text = c_string(name)
        cdef const char *c_name = text
        cdef Memory memory = Memory.__new__(Memory)
        cdef sn_tensor_info tensor
        init_struct(&tensor)
        with nogil:
            status = sn_attached_get_tensor(sn_attached(self.id), c_name, &memory.buffer, &tensor)
        check(status)
        return tensor_in(memory, &tensor)

    @property
    def version(self) -> int | None:
        """The version that is mapped, or None while the attachment is asleep."""
        cdef uint64_t version
        status = sn_attached_parcel(sn_attached(self.id), NULL, &version)
        if status == SN_NOT_FOUND:
            return None
        check(status)
        return version

    cdef Stream add_stream(self, Stream stream):
        with nogil:
            status = sn_attached_use_on(sn_attached(self.id), sn_stream(stream.id))
        check(status)
        return stream

    cdef list add_current_streams(self):
        """Tells the C library of the frameworks' current streams. It follows them while the result is held."""
        numbers = () if self.device.is_soft else _frameworks.current_streams(self.device.ordinal)
        return [self.add_stream(stream_with(self.device, number)) for number in numbers]

    def use_on(self, stream: object) -> None:
        """Makes update and sleep wait for this stream too, such as one on which a captured graph is replayed."""
        self.extra_streams.add(self.add_stream(as_stream(self.device, stream)))

    def update(self, timeout: float | None = None) -> int:
        """Waits for a newer version, maps it at the same addresses, and gives its number.

        It first waits for the work that is queued on the current streams, and on those that have used the arrays. If it
        raises, the old version is still mapped. A version with other names, types or shapes is Unsupported.
        """
        return self.move(attempt_update, timeout)

    def try_update(self) -> bool:
        """Updates if the store has told of a newer version, and says whether it did. Call it between requests.

        After the first call, one that finds no news waits for nothing. An attachment that is asleep stays so.
        """
        cdef Watch watch = self.watch
        if watch is not None and watch.version == self.last_version and poll_once(watch.fd, POLLIN, 0) == SN_TIMEOUT:
            return False
        if self.version is None:
            return False
        try:
            self.update(0)
        except (Timeout, NotFound):
            return False
        finally:
            self.renew_watch()
        return True

    cdef int renew_watch(self) except -1:
        try:
            self.watch = Watch(self.store, self.key, self.last_version)
        except BadHandle:  # The store has been closed, so each call must ask the server.
            self.watch = None
        return 0

    def close(self) -> None:
        self.watch = None
        Handle.close(self)

    async def update_async(self, timeout: float | None = None) -> int:
        """As update, but the event loop runs until there is a newer version. The store must still be open."""
        import asyncio

        async def update_now() -> int:
            # Bringing a parked key back is a long copy. The move stays here, since it waits for this thread's streams.
            _held = await asyncio.to_thread(self.store._get, self.key, self.last_version, 0)
            return self.update(0)

        return await self.store._when_newer(self.key, self.last_version, update_now, timeout)

    def sleep(self, timeout: float | None = None) -> None:
        """Unmaps the memory and lets go of the version, but keeps the addresses. Use no array of it until wake."""
        sleeping_attachments.add(self.id)
        self.move(attempt_sleep, timeout)

    def wake(self, timeout: float | None = None) -> int:
        """Maps the key's current version at the same addresses again, and gives its number."""
        return self.move(attempt_wake, timeout)

    cdef object move(self, Attempt attempt, object timeout):
        cdef uint64_t version = 0
        _held = self.add_current_streams()
        wait_for(attempt, self, &version, deadline_after(timeout), None, 1.0)
        if version:
            sleeping_attachments.discard(self.id)
        self.last_version = max(self.last_version, version)  # Another thread may have moved it further.
        return version
