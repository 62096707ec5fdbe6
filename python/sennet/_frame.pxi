# Frames, and the parts in them.

@cython.final
@cython.internal
cdef class PackedLayout:
    """A Layout together with its parts as C structs.

    A producer or consumer keeps the last one, since the next frame's is usually the same.
    """

    cdef object layout
    cdef object only_part  # None if there are several
    cdef object tree_part  # the part that describes a tree, or None
    cdef dict parts
    cdef bytes records  # an array of sn_part
    cdef size_t size

    def __cinit__(self, size_t size, list parts, bytes records) -> None:
        self.size, self.records = size, records
        self.layout = Layout(size, tuple(parts))
        self.parts = {part.name: part for part in parts}
        self.only_part = None if len(parts) > 1 else parts[0] if parts else _layout.new_part("", 0, "uint8", size)
        self.tree_part = self.parts.get(_tree.DESCRIPTION)
        if self.tree_part is not None:
            self.only_part = None

    cdef bint matches(self, const sn_frame_info *info) except -1:
        cdef size_t length = len(self.records)
        if self.size != info.size or length != info.part_count * sizeof(sn_part):
            return False
        return memcmp(<char *>self.records, info.parts, length) == 0


cdef str counting_description(object parts):
    is_tree = any([part.name == _tree.DESCRIPTION for part in parts])
    return " with the description of its containers (`like=` makes room for that)" if is_tree else ""


cdef object outline_of = functools.lru_cache(maxsize=8)(_outline.Outline)  # Most frames repeat the one before.


cdef PackedLayout pack_layout(object layout, size_t frame_size):
    cdef sn_part packed
    cdef bytes name
    cdef list parts = [_layout.new_part(*part) for part in layout.parts], records = []
    if not 0 < layout.size <= frame_size:
        raise OutOfRange(
            f"the frame has {layout.size} bytes{counting_description(parts)}, "
            f"but the producer's frames hold 1 to {frame_size}"
        )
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
        packed.element = _elements.NUMBERS[part.dtype]
        for i in range(packed.rank):
            packed.shape[i], packed.strides[i] = part.shape[i], part.strides[i]
        records.append(PyBytes_FromStringAndSize(<char *>&packed, sizeof(packed)))
    return PackedLayout(layout.size, parts, b"".join(records))


cdef PackedLayout unpack_layout(const sn_frame_info *info):
    cdef const sn_part *part
    cdef list parts = []
    for part in info.parts[: info.part_count]:
        shape = tuple([part.shape[i] for i in range(part.rank)])
        strides = tuple([part.strides[i] for i in range(part.rank)])
        dtype = _elements.NAMES[<int>part.element]
        parts.append(Part(os.fsdecode(<bytes>part.name), part.offset, dtype, shape, strides))
    records = PyBytes_FromStringAndSize(<const char *>info.parts, info.part_count * sizeof(sn_part))
    return PackedLayout(info.size, parts, records)


