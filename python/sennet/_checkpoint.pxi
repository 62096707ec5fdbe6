# Loading and saving checkpoints, and the Python functions that the C library calls on the way.

@cython.final
@cython.internal
cdef class Callbacks:
    """The user's functions for one C call. An exception in one of them cancels the call, which then raises it."""

    cdef object filter, progress, make
    cdef object error
    cdef RawParcel made

    cdef int raise_error(self) except -1:
        error, self.error = self.error, None
        if error is not None:
            raise error
        return 0


cdef c_bool call_filter(const char *name, void *argument) noexcept with gil:
    """A filter cannot cancel a load. After an exception, the first report of progress does."""
    cdef Callbacks callbacks = <Callbacks>argument
    try:
        return callbacks.error is None and bool(callbacks.filter(PyUnicode_DecodeFSDefault(name)))
    except BaseException as error:
        callbacks.error = error
        return False


cdef c_bool call_progress(uint64_t done, uint64_t total, void *argument) noexcept with gil:
    """Every load and save has this, since it is also where Python's signal handlers run."""
    cdef Callbacks callbacks = <Callbacks>argument
    try:
        if callbacks.error is None and callbacks.progress is not None:
            callbacks.progress(done, total)
        PyErr_CheckSignals()
    except BaseException as error:
        callbacks.error = error
    return callbacks.error is None


cdef Callbacks prepare_load(sn_load_options *options, object filter, object progress):
    """Fills in the options, which are valid while the result is held."""
    cdef Callbacks callbacks = Callbacks.__new__(Callbacks)
    callbacks.filter, callbacks.progress = filter, progress
    init_struct(options)
    options.progress, options.argument = call_progress, <void *>callbacks
    if filter is not None:
        options.filter = call_filter
    return callbacks


def load(path: object, device: Device | int | None, filter: object, progress: object, bint read_only) -> RawParcel:
    cdef sn_load_options options
    cdef Callbacks callbacks = prepare_load(&options, filter, progress)
    options.read_only = read_only
    cdef bytes text = c_string(path)
    cdef const char *c_path = text
    cdef sn_device on = as_device(device).handle
    cdef RawParcel loaded = RawParcel()
    with nogil:
        status = sn_parcel_load(on, c_path, &options, <sn_parcel *>&loaded.id)
    callbacks.raise_error()
    check(status)
    return loaded


def save(items: object, path: object, metadata: object = None, *, progress: object = None) -> None:
    """Writes a Parcel, or a tree of arrays and values, to one safetensors file. If it raises, the file is as it was.

    `metadata` adds strings to those of a Parcel. `progress(done, total)` is told the bytes, and cancels by raising.
    """
    from sennet._parcel import parcel_to_save

    cdef bytes text = c_string(path)
    cdef const char *c_path = text
    cdef RawParcel parcel = parcel_to_save(items, metadata)
    cdef Callbacks callbacks = Callbacks.__new__(Callbacks)
    callbacks.progress = progress
    cdef sn_save_options options
    init_struct(&options)
    options.progress, options.argument = call_progress, <void *>callbacks
    with nogil:
        status = sn_parcel_save_with(sn_parcel(parcel.id), c_path, &options)
    callbacks.raise_error()
    check(status)
