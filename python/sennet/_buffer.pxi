# Buffers, and handing them to frameworks.

cdef tuple KINDS = ("device", "shared", "legacy", "pinned", "managed")  # in the order of sn_memory
cdef tuple ON_CPU = (_dlpack.CPU, 0)
cdef object write_capsule = _dlpack.write


@cython.no_gc
@cython.final
@cython.internal
cdef class Memory:
    """Owns an sn_buffer. Every view and every array holds it, so the handle goes with the last of them."""

    cdef sn_buffer buffer
    cdef Device device
    cdef size_t size
    cdef bint read_only, pinned
    cdef bint settled  # a received frame that nobody can write, so no stream needs to wait for another
    cdef bint used
    cdef int exports
    cdef Tally tally
    cdef set named  # the streams of use_on(), whose work may be queued at any time

    cdef int describe(self) except -1:
        cdef sn_buffer_info info
        info.struct_size = sizeof(info)
        check(sn_buffer_describe(self.buffer, &info))
        self.device = device_with(info.device)
        self.size, self.read_only, self.pinned = info.size, info.read_only, info.kind == SN_MEMORY_PINNED
        return 0

    cdef bint on_host(self) noexcept:
        return self.pinned or self.device.is_soft

    cdef uintptr_t address_on(self, Stream stream, bint in_order) except? 0:
        """Notes that a stream uses the memory. `in_order` puts it behind the others that have."""
        cdef void *address
        if in_order and self.used and not self.settled:
            with nogil:
                status = sn_stream_wait_buffer(stream.stream, self.buffer)
            check(status)
        check(sn_buffer_address(self.buffer, stream.stream, &address))
        self.used = True
        return <uintptr_t>address

    cdef uintptr_t address_on_host(self) except? 0:
        cdef void *address
        if not self.settled:
            self.synchronize(None)
        if not self.pinned:
            return self.address_on(own_stream(self.device), False)
        check(sn_buffer_host(self.buffer, &address))
        return <uintptr_t>address

    cdef int synchronize(self, object timeout) except -1:
        cdef Wait wait = begin_wait(timeout)
        while True:
            with nogil:
                status = sn_buffer_synchronize(self.buffer, wait.slice_ms)
            if not goes_on(&wait, status):
                return 0

    cdef Memory slice(self, size_t offset, size_t size):
        cdef Memory part = Memory.__new__(Memory)
        check(sn_buffer_slice(self.buffer, offset, size, &part.buffer))
        part.describe()
        return part

    def __dealloc__(self) -> None:
        sn_release_if_live(&self.buffer)
        if self.tally is not None:
            self.tally.count -= 1


@cython.final
@cython.internal
cdef class Tally:
    cdef size_t count


@cython.no_gc
@cython.final
@cython.internal
cdef class Export:
    """What an array holds. The memory goes first, so that its release is queued on streams that are still open."""

    cdef Memory memory
    cdef list streams

    def __dealloc__(self) -> None:
        self.memory.exports -= 1
        self.memory = None


cdef Export export_of(Memory memory):
    cdef Export export = Export.__new__(Export)
    export.memory, export.streams = memory, []
    memory.exports += 1
    return export


cdef uintptr_t lend_to(Export export, object numbers, bint in_order) except? 0:
    cdef Stream stream
    cdef uintptr_t address = 0
    for number in numbers:
        stream = stream_with(export.memory.device, number)
        address = export.memory.address_on(stream, in_order)
        if stream not in export.streams:
            export.streams.append(stream)
    return address


