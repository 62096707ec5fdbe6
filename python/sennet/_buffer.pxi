# Buffers, and handing them to frameworks.

cdef tuple KINDS = ("device", "shared", "legacy", "pinned", "managed")  # in the order of sn_memory
cdef tuple ON_CPU = (_dlpack.CPU, 0)
cdef object write_capsule = _dlpack.write


cdef int attempt_buffer_synchronize(object memory, void *_, int timeout_ms) except -1:
    with nogil:
        return sn_buffer_synchronize((<Memory>memory).buffer, timeout_ms)


cdef enum Verdict:  # on a worker's frame. One that is still undecided when it goes is handed back.
    NOT_A_WORKERS, UNDECIDED, FINISHED, HANDED_BACK


@cython.final
@cython.internal
cdef class Counter:
    cdef long count


@cython.no_gc
@cython.final
@cython.internal
cdef class Memory:
    """Owns an sn_buffer. Every view and every array holds this, so the handle is released with the last of them."""

    cdef sn_buffer buffer
    cdef Device device
    cdef size_t size
    cdef uintptr_t address  # the last one that was asked for, or 0
    cdef bint read_only, pinned
    cdef bint is_constant  # a received frame that nobody can write, so no stream needs to wait for another
    cdef bint is_used  # by any stream
    cdef Verdict verdict
    cdef long exports
    cdef Counter held_frames  # of the consumer that received it, or None
    cdef set extra_streams  # those given to use_on(), on which work may be queued at any time

    cdef int describe(self) except -1:
        cdef sn_buffer_info info
        init_struct(&info)
        check(sn_buffer_describe(self.buffer, &info))
        self.device = device_with(info.device)
        self.size, self.read_only, self.pinned = info.size, info.read_only, info.kind == SN_MEMORY_PINNED
        return 0

    cdef void count_in(self, Counter held_frames) noexcept:
        self.held_frames = held_frames
        atomic_add(&held_frames.count, 1)
        atomic_add(&frames_in_process, 1)

    cdef bint on_host(self) noexcept:
        return self.pinned or self.device.is_soft

    cdef tuple dlpack_device(self):
        return ON_CPU if self.on_host() else self.device.in_dlpack

    cdef uintptr_t address_on(self, Stream stream, bint in_order) except? 0:
        """Notes that a stream uses the memory. With `in_order`, it first waits for the streams that used it before."""
        cdef void *address
        cdef sn_status status = SN_OK
        with nogil:
            if in_order and self.is_used and not self.is_constant:
                status = sn_stream_wait_buffer(sn_stream(stream.id), self.buffer)
            if status == SN_OK:
                status = sn_buffer_address(self.buffer, sn_stream(stream.id), &address)
        check(status)
        self.is_used, self.address = True, <uintptr_t>address
        return <uintptr_t>address

    cdef uintptr_t address_on_host(self) except? 0:
        cdef void *address
        if not self.is_constant:
            self.synchronize(None)
        if not self.pinned:
            return self.address_on(thread_stream(self.device), False)
        check(sn_buffer_host(self.buffer, &address))
        self.address = <uintptr_t>address
        return <uintptr_t>address

    cdef int synchronize(self, object timeout) except -1:
        return wait_for(attempt_buffer_synchronize, self, NULL, deadline_after(timeout))

    cdef int await_turn(self, Stream stream) except -1:
        """Waits on the host until work on `stream` could use the memory at once.

        If the stream did the waiting, every other buffer that it has used would have to wait too.
        """
        if self.is_used:
            self.synchronize(None)
        stream.synchronize()
        return 0

    def __dealloc__(self) -> None:
        if self.verdict == NOT_A_WORKERS:
            release(self.buffer.id)
        else:
            release_settled(self.buffer, self.verdict)
        if self.held_frames is not None:
            atomic_add(&self.held_frames.count, -1)
            atomic_add(&frames_in_process, -1)


cdef Memory slice_of(sn_buffer buffer, size_t offset, size_t size):
    cdef Memory part = Memory.__new__(Memory)
    with nogil:
        status = sn_buffer_slice(buffer, offset, size, &part.buffer)
    check(status)
    part.describe()
    return part


@cython.final
@cython.internal
cdef class HostArray:
    """Offers host memory to NumPy. NumPy's from_dlpack would make it read-only before version 2.2.5."""

    cdef Export export
    cdef readonly dict __array_interface__


