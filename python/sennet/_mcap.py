"""MCAP files that are whole after every append, written and read in bounded memory.

The `mcap` package encodes the records. Its Writer is not used, because it copies each message several times, and
keeps every chunk's index in memory. Nor are its readers, which give nothing of a chunk that is cut off.
"""

import contextlib
import io
import os
import stat
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream
from mcap.writer import MCAP0_MAGIC as MAGIC

CHUNK_SIZE = 1 << 20  # A chunk is closed once it has this many bytes.
MAX_CHANNELS = 0xFFFF
OPCODES = frozenset(Opcode)
PREFIX = struct.Struct("<BQ")  # of every record: its opcode, and the length of the rest
CHUNK_HEAD = struct.Struct("<BQQQQIIQ")  # what precedes the records of an uncompressed chunk
MESSAGE_HEAD = struct.Struct("<BQHIQQ")  # what precedes a message's data
FOOTER = struct.Struct("<BQQQ")  # up to its CRC
TAIL_SIZE = FOOTER.size + 4 + len(MAGIC)


class BadFile(Exception):
    """The message goes on from the file's name, as in "is empty"."""


class Message(NamedTuple):
    channel: int
    pieces: list[bytes | memoryview]  # of its data, which are written without being joined


def encode(*some: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in some:
        record.write(builder)
    return bytes(builder.end())


class OpenChunk:
    def __init__(self, offset: int, time: int) -> None:
        self.offset, self.start_time, self.end_time, self.size, self.crc = offset, time, time, 0, 0
        self.entries: dict[int, list[tuple[int, int]]] = {}  # each channel's times and offsets

    def add(self, channel: int, time: int, pieces: list[bytes | memoryview]) -> None:
        self.entries.setdefault(channel, []).append((time, self.size))
        self.end_time = time
        for piece in pieces:
            self.size, self.crc = self.size + len(piece), zlib.crc32(piece, self.crc)

    def head(self) -> bytes:
        length = CHUNK_HEAD.size - PREFIX.size + self.size
        return CHUNK_HEAD.pack(Opcode.CHUNK, length, self.start_time, self.end_time, self.size, self.crc, 0, self.size)


class Writer:
    """Writes to an empty file. The chunks' indexes wait in `folder`, in a file with no name."""

    def __init__(self, file: io.FileIO, folder: str, library: str) -> None:
        self.file, self.size = file, 0
        self.chunk_indexes = tempfile.TemporaryFile(dir=folder)
        self.chunk: OpenChunk | None = None
        self.schemas: list[records.Schema] = []
        self.channels: list[records.Channel] = []
        self.counts: dict[int, int] = {}
        self.chunk_count = self.start_time = self.end_time = 0
        self.write(MAGIC + encode(records.Header("", library)))

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            count = os.pwrite(self.file.fileno(), view, offset)
            view, offset = view[count:], offset + count

    def write(self, data: bytes | memoryview) -> None:
        self.write_at(self.size, data)
        self.size += len(data)

    def add_schema(self, name: str, encoding: str, data: bytes) -> int:
        self.schemas.append(records.Schema(id=len(self.schemas) + 1, name=name, encoding=encoding, data=data))
        self.close_chunk()
        self.write(encode(self.schemas[-1]))
        return len(self.schemas)

    def add_channel(self, topic: str, schema: int, metadata: dict[str, str]) -> int:
        """The record goes between chunks, so that a reader finds it quickly in a file with no summary."""
        if len(self.channels) == MAX_CHANNELS:
            raise BadFile(f"has reached MCAP's limit of {MAX_CHANNELS} channels; go on in another file")
        encoding = self.schemas[schema - 1].encoding
        self.channels.append(records.Channel(len(self.channels) + 1, topic, encoding, metadata, schema))
        self.close_chunk()
        self.write(encode(self.channels[-1]))
        return len(self.channels)

    def append(self, messages: list[Message], time: int, sequence: int) -> None:
        """Writes messages, whose time must not go back, and then extends the chunk over them.

        A kill between the two leaves them outside any chunk, which MCAP allows.
        """
        if self.chunk is None:
            self.chunk = OpenChunk(self.size, time)
            self.write(self.chunk.head())
        for channel, data in messages:
            length = MESSAGE_HEAD.size - PREFIX.size + sum(map(len, data))
            pieces = [MESSAGE_HEAD.pack(Opcode.MESSAGE, length, channel, sequence % (1 << 32), time, time), *data]
            for piece in pieces:
                self.write(piece)
            self.chunk.add(channel, time, pieces)
            self.counts[channel] = self.counts.get(channel, 0) + 1
        self.start_time, self.end_time = self.start_time or time, time
        self.write_at(self.chunk.offset, self.chunk.head())
        if self.chunk.size >= CHUNK_SIZE:
            self.close_chunk()

    def close_chunk(self) -> None:
        chunk, self.chunk = self.chunk, None
        if chunk is None:
            return
        chunk_end, offsets = self.size, {}
        for channel, entries in chunk.entries.items():
            offsets[channel] = self.size
            self.write(encode(records.MessageIndex(channel, entries)))
        index = records.ChunkIndex(
            chunk_start_offset=chunk.offset,
            chunk_length=chunk_end - chunk.offset,
            compression="",
            compressed_size=chunk.size,
            uncompressed_size=chunk.size,
            message_start_time=chunk.start_time,
            message_end_time=chunk.end_time,
            message_index_offsets=offsets,
            message_index_length=self.size - chunk_end,
        )
        self.chunk_indexes.write(encode(index))
        self.chunk_count += 1

    def finish(self) -> None:
        """Writes the summary and the footer, and waits for the disk."""
        self.close_chunk()
        self.write(encode(records.DataEnd(0)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self.channels),
            channel_message_counts=self.counts,
            chunk_count=self.chunk_count,
            message_count=sum(self.counts.values()),
            message_start_time=self.start_time,
            message_end_time=self.end_time,
            metadata_count=0,
            schema_count=len(self.schemas),
        )
        self.chunk_indexes.seek(0)
        groups: dict[Opcode, Iterable[bytes]] = {
            Opcode.SCHEMA: map(encode, self.schemas),
            Opcode.CHANNEL: map(encode, self.channels),
            Opcode.STATISTICS: [encode(statistics)],
            Opcode.CHUNK_INDEX: iter(lambda: self.chunk_indexes.read(CHUNK_SIZE), b""),
        }
        summary_start, crc, offsets = self.size, 0, []
        for opcode, pieces in groups.items():
            start = self.size
            for piece in pieces:
                self.write(piece)
                crc = zlib.crc32(piece, crc)
            offsets.append(records.SummaryOffset(opcode, start, self.size - start))
        tail = encode(*offsets) + FOOTER.pack(Opcode.FOOTER, FOOTER.size + 4 - PREFIX.size, summary_start, self.size)
        self.write(tail + struct.pack("<I", zlib.crc32(tail, crc)) + MAGIC)
        os.fsync(self.file.fileno())
        self.chunk_indexes.close()


@contextlib.contextmanager
def decoding(offset: int) -> Iterator[None]:
    """Blames the file for whatever a decoder raises. Each library has its own exceptions for bad bytes."""
    try:
        yield
    except (BadFile, OSError):
        raise
    except Exception as error:
        raise BadFile(f"is corrupt in the record at byte {offset}: {str(error) or type(error).__name__}") from None


class Reader:
    """Reads a file in the order in which it was written. Of a file that is cut off, it gives the whole records."""

    def __init__(self, file: IO[bytes]) -> None:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise BadFile("is not a regular file; save it to one first")
        self.file, self.size = file, status.st_size
        self.offset = 0  # of the record, or the chunk, that was read last
        if not MAGIC.startswith(start := file.read(len(MAGIC))):
            raise BadFile(f"is not an MCAP file: it starts with {start!r}")
        file.seek(max(self.size - TAIL_SIZE, 0))
        tail = file.read(TAIL_SIZE)
        self.is_finished = len(tail) == TAIL_SIZE and tail[0] == Opcode.FOOTER and tail.endswith(MAGIC)
        self.summary_start: int = FOOTER.unpack_from(tail)[2] if self.is_finished else 0
        if self.summary_start:
            self.check_summary(int.from_bytes(tail[FOOTER.size : -len(MAGIC)], "little"))

    def check_summary(self, wanted: int) -> None:
        """A CRC of 0 means that the writer gave none."""
        crc, end = 0, self.size - TAIL_SIZE + FOOTER.size
        for offset in range(self.summary_start, end, CHUNK_SIZE):
            self.file.seek(offset)
            crc = zlib.crc32(self.file.read(min(CHUNK_SIZE, end - offset)), crc)
        if wanted not in (0, crc):
            raise BadFile("is corrupt in its summary")

    def walk(self, offset: int) -> Iterator[tuple[int, int]]:
        """Gives each record's opcode and length, with the file at its content. The last may reach past the end."""
        while offset + PREFIX.size <= self.size:
            self.offset = self.file.seek(offset)
            opcode, length = PREFIX.unpack(self.file.read(PREFIX.size))
            offset += PREFIX.size + length
            if opcode not in OPCODES or (self.is_finished and offset > self.size):
                raise BadFile(f"is corrupt: no record starts at byte {self.offset}")
            if opcode == Opcode.FOOTER:
                return
            yield opcode, length

    def is_whole(self, length: int) -> bool:
        return self.file.tell() + length <= self.size

    def content(self, length: int) -> ReadDataStream:
        return ReadDataStream(io.BytesIO(self.file.read(length)))

    def library(self) -> str | None:
        """Names what wrote the file, unless it is cut off before that."""
        for opcode, length in self.walk(len(MAGIC)):
            if opcode != Opcode.HEADER:
                raise BadFile("is corrupt: it does not start with a header")
            if self.is_whole(length):
                with decoding(self.offset):
                    return str(records.Header.read(self.content(length)).library)
        return None

    def channels(self) -> Iterator[records.Channel]:
        """Gives those in the summary, or with no summary, those between the chunks."""
        has_any = False
        for opcode, length in self.walk(self.summary_start or len(MAGIC)):
            if opcode == (Opcode.CHUNK_INDEX if self.summary_start else Opcode.DATA_END) and has_any:
                return
            if opcode == Opcode.CHANNEL and self.is_whole(length):
                with decoding(self.offset):
                    channel = records.Channel.read(self.content(length))
                has_any = True
                yield channel

    def messages(self) -> Iterator[records.Message]:
        """No checksum covers a record's opcode. So at the end, the messages are counted against the summary."""
        count = 0
        for opcode, length in self.walk(len(MAGIC)):
            with decoding(self.offset):
                if opcode == Opcode.STATISTICS and self.is_whole(length):
                    if (listed := records.Statistics.read(self.content(length)).message_count) != count:
                        raise BadFile(f"is corrupt: it has {count} messages, and its summary says {listed}")
                    return
                for message in self.messages_of(opcode, length):
                    count += 1
                    yield message
        if self.is_finished and self.offset != self.size - TAIL_SIZE:
            raise BadFile(f"is corrupt: its records stop at byte {self.offset}")

    def messages_of(self, opcode: int, length: int) -> Iterator[records.Message]:
        if opcode == Opcode.CHUNK and self.is_whole(length):
            chunk = records.Chunk.read(self.content(length))
            yield from messages_in(*get_chunk_data_stream(chunk, validate_crc=True))
        elif opcode == Opcode.CHUNK:
            yield from self.messages_of_cut_chunk(length)
        elif opcode == Opcode.MESSAGE and self.is_whole(length):
            yield records.Message.read(self.content(length), length)

    def messages_of_cut_chunk(self, length: int) -> Iterator[records.Message]:
        start = self.offset + CHUNK_HEAD.size
        self.file.seek(self.offset)
        if start > self.size:
            return
        *_, compression_length, size = CHUNK_HEAD.unpack(self.file.read(CHUNK_HEAD.size))
        if compression_length:
            return
        if CHUNK_HEAD.size + size != PREFIX.size + length:
            raise ValueError("the chunk's lengths disagree")
        yield from messages_in(ReadDataStream(self.file), self.size - start)


def messages_in(stream: ReadDataStream, size: int) -> Iterator[records.Message]:
    """Gives the messages that are whole within a chunk's first `size` bytes."""
    while stream.count + PREFIX.size <= size:
        opcode, length = PREFIX.unpack(stream.read(PREFIX.size))
        if stream.count + length > size:
            return
        if opcode == Opcode.MESSAGE:
            yield records.Message.read(stream, length)
        else:
            stream.read(length)
