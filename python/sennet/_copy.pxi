# Copying an array of any layout into a buffer with no gaps, in one pass.

cdef struct Runs:  # as in kernels.cu
    uint64_t counts[9]
    int64_t strides[9]
    uint32_t rank
    uint32_t word


cdef Runs runs_of(tuple runs, uintptr_t to, uintptr_t source) except *:
    """Describes a copy in the widest words that the addresses, the strides and the innermost run allow."""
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


cdef bytes KERNELS_PATH = os.fsencode(_files.KERNELS)
cdef const char *kernels_path = KERNELS_PATH


cdef sn_status load_gather(Call *call) noexcept nogil:
    cdef sn_library library
    cdef sn_status status = sn_library_load_file(sn_device(call.handle), kernels_path, &library)
    if status == SN_OK:
        status = sn_library_kernel(library, "gather", <sn_kernel *>&call.result)
    sn_release_if_live(&library)
    return status


cdef int preload_gather(Device device, bint must_load=False) except -1:
    """Loading a kernel can wait for the device to be idle, so a producer does it at its start.

    A producer may never need the kernel, so a failure is raised only with `must_load`.
    """
    if device.gather.id:
        return 0
    cdef BackgroundCall loading = call_in_background(load_gather, device.handle.id)
    loading.join(NO_DEADLINE)
    if must_load or loading.call.status == SN_OK:
        device.gather.id = loading.take_result()
    return 0