cdef class Buffer(Closing):
    """An array in memory that a device can reach, of unspecified content. Give it to any from_dlpack.

    `memory` is "shared", which other processes can map, or "device", "legacy", "pinned" or "managed". The memory lasts
    until the buffer, its views and the arrays made from them are all gone, and their work has finished.
    """

    cdef Memory memory
    cdef object part
    cdef Export lent  # to whoever has read __cuda_array_interface__, which holds this object and tells us nothing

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
        self.memory, self.part = made, part

    cdef Memory live(self):
        if self.memory is None:
            raise BadHandle(f"the {type(self).__name__.lower()} has been closed, or published")
        return self.memory

    cdef object array(self):
        if self.part is None:
            self.live()
            raise BufferError(f"the frame holds several arrays; take one by its name: {', '.join(self.keys())}")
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
        """The same memory as another array, by default of the same type. `offset` and `strides` count bytes."""
        if dtype is None:
            dtype = self.part.dtype if self.part else "uint8"
        part = _layout.new_part("", offset + (self.part.offset if self.part else 0), dtype, shape, strides)
        _layout.check_within(part, self.live().size)
        return view_of(self.memory, part)

    def copy_from(self, array: object) -> None:
        """Copies an array of the same shape and type, from the GPU or the CPU, in any layout.

        A PyTorch or CuPy array on the GPU is copied on its framework's current stream. Any other is copied on return.
        """
        found = read_array(array, self.device)
        if found.gpu is None:
            self.synchronize()  # The upload's own wait would not yield to a signal.
        copy_into(self, found)
        if found.gpu is None or isinstance(array, Buffer):
            own_stream(self.device).synchronize()

    def fill(self, uint8_t byte, stream: object = None) -> None:
        """Sets every byte, on a stream of any framework, or with none before it returns."""
        cdef Memory memory = self.live(), dense = dense_slice(self)
        cdef Stream on = own_stream(memory.device) if stream is None else as_stream(memory.device, stream)
        memory.address_on(on, True)
        with nogil:
            status = sn_buffer_fill(dense.buffer, byte, on.stream)
        check(status)
        if stream is None:
            on.synchronize()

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
        memory.named = {on, *(memory.named or ())}

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for the streams that have used the memory."""
        self.live().synchronize(timeout)

    def torch(self, *, bint guard=True) -> object:
        """As torch.from_dlpack, but quicker, and a read-only buffer gives a tensor that refuses to be written.

        That costs microseconds in each operation on it, which `guard=False` spares.
        """
        import torch

        cdef Memory memory = self.live()
        for stride in self.array().strides:
            if stride < 0:
                raise BufferError("PyTorch has no negative strides; copy the array to a dense buffer first")
        stream = None if memory.on_host() else _frameworks.torch_stream(memory.device.ordinal)
        tensor = torch.from_dlpack(self.__dlpack__(stream=stream))
        if not (guard and memory.read_only):
            return tensor
        from sennet._torch import ReadOnlyTensor

        return tensor.as_subclass(ReadOnlyTensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return ON_CPU if self.live().on_host() else (_dlpack.CUDA, self.memory.device.ordinal)

    def __dlpack__(
        self, *, stream: int | None = None, max_version: object = None, dl_device: object = None, copy: object = None
    ) -> object:
        cdef Buffer source = self
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != ON_CPU or copy is False:
                raise BufferError(f"the buffer is on DLPack device {device}, and can be copied only to the CPU")
            source, device = copy_of(self, "pinned"), ON_CPU
        elif copy:
            source = copy_of(self, "pinned" if self.memory.pinned else "device")
        _, offset, dtype, shape, strides = source.array()
        cdef Export export = export_of(source.live())
        cdef uintptr_t address
        if device is ON_CPU:
            if stream is not None and stream != -1:
                raise InvalidArgument(f"the array is on the CPU, which has no streams, but {stream!r} was given")
            address = export.memory.address_on_host()
        elif stream == -1:
            address = lend_to(export, _frameworks.current_streams(device[1]), source is not self)
        elif stream is None or (isinstance(stream, int) and stream >= 0):
            address = lend_to(export, (stream if stream and stream > 2 else 1,), True)
        else:
            raise InvalidArgument(f"{stream!r} is not a stream in DLPack")
        return write_capsule(
            export,
            address + offset if 0 not in shape else 0,
            device,
            dtype,
            shape,
            strides,
            export.memory.read_only,
            source is not self,
            max_version is not None and max_version[0] >= 1,
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        cdef Memory memory = self.live()
        if memory.on_host() or self.part is None:
            raise AttributeError("only one array on a GPU has __cuda_array_interface__")
        if self.lent is None:
            self.lent = export_of(memory)
        _, offset, dtype, shape, strides = self.part
        address = lend_to(self.lent, _frameworks.current_streams(memory.device.ordinal), True)
        return {
            "version": 3,
            "shape": shape,
            "typestr": _layout.typestr(dtype),
            "data": (address + offset if 0 not in shape else 0, memory.read_only),
            "strides": None if len(_layout.runs(dtype, shape, strides)) == 1 else strides,
            "stream": None if memory.settled else _frameworks.LEGACY_STREAM,
        }

    def __array__(self, dtype: object = None, copy: bool | None = None) -> object:
        import numpy

        if not self.live().on_host():
            raise TypeError('the buffer is on a GPU; copy it with numpy.from_dlpack(buffer, device="cpu", copy=True)')
        # NumPy's DLPack lacks the types that ml_dtypes adds.
        name, size = self.dtype, _dlpack.ITEM_SIZES[self.dtype]
        bits = self if _layout.typestr(name)[1] != "V" else self.view(self.shape, f"uint{8 * size}", 0, self.strides)
        array = numpy.from_dlpack(bits).view(name)
        return numpy.asarray(array, dtype) if copy is None else numpy.array(array, dtype, copy=copy)

    def close(self) -> None:
        """Lets go of the memory. Views and arrays that were made from it stay valid."""
        self.memory = None

    def __repr__(self) -> str:
        holds = f"{self.part.dtype} {self.part.shape}" if self.part else "several arrays"
        where = "closed" if self.memory is None else f"{holds} on device {self.memory.device.ordinal}"
        return f"<sennet.{type(self).__name__}: {where}>"


cdef Buffer view_of(Memory memory, object part):
    cdef Buffer view = Buffer.__new__(Buffer)
    view.memory, view.part = memory, part
    return view
