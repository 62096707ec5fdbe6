# Copying an array of any layout into a dense buffer, in one pass.

cdef struct Runs:  # as in kernels.cu
    uint64_t counts[9]
    int64_t strides[9]
    uint32_t rank
    uint32_t word


cdef Runs runs_of(tuple runs, uintptr_t to, uintptr_t source) except *:
    """Takes the widest word that the addresses, the strides and the innermost run allow."""
    cdef Runs box
    memset(&box, 0, sizeof(box))
    cdef uint64_t bits = 16 | to | source | <uint64_t>runs[0][0]
    for box.counts[box.rank], box.strides[box.rank] in runs:
        bits |= <uint64_t>box.strides[box.rank] if box.rank else 0
        box.rank += 1
    box.word = <uint32_t>(bits & (~bits + 1))
    box.counts[0] //= box.word
    box.strides[0] = box.word
    return box


cdef inline void copy_run(char *to, const char *source, size_t size, uint64_t count, int64_t stride) noexcept nogil:
    cdef uint64_t i
    for i in range(count):
        memcpy(to + i * size, source + <int64_t>i * stride, size)


cdef char *gather_on_host(char *to, const char *source, const Runs *box, uint32_t axis) noexcept nogil:
    cdef size_t size = box.counts[0] * box.word
    cdef uint64_t i, count = box.counts[axis]
    cdef int64_t stride = box.strides[axis]
    if axis > 1:
        for i in range(count):
            to = gather_on_host(to, source + <int64_t>i * stride, box, axis - 1)
        return to
    # With a constant size, the compiler makes each memcpy one move.
    if size == 1:
        copy_run(to, source, 1, count, stride)
    elif size == 2:
        copy_run(to, source, 2, count, stride)
    elif size == 4:
        copy_run(to, source, 4, count, stride)
    else:
        copy_run(to, source, size, count, stride)
    return to + count * size


cdef int load_gather(Device device) except -1:
    """Loading can wait for the device to be idle, so a producer does it at its start."""
    cdef sn_library library
    cdef sn_kernel kernel
    if device.gather.id or device.is_soft:
        return 0
    cdef bytes path = os.fsencode(os.path.join(os.path.dirname(_layout.__file__), "kernels.ptx"))
    cdef const char *c_path = path
    with nogil:
        status = sn_library_load_file(device.handle, c_path, &library)
        if status == SN_OK:
            status = sn_library_kernel(library, "gather", &kernel)
        sn_release_if_live(&library)
    check(status)
    device.gather = kernel
    return 0


cdef int gather_on_gpu(uintptr_t to, uintptr_t source, size_t size, Runs box, Stream stream) except -1:
    cdef size_t words = size // box.word
    cdef sn_launch_config config
    memset(&config, 0, sizeof(config))
    config.struct_size = sizeof(config)
    config.grid[0], config.block[0] = <uint32_t>min((words + 255) // 256, 1 << 16), 256
    cdef sn_arg[4] arguments
    arguments[0] = sn_arg(&to, sizeof(to), SN_ARG_VALUE)
    arguments[1] = sn_arg(&source, sizeof(source), SN_ARG_VALUE)
    arguments[2] = sn_arg(&words, sizeof(words), SN_ARG_VALUE)
    arguments[3] = sn_arg(&box, sizeof(box), SN_ARG_VALUE)
    cdef Device device = as_device(stream.device)
    load_gather(device)
    with nogil:
        status = sn_launch(device.gather, &config, stream.stream, sn_args(&arguments[0], 4))
    return check(status)


cdef int upload(Memory to, uintptr_t source, tuple runs, Stream stream) except -1:
    """The source is finished with on return."""
    cdef Buffer staging
    cdef uintptr_t packed
    cdef Runs box
    if len(runs) == 1:
        with nogil:
            status = sn_buffer_upload(to.buffer, <void *>source, to.size, stream.stream)
        return check(status)
    staging = Buffer(to.size, device=to.device, memory="pinned")
    packed, box = staging.memory.address_on_host(), runs_of(runs, 0, source)
    with nogil:
        gather_on_host(<char *>packed, <char *>source, &box, box.rank - 1)
        status = sn_buffer_copy(to.buffer, staging.memory.buffer, stream.stream)
    return check(status)


cdef Memory dense_slice(Buffer buffer):
    _, offset, dtype, shape, strides = buffer.array()
    cdef tuple runs = _layout.runs(dtype, shape, strides)
    if buffer.live().read_only:
        raise Denied("the buffer is read-only; copy it to one of your own")
    if len(runs) > 1:
        raise Unsupported(f"the buffer is not dense, with strides of {strides}; write to it through a framework")
    return buffer.memory.slice(offset, runs[0][0])


def read_array(array: object, device: Device | int | None) -> object:
    """Describes any framework's array, for use on a device."""
    found = _arrays.read(array, lambda: own_stream(as_device(device)).handle)
    if found.gpu == -1:
        place = allocation_at(found.part.offset)
        found = found._replace(gpu=place[0].ordinal if place else as_device(device).ordinal)
    if isinstance(array, Buffer) and found.gpu is not None and (<Buffer>array).live().settled:
        found = found._replace(stream=own_stream(as_device(device)).handle)  # It knows that stream, and cannot change.
    return found


def copy_into(Buffer buffer not None, array: object) -> None:
    target, source = buffer.array(), array.part
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise InvalidArgument(
            f"the array is {source.dtype} {source.shape}, but the buffer is {target.dtype} {target.shape}"
        )
    cdef Memory memory = buffer.live(), to = dense_slice(buffer)
    cdef Device device = memory.device
    if array.gpu not in (None, device.ordinal):
        raise InvalidArgument(f"the array is on device {array.gpu}, but the buffer is on device {device.ordinal}")
    cdef Stream stream = own_stream(device) if array.stream is None else stream_with(device, array.stream)
    cdef uintptr_t address = memory.address_on(stream, True) + target.offset
    cdef tuple runs = _layout.runs(source.dtype, source.shape, source.strides)
    low, high = _layout.bounds(source)
    if to.size == 0:
        return
    if low < address + to.size and address < high:
        raise InvalidArgument("the array overlaps the buffer; copy it through a third")
    if array.gpu is None:
        upload(to, source.offset, runs, stream)
        return
    gather_on_gpu(address, source.offset, to.size, runs_of(runs, address, source.offset), stream)
    if array.stream is None:  # Nothing else would keep its owner from changing it.
        stream.synchronize()


cdef Buffer copy_of(Buffer buffer, str memory):
    cdef Buffer copy = Buffer(buffer.shape, buffer.dtype, device=buffer.device, memory=memory)
    copy.copy_from(buffer)
    return copy