cdef int gather_on_gpu(uintptr_t to, uintptr_t source, size_t size, Runs box, Stream stream) except -1:
    cdef size_t words = size // box.word
    cdef sn_launch_config config
    init_struct(&config)
    config.grid[0], config.block[0] = <uint32_t>min((words + 255) // 256, 1 << 16), 256
    cdef sn_arg[4] arguments
    arguments[0] = sn_arg(&to, sizeof(to), SN_ARG_VALUE)
    arguments[1] = sn_arg(&source, sizeof(source), SN_ARG_VALUE)
    arguments[2] = sn_arg(&words, sizeof(words), SN_ARG_VALUE)
    arguments[3] = sn_arg(&box, sizeof(box), SN_ARG_VALUE)
    cdef Device device = as_device(stream.device)
    preload_gather(device, True)
    with nogil:
        status = sn_launch(device.gather, &config, sn_stream(stream.id), sn_args(&arguments[0], 4))
    return check(status)


cdef int copy_dense(Memory to, Memory source, uintptr_t address, Stream stream) except -1:
    """Copies from an address in one of our buffers. Unlike the kernel, this is as quick at any alignment."""
    cdef Memory run = slice_of(source.buffer, address - source.address, to.size)
    with nogil:
        status = sn_buffer_copy(to.buffer, run.buffer, sn_stream(stream.id))
    return check(status)


cdef int upload(Memory to, uintptr_t source, tuple runs, Stream stream) except -1:
    """Copies from host memory, which has been read when this returns. A dense copy also waits for the stream."""
    cdef Buffer staging
    cdef uintptr_t packed
    cdef Runs box
    if len(runs) == 1:
        with nogil:
            status = sn_buffer_upload(to.buffer, <void *>source, to.size, sn_stream(stream.id))
        return check(status)
    staging = Buffer(to.size, device=to.device, memory="pinned")
    packed, box = staging.memory.address_on_host(), runs_of(runs, 0, source)
    with nogil:
        gather_on_host(<char *>packed, <char *>source, &box, box.rank - 1)
        status = sn_buffer_copy(to.buffer, staging.memory.buffer, sn_stream(stream.id))
    return check(status)


cdef bytes download(Memory memory, object part):
    """Gives the bytes that a part of a received frame spans."""
    low, high = _layout.bounds(part)
    cdef Memory spanned = slice_of(memory.buffer, low, high - low)
    cdef Stream stream = thread_stream(memory.device)
    cdef bytes fetched = PyBytes_FromStringAndSize(NULL, spanned.size)
    cdef char *to = fetched
    with nogil:
        status = sn_buffer_download(to, spanned.buffer, spanned.size, sn_stream(stream.id))
    check(status)
    return fetched


cdef Memory dense_slice(Buffer buffer):
    _, offset, dtype, shape, strides = buffer.array()
    cdef tuple runs = _layout.runs(dtype, shape, strides)
    cdef Memory memory = buffer.live()
    if len(runs) > 1:  # It may have no gaps in another order, as with channels_last.
        runs = _layout.runs(*_layout.permuted(buffer.part, _layout.memory_order(buffer.part))[2:])
    if memory.read_only:
        raise Denied("the buffer is read-only; copy it to one of your own")
    if len(runs) > 1:
        raise Unsupported(f"the buffer is not dense, with strides of {strides}; write to it through a framework")
    return slice_of(memory.buffer, offset, runs[0][0])


def read_array(array: object, device: Device | int | None) -> object:
    """Describes any framework's array. `device` is assumed for an address that no GPU knows."""
    cdef bint is_constant = isinstance(array, Buffer) and (<Buffer>array).live().is_constant
    if isinstance(array, Buffer) and not is_constant:
        array.synchronize()  # On the host, for the reason that Memory.await_turn gives.
    found = _arrays.read(array, lambda ordinal: thread_stream(as_device(ordinal)).handle)
    if isinstance(array, Buffer) and not (<Buffer>array).live().pinned:
        # DLPack shows the software device's memory as the CPU's.
        found = found._replace(gpu=array.device.ordinal, memory=(<Buffer>array).live())
    if found.gpu == -1:
        place = allocation_at(found.part.offset)
        found = found._replace(gpu=place[0].ordinal if place else as_device(device).ordinal)
    elif any_region_has_slept and found.gpu is not None:
        allocation_at(found.part.offset)  # This refuses a region that is asleep, where a copy would fault the device.
    if sleeping_attachments and (exported_from := exported_at(found.part.offset, 1)) is not None:
        memory = (<Buffer>exported_from).live()
        memory.address_on(thread_stream(memory.device), False)  # This refuses an attachment that is asleep.
    if is_constant and found.gpu is not None:
        # The frame cannot change, and its slot waits for this stream. So a copy of it need not be waited for.
        found = found._replace(stream=thread_stream(as_device(found.gpu)).handle)
    return found


def read_arrays(flat: object, dict leaves not None, device: Device | int | None) -> dict:
    """Describes some of a tree's leaves. An error begins with the leaf's path."""
    cdef dict arrays = {}
    for name, leaf in leaves.items():
        try:
            array = arrays[name] = read_array(leaf, device)
            if len(array.part.shape) > SN_MAX_RANK:
                raise Limit(f"the array has {len(array.part.shape)} dimensions, and the limit is {SN_MAX_RANK}")
        except Exception as error:
            raise _tree.at_path(error, flat.path(name)) from None
    return arrays


def copy_into(Buffer buffer not None, array: object, bint finish=False) -> None:
    """Queues a copy of what read_array described. With `finish`, or if nothing else protects the source, it waits too.

    A wait for earlier work comes before the copy is queued, so Ctrl-C there leaves the buffer as it was.
    """
    target, source = buffer.array(), array.part
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        raise InvalidArgument(
            f"the array is {source.dtype} {source.shape}, but the buffer is {target.dtype} {target.shape}"
        )
    cdef Memory memory = buffer.live(), to = dense_slice(buffer)
    if len(_layout.runs(target.dtype, target.shape, target.strides)) > 1:
        source = _layout.permuted(source, _layout.memory_order(target))
    cdef Device device = memory.device
    if array.gpu not in (None, device.ordinal):
        raise InvalidArgument(f"the array is on device {array.gpu}, but the buffer is on device {device.ordinal}")
    cdef Stream stream = thread_stream(device) if array.stream is None else stream_with(device, array.stream)
    cdef tuple runs = _layout.runs(source.dtype, source.shape, source.strides)
    finish |= len(runs) == 1 if array.gpu is None else array.stream is None
    if finish:
        memory.await_turn(stream)
    cdef uintptr_t address = memory.address_on(stream, True) + target.offset
    low, high = _layout.bounds(source)
    if to.size == 0:
        return
    if low < address + to.size and address < high:
        raise InvalidArgument("the array overlaps the buffer; copy it through a third")
    if array.gpu is None:
        upload(to, source.offset, runs, stream)
    elif len(runs) == 1 and array.memory is not None:
        copy_dense(to, array.memory, source.offset, stream)
    else:
        gather_on_gpu(address, source.offset, to.size, runs_of(runs, address, source.offset), stream)
    if finish:
        stream.finish_copy()


cdef Buffer copy_of(Buffer buffer, str memory):
    cdef Buffer copy = Buffer(buffer.shape, buffer.dtype, device=buffer.device, memory=memory)
    copy.copy_from(buffer)
    return copy