cdef class Frame(Buffer):
    """A slot of a channel, holding one array or a tree of them. The slot is freed when it and its arrays are gone.

    A worker finishes its frame by leaving `with frame:` normally, by close(), or by asking its loop for the next one.
    """

    cdef PackedLayout packed
    cdef bint is_seen  # Its information has been read.
    cdef sn_frame_info info  # as received
    cdef object user_bytes
    cdef bytes description  # of a tree. A received frame's is fetched when it is first needed.
    cdef public int64_t time_ns

    def __init__(self, *arguments: object, **options: object) -> None:
        raise TypeError("frames come from Consumer.receive and Producer.loan")

    @property
    def sequence(self) -> int:
        """The frame's number, from 1, in the order of publishing. A loan has it once it is published."""
        self.is_seen = True
        return self.info.sequence

    @property
    def missed(self) -> int:
        """How many frames a `latest` consumer skipped just before this one."""
        return self.info.missed

    @property
    def deliveries(self) -> int:
        """1, plus the number of times that a worker has taken the frame and not finished it."""
        self.is_seen = True
        return self.info.deliveries

    @property
    def user(self) -> bytes:
        """The producer's own bytes, which travel with the frame."""
        with cython.critical_section(self):
            user, self.is_seen = self.user_bytes, True
        return user

    @user.setter
    def user(self, user: bytes) -> None:
        with cython.critical_section(self):
            self.user_bytes = user

    @property
    def layout(self) -> Layout:
        return self.packed.layout

    def _description(self) -> bytes | None:
        cdef bytes description
        with cython.critical_section(self):
            description = self.description
        if description is None and self.packed.tree_part is not None and not isinstance(self, Loan):
            description = download(self.live(), self.packed.tree_part)
            with cython.critical_section(self):
                self.description = description
        return description

    cdef object outline(self):
        """Gives None unless the frame holds a tree that needs a description."""
        if self.packed.tree_part is None or (description := self._description()) is None:
            return None
        return outline_of(description, tuple([name for name in self.packed.parts if name != _tree.DESCRIPTION]))

    def _is_one_array(self) -> bool:
        return self.packed.only_part is not None

    def _leaf(self, name: str) -> Buffer:
        return view_of(self.live(), self.packed.parts[name])

    def tree(self) -> object:
        """Gives what was sent, with a Buffer for each array: the same containers, or a single Buffer."""
        if (outline := self.outline()) is not None:
            return outline.whole(self._leaf)
        if self.part is not None and not self.part.name:
            return view_of(self.live(), self.part)
        return {name: self._leaf(name) for name in self.packed.parts}

    def keys(self) -> list[object]:
        """Gives the keys of the outermost container, or its indices if it is a list or a tuple."""
        outline = self.outline()
        return list(self.packed.parts if outline is None else outline.children)

    def items(self) -> list[tuple[object, object]]:
        return [(key, self[key]) for key in self.keys()]

    def __iter__(self) -> object:
        return iter(self.keys())

    def __getitem__(self, key: object) -> object:
        outline = self.outline()
        return view_of(self.live(), self.packed.parts[key]) if outline is None else outline.child(key, self._leaf)

    def __reduce__(self) -> object:
        raise TypeError(
            "a frame cannot be pickled, since its slot belongs to the channel; open a Consumer in the other process, "
            "or give multiprocessing a copy: sennet.Parcel({'frame': frame}, copy=True)"
        )

    def raw(self) -> Buffer:
        """Gives the whole frame as an array of bytes, whatever it holds."""
        return bytes_view_of(self.live(), self.packed.size)

    def close(self) -> None:
        """Drops this reference to the slot, and finishes a worker's frame. Its views and arrays stay valid."""
        settle(self, FINISHED)

    def hand_back(self) -> None:
        """Closes a worker's frame unfinished. It is delivered again once its views and arrays are gone too."""
        if self.live().verdict == NOT_A_WORKERS:
            raise InvalidArgument("this is not a worker's frame, so nobody else could get it; close it")
        settle(self, HANDED_BACK)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        settle(self, FINISHED if kind is None else HANDED_BACK)


cdef Frame empty_frame():
    """Gives a frame for the library to receive into."""
    cdef Frame frame = Frame.__new__(Frame)
    frame.memory = Memory.__new__(Memory)
    init_struct(&frame.info)
    return frame


cdef class Loan(Frame):
    """A frame to write. Leaving its `with` block with no exception publishes it, with its `user` and `time_ns`."""

    cdef sn_producer producer

    def publish(self, *, bint check_arrays=True) -> int:
        """Hands the frame to the consumers, behind the work queued on it, and gives its sequence number.

        It is refused while an array made from the loan is alive, since a write to that would change a published frame.
        """
        cdef Memory memory = self.live()
        cdef int expected = self.interface_export is not None
        if check_arrays and memory.exports > expected:
            gc.collect()
            if memory.exports > expected:
                raise BufferError(
                    "an array made from this loan is still alive, and could change the frame after it is published; "
                    "`del` it and its views first"
                )
        if not memory.is_used and (self.description is None or len(self.packed.parts) > 1):
            raise InvalidArgument("nothing has written to the loan; make an array of it, or use copy_from")
        if self.description is not None:
            upload(
                slice_of(memory.buffer, self.packed.tree_part.offset, len(self.description)),
                <uintptr_t><char *>self.description,
                ((len(self.description), 1),),
                thread_stream(memory.device),
            )
        given = self.user
        cdef bytes user = given if type(given) is bytes else _description.as_bytes(given, "user")
        cdef uint64_t sequence
        cdef sn_frame_info info
        init_struct(&info)
        info.size, info.time_ns = self.packed.size, self.time_ns
        info.parts = <const sn_part *><char *>self.packed.records
        info.part_count = len(self.packed.records) // sizeof(sn_part)
        info.user, info.user_size = <char *>user, len(user)
        with nogil:
            status = sn_producer_publish_numbered(self.producer, memory.buffer, &info, &sequence)
        if status == SN_LIMIT and self.description is not None and "max_parts" in (message := last_error()):
            raise Limit(f"{message}; a tree takes a part for each array, and one for its description")
        check(status)
        self.info.sequence = sequence
        self.drop_memory()
        return sequence

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if kind is None and self.memory_or_none() is not None:
                self.publish()
        finally:
            self.drop_memory()
