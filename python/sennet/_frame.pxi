# Frames, and the parts in them.

cdef list ELEMENTS = []
while sn_element_name(<sn_element><int>len(ELEMENTS)):
    ELEMENTS.append(sn_element_name(<sn_element><int>len(ELEMENTS)).decode())


@cython.final
@cython.internal
cdef class Plan:
    """A layout, both as Python and as C see it. An end keeps its last, since the next frame's is usually the same."""

    cdef object layout, whole
    cdef dict parts
    cdef bytes packed
    cdef size_t size

    cdef int settle(self, size_t size, list parts) except -1:
        self.size = size
        self.layout = Layout(size, tuple(parts))
        self.parts = {part.name: part for part in parts}
        self.whole = None if len(parts) > 1 else parts[0] if parts else _layout.new_part("", 0, "uint8", size)
        return 0


cdef Plan plan_to_send(object layout, size_t frame_size):
    cdef Plan plan = Plan.__new__(Plan)
    cdef sn_part packed
    cdef bytes name
    cdef list parts = [_layout.new_part(*part) for part in layout.parts], records = []
    if not 0 < layout.size <= frame_size:
        raise OutOfRange(f"the frame has {layout.size} bytes, but the producer's hold 1 to {frame_size}")
    for part in parts:
        _layout.check_within(part, layout.size)
        name = c_string(part.name)
        if <size_t>len(name) >= sizeof(packed.name):
            raise Limit(f"the name {part.name!r} has {len(name)} bytes, and the limit is {sizeof(packed.name) - 1}")
        if part.strides and (min(part.strides) < 0 or max(part.strides) == 0):
            raise InvalidArgument(f"a frame's strides cannot be negative or all zero, as {part.strides} are")
        memset(&packed, 0, sizeof(packed))
        memcpy(packed.name, <char *>name, len(name))
        packed.offset, packed.rank = part.offset, len(part.shape)
        packed.element = <sn_element><int>ELEMENTS.index(part.dtype)
        for i in range(packed.rank):
            packed.shape[i], packed.strides[i] = part.shape[i], part.strides[i]
        records.append(PyBytes_FromStringAndSize(<char *>&packed, sizeof(packed)))
    plan.packed = b"".join(records)
    plan.settle(layout.size, parts)
    return plan


cdef Plan plan_received(const sn_frame_info *info, Plan last):
    cdef size_t size = info.part_count * sizeof(sn_part)
    if last is not None and last.size == info.size and <size_t>len(last.packed) == size:
        if memcmp(<char *>last.packed, info.parts, size) == 0:
            return last
    cdef Plan plan = Plan.__new__(Plan)
    cdef const sn_part *part
    cdef list parts = []
    for part in info.parts[: info.part_count]:
        shape = tuple([part.shape[i] for i in range(part.rank)])
        strides = tuple([part.strides[i] for i in range(part.rank)])
        parts.append(Part(os.fsdecode(<bytes>part.name), part.offset, ELEMENTS[<int>part.element], shape, strides))
    plan.packed = PyBytes_FromStringAndSize(<const char *>info.parts, size)
    plan.settle(info.size, parts)
    return plan


cdef class Frame(Buffer):
    """A slot of a channel: one array, or several by name. It goes back when it and its arrays are all gone."""

    cdef Plan plan
    cdef public object user
    cdef public int64_t time_ns
    cdef readonly uint64_t sequence, missed

    def __init__(self, *arguments: object, **options: object) -> None:
        raise TypeError("frames come from Consumer.receive and Producer.loan")

    @property
    def layout(self) -> Layout:
        return self.plan.layout

    def keys(self) -> list[str]:
        return list(self.plan.parts)

    def items(self) -> list[tuple[str, Buffer]]:
        return [(name, self[name]) for name in self.plan.parts]

    def __iter__(self) -> object:
        return iter(self.plan.parts)

    def __getitem__(self, name: str) -> Buffer:
        return view_of(self.live(), self.plan.parts[name])

    def raw(self) -> Buffer:
        """The whole frame as an array of bytes, whatever it holds."""
        return view_of(self.live(), Part("", 0, "uint8", (self.plan.size,), (1,)))


cdef class Loan(Frame):
    """A frame to write. Leaving its `with` block publishes it, with its `user` and `time_ns`, unless that raises."""

    cdef sn_producer producer

    def publish(self, *, bint check_arrays=True) -> None:
        """Hands the frame to the consumers, behind the work queued on it.

        It is refused while an array made from the loan is alive, since a write to that would change a published frame.
        """
        cdef Memory memory = self.live()
        cdef int expected = self.lent is not None
        if check_arrays and memory.exports > expected:
            gc.collect()
            if memory.exports > expected:
                raise BufferError(
                    "an array made from this loan is still alive, and could change the frame after it is published; "
                    "`del` it and its views first"
                )
        if not memory.used:
            raise InvalidArgument("nothing has written to the loan; make an array of it, or use copy_from")
        cdef bytes user = memoryview(self.user).tobytes()
        cdef sn_frame_info info
        memset(&info, 0, sizeof(info))
        info.struct_size, info.size, info.time_ns = sizeof(info), self.plan.size, self.time_ns
        info.parts = <const sn_part *><char *>self.plan.packed
        info.part_count = len(self.plan.packed) // sizeof(sn_part)
        info.user, info.user_size = <char *>user, len(user)
        with nogil:
            status = sn_producer_publish(self.producer, memory.buffer, &info)
        check(status)
        self.memory = None

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if kind is None and self.memory is not None:
                self.publish()
        finally:
            self.close()