cdef dict array_interface(object part, uintptr_t address, bint read_only):
    """Gives the keys that NumPy's array interface and CUDA's have in common."""
    _, offset, dtype, shape, strides = part
    return {
        "version": 3,
        "shape": shape,
        "typestr": _layout.typestr(dtype),
        "data": (address + offset, read_only),
        "strides": None if len(_layout.runs(dtype, shape, strides)) == 1 else strides,
    }


cdef uintptr_t export_to_streams(Export export, object numbers, bint in_order) except? 0:
    cdef uintptr_t address = 0
    for number in numbers:
        address = export.address_on(stream_with(export.memory.device, number), in_order)
    return address


cdef object capsule_of(Export export, tuple part, uintptr_t base, tuple device, bint copied, bint versioned):
    _, offset, dtype, shape, strides = part
    cdef uintptr_t address = 0 if 0 in shape else base + <uintptr_t>offset
    return write_capsule(export, address, device, dtype, shape, strides, export.memory.read_only, copied, versioned)


cdef class Buffer(Closing):
    """An array in memory that a device can reach, of unspecified content. Give it to any from_dlpack.

    `memory` is "shared", which other processes can map, or "device", "legacy", "pinned" or "managed". The memory lasts
    until the buffer, its views and the arrays made from them are all gone, and their work has finished.
    """

    cdef Memory memory
    cdef object part
    cdef Export interface_export  # for all users of __cuda_array_interface__, who hold this object and not an Export
    cdef Memory c_slice  # behind the c_handle of a view
    cdef object __weakref__

    def __init__(
        self, shape: object, dtype: object = "uint8", *, device: Device | int | None = None, memory: str = "shared"
    ) -> None:
        part = _layout.new_part("", 0, dtype, shape)
        if memory not in KINDS:
            raise InvalidArgument(f"the memory {memory!r} is not one of {', '.join(KINDS)}")
        cdef sn_memory kind = <sn_memory><int>KINDS.index(memory)
        cdef size_t size = max(1, min(_layout.size_of(part), 1 << 62))
        cdef sn_device on = as_device(device).handle
        cdef Memory made = Memory.__new__(Memory)
        with nogil:
            status = sn_buffer_create(on, kind, size, &made.buffer)
        check(status)
        made.describe()
        with cython.critical_section(self):
            check_new(self.part is not None)
            self.memory, self.part = made, part

    @staticmethod
    def from_c_handle(uint64_t handle, shape: object = None, dtype: object = "uint8", *, bint take=False) -> Buffer:
        """Makes a new reference to the sn_buffer with this `id`. With `take`, the given handle is then released.

        With no `shape`, the array has one dimension and fills the buffer.
        """
        cdef sn_buffer_info info
        init_struct(&info)
        check(sn_buffer_describe(sn_buffer(handle), &info))
        if shape is None:
            shape = info.size // _elements.ITEM_SIZES[_layout.dtype_name(dtype)]
        part = _layout.new_part("", 0, dtype, shape)
        _layout.check_within(part, info.size)
        cdef Memory memory = slice_of(sn_buffer(handle), 0, info.size)
        memory.is_used = True  # C code may have queued work on it.
        release(handle if take else 0)
        return view_of(memory, part)

    @property
    def c_handle(self) -> int:
        """The `id` of an sn_buffer. C code may use it while this object is open, and must not release it.

        It has the bytes that the array spans. For a frame or a loan, it is the whole frame.
        """
        cdef Memory memory = self.live(), spanned
        memory.is_used = True  # C code may queue work on it.
        if isinstance(self, Frame):
            return memory.buffer.id
        low, high = _layout.bounds(self.part)
        spanned = memory if (low, high) == (0, memory.size) else slice_of(memory.buffer, low, high - low)
        with cython.critical_section(self):
            if self.c_slice is None:
                self.c_slice = spanned
            spanned = self.c_slice
        return spanned.buffer.id

    cdef Memory memory_or_none(self):
        cdef Memory memory
        with cython.critical_section(self):
            memory = self.memory
        return memory

    cdef Memory live(self):
        cdef Memory memory = self.memory_or_none()
        if memory is None:
            raise BadHandle(f"the {type(self).__name__.lower()} has been closed, or published")
        return memory

    cdef object array(self):
        if self.part is None:
            self.live()
            keys = ", ".join(map(str, self.keys()))
            raise BufferError(
                "the frame holds several arrays; take them all with tree() or sennet.torch.tensors, or "
                f"one by its name: {keys}"
            )
        return self.part

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array().shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self.array().strides

    @property
    def dtype(self) -> str:
        return self.array().dtype

    @property
    def nbytes(self) -> int:
        return _layout.size_of(self.array())

    @property
    def device(self) -> Device:
        return self.live().device

    @property
    def read_only(self) -> bool:
        return self.live().read_only

    def view(self, shape: object, dtype: object = None, offset: int = 0, strides: object = None) -> Buffer:
        """Gives the same memory as another array, by default of the same type. `offset` and `strides` count bytes."""
        if dtype is None:
            dtype = self.part.dtype if self.part else "uint8"
        part = _layout.new_part("", offset + (self.part.offset if self.part else 0), dtype, shape, strides)
        cdef Memory memory = self.live()
        _layout.check_within(part, memory.size)
        return view_of(memory, part)

    def copy_from(self, array: object) -> None:
        """Copies an array of the same shape and type, from the GPU or the CPU, in any layout.

        A PyTorch or CuPy array on the GPU is copied on its framework's current stream. Any other copy has finished when
        this returns.
        """
        found = read_array(array, self.device)
        copy_into(self, found, found.gpu is None or isinstance(array, Buffer))

    def fill(self, uint8_t byte, stream: object = None) -> None:
        """Sets every byte, on a stream of any framework. With no stream, it has finished when this returns."""
        cdef Memory memory = self.live(), dense = dense_slice(self)
        cdef Stream on = thread_stream(memory.device) if stream is None else as_stream(memory.device, stream)
        if stream is None:
            memory.await_turn(on)
        memory.address_on(on, True)
        with nogil:
            status = sn_buffer_fill(dense.buffer, byte, sn_stream(on.id))
        check(status)
        if stream is None:
            on.finish_copy()

    def tobytes(self) -> bytes:
        """Waits for the buffer's work, and gives its elements in order."""
        cdef Buffer copy = copy_of(self, "pinned")
        return PyBytes_FromStringAndSize(<char *>copy.memory.address_on_host(), copy.nbytes)

    def use_on(self, stream: object) -> None:
        """Orders another stream behind the buffer's work, and keeps the memory until that stream is done with it too.

        Call it before using an array on a stream that was not current when the array was made.
        """
        cdef Memory memory = self.live()
        cdef Stream on = as_stream(memory.device, stream)
        memory.address_on(on, True)
        with cython.critical_section(memory):
            memory.extra_streams = {on, *(memory.extra_streams or ())}

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the streams that have used the memory."""
        self.live().synchronize(timeout)

    def torch(self, *, bint guard=True) -> object:
        """As torch.from_dlpack, but quicker, and a read-only buffer gives a tensor that refuses to be written.

        `guard=False` leaves that guard out.
        """
        return TensorMaker(guard).tensor(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.live().dlpack_device()

    def __dlpack__(
        self, *, stream: int | None = None, max_version: object = None, dl_device: object = None, copy: object = None
    ) -> object:
        cdef Buffer source = self
        device = self.live().dlpack_device()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != ON_CPU or copy is False:
                raise BufferError(f"the buffer is on DLPack device {device}, and can be copied only to the CPU")
            source, device = copy_of(self, "pinned"), ON_CPU
        elif copy:
            source = copy_of(self, "pinned" if self.live().pinned else "device")
        cdef tuple part = <tuple>source.array()
        if (reason := unfit_for_torch(part, device is ON_CPU)) is not None and is_called_by_torch():
            raise torch_refusal(reason)
        cdef Export export = export_of(source.live())
        cdef uintptr_t address
        if device is ON_CPU:
            if stream is not None and stream != -1:
                raise InvalidArgument(f"the array is on the CPU, which has no streams, but {stream!r} was given")
            address = export.memory.address_on_host()
        elif stream == -1:
            address = export_to_streams(export, _frameworks.current_streams(device[1]), source is not self)
        elif stream is None or (isinstance(stream, int) and stream >= 0):
            address = export.address_on(stream_with(export.memory.device, stream if stream and stream > 2 else 1), True)
        else:
            raise InvalidArgument(f"{stream!r} is not a stream in DLPack")
        cdef bint versioned = max_version is not None and max_version[0] >= 1
        return capsule_of(export, part, address, device, source is not self, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        cdef Memory memory = self.live()
        if memory.on_host() or self.part is None:
            raise AttributeError("only one array on a GPU has __cuda_array_interface__")
        if "torch" in sys.modules and (reason := unfit_for_torch(<tuple>self.part, True)) is not None:
            raise BufferError(f"{reason}, and this protocol hides who is asking; use another library's from_dlpack")
        with cython.critical_section(self):
            if self.interface_export is None:
                self.interface_export = export_of(memory)
        address = export_to_streams(self.interface_export, _frameworks.current_streams(memory.device.ordinal), True)
        cdef dict interface = array_interface(self.part, address, memory.read_only)
        interface["stream"] = None if memory.is_constant else _frameworks.LEGACY_STREAM
        if 0 in self.part.shape:
            interface["data"] = (0, memory.read_only)
        return interface

    def __array__(self, dtype: object = None, copy: bool | None = None) -> object:
        import numpy

        cdef Memory memory = self.live()
        if not memory.on_host():
            raise TypeError('the buffer is on a GPU; copy it with numpy.from_dlpack(buffer, device="cpu", copy=True)')
        cdef HostArray host = HostArray.__new__(HostArray)
        host.export = export_of(memory)
        host.__array_interface__ = array_interface(self.array(), memory.address_on_host(), memory.read_only)
        array = numpy.asarray(host).view(self.dtype)  # The interface gives the types of ml_dtypes as plain bytes.
        return numpy.asarray(array, dtype) if copy is None else numpy.array(array, dtype, copy=copy)

    def close(self) -> None:
        """Drops this reference to the memory. Views and arrays that were made from it stay valid."""
        self.drop_memory()

    cdef int drop_memory(self) except -1:
        with cython.critical_section(self):
            dropped = self.memory, self.c_slice
            self.memory = self.c_slice = None
        del dropped  # outside the critical section, since releasing can wait
        return 0

    def __repr__(self) -> str:
        cdef Memory memory = self.memory_or_none()
        holds = f"{self.part.dtype} {self.part.shape}" if self.part else "several arrays"
        where = "closed" if memory is None else f"{holds} on device {memory.device.ordinal}"
        return f"<sennet.{type(self).__name__}: {where}>"


cdef Buffer view_of(Memory memory, object part):
    cdef Buffer view = Buffer.__new__(Buffer)
    view.memory, view.part = memory, part
    return view


cdef Buffer bytes_view_of(Memory memory, size_t size):
    return view_of(memory, Part("", 0, "uint8", (size,), (1,)))


cdef object tensor_from_capsule = None, guard_tensor = None  # Each is imported when it is first needed.


cdef object import_guard():
    """Release 0.1.0 gave tensors with any PyTorch, so one that cannot have the guard only gets a warning."""
    try:
        from sennet._torch import guard
    except Unsupported as error:
        warnings.warn(f"{error}, or a write to a read-only tensor will fault the device", RuntimeWarning)
        return lambda tensor: tensor
    return guard


@cython.final
cdef class TensorMaker:
    """Makes PyTorch tensors on the current stream. It looks up once what they have in common."""

    cdef bint guards
    cdef Stream stream  # the current one on the last tensor's device

    def __cinit__(self, bint guard) -> None:
        global tensor_from_capsule, guard_tensor
        self.guards = guard
        if tensor_from_capsule is None:
            from torch._C import _from_dlpack as tensor_from_capsule
            meet_torch()
        if guard and guard_tensor is None:
            guard_tensor = import_guard()

    cpdef object tensor(self, Buffer buffer):
        cdef Memory memory = buffer.live()
        cdef tuple part = <tuple>buffer.array()
        if (reason := unfit_for_torch(part, memory.on_host())) is not None:
            raise torch_refusal(reason)
        cdef Export export = export_of(memory)
        cdef uintptr_t address
        if memory.on_host():
            device, address = ON_CPU, memory.address_on_host()
        else:
            if self.stream is None or self.stream.device is not memory.device:
                self.stream = stream_with(memory.device, _frameworks.torch_stream(memory.device.ordinal))
            device, address = memory.device.in_dlpack, export.address_on(self.stream, True)
        tensor = tensor_from_capsule(capsule_of(export, part, address, device, False, False))
        return guard_tensor(tensor) if self.guards and memory.read_only else tensor
