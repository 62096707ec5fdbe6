"""Channels and their frames as MCAP messages. docs/recording.md gives the format."""

import base64
import io
import json
import os
import time
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from mcap.records import Channel

from . import _mcap, _pictures
from ._core import __version__
from ._description import Description
from ._layout import Layout, Part, check_within, new_part
from ._mcap import BadFile, Message
from ._pictures import Bytes, Plane

VERSION = 1
MAX_FRAME_SIZE = (1 << 31) - (1 << 20)  # A protobuf message holds under 2 GiB.
MAX_PICTURE_TOPICS = 1024
LENGTH_DELIMITED = 2  # protobuf's wire type for bytes

# Each message's fields, numbered from 1. A star marks a repeated one.
FIELDS = {
    "Part": "bytes name, uint64 offset, string dtype, uint64* shape, uint64* strides",
    "Plane": "uint64 offset, uint64* shape, sint64* strides",
    "Frame": "uint64 sequence, uint64 missed, int64 time_ns, int64 received_ns, uint64 size, Part* parts, bytes user, "
    "uint32 pictures, Plane* planes, bytes data",
    "End": "bytes name, int64 received_ns, string failure",
}


def make_message_types() -> tuple[Any, Any]:
    file, pool = descriptor_pb2.FileDescriptorProto(), descriptor_pool.DescriptorPool()
    file.name, file.package, file.syntax = "sennet/recording.proto", "sennet", "proto3"
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, (kind, field_name) in enumerate(map(str.split, fields.split(",")), 1):
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if kind.endswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.rstrip("*")) in FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".sennet.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    types = pool.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return message_factory.GetMessageClass(types["Frame"]), message_factory.GetMessageClass(types["End"])


FrameMessage, EndMessage = make_message_types()


class Source(NamedTuple):
    """A channel as one producer made it."""

    name: str
    frame_size: int
    slots: int
    max_parts: int
    max_user_size: int
    queue: bool
    description: Description

    def to_json(self) -> str:
        about = self.description
        data = base64.b64encode(about.data).decode()
        description = {"media_type": about.media_type, "data": data, "shape": about.shape, "dtype": about.dtype}
        return json.dumps(self._asdict() | {"description": description})

    @staticmethod
    def from_json(text: str) -> "Source":
        fields = json.loads(text)
        about = fields["description"]
        shape = None if about["shape"] is None else tuple(about["shape"])
        fields["description"] = Description(about["media_type"], base64.b64decode(about["data"]), shape, about["dtype"])
        return Source(*[fields[name] for name in Source._fields])


class Frame(NamedTuple):
    source: Source
    received_ns: int  # of the recorder's CLOCK_MONOTONIC
    time_ns: int
    sequence: int
    missed: int
    layout: Layout
    user: bytes
    data: Bytes


class End(NamedTuple):
    name: str
    received_ns: int
    failure: str  # empty if the producer ended in good order


def as_text(name: str) -> str:
    """MCAP and protobuf take only UTF-8, and a name may be any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def with_data(message: Any, arrays: list[Bytes]) -> list[bytes | memoryview]:
    """Encodes a message, and then its field `data` from dense arrays. Protobuf itself would copy those three times."""
    head, length = bytearray(message.SerializeToString()), sum(array.size for array in arrays)
    head.append(message.DESCRIPTOR.fields_by_name["data"].number << 3 | LENGTH_DELIMITED)
    while length > 0x7F:  # a varint
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes(head) + bytes([length]), *[array.reshape(-1).data for array in arrays]]


class Writer:
    def __init__(self, file: io.FileIO, folder: str) -> None:
        self.mcap = _mcap.Writer(file, folder, f"sennet/{__version__}")
        self.to_wall_clock, self.log_time = time.time_ns() - time.monotonic_ns(), 0
        self.sources: dict[Source, int] = {}
        self.picture_topics: dict[str, int] = {}
        self.ends = self.mcap.add_channel("sennet/ends", self.add_schema(EndMessage), {"sennet.version": str(VERSION)})
        self.frame_schema, self.picture_schema = self.add_schema(FrameMessage), self.add_schema(RawImage)

    def add_schema(self, kind: Any) -> int:
        files = descriptor_pb2.FileDescriptorSet()
        for file in (*kind.DESCRIPTOR.file.dependencies, kind.DESCRIPTOR.file):
            file.CopyToProto(files.file.add())
        return self.mcap.add_schema(kind.DESCRIPTOR.full_name, "protobuf", files.SerializeToString())

    def add_source(self, source: Source) -> int:
        if source not in self.sources:
            text = source.to_json()
            metadata = {"sennet.source": text, "sennet.crc32": checksum(text)}
            self.sources[source] = self.mcap.add_channel(as_text(source.name), self.frame_schema, metadata)
        return self.sources[source]

    def picture_channel(self, *names: str) -> int | None:
        """Gives None once there are too many, as when every frame has new names for its parts."""
        topic = as_text("/".join(filter(None, (*names, "image"))))
        if topic not in self.picture_topics and len(self.picture_topics) < MAX_PICTURE_TOPICS:
            self.picture_topics[topic] = self.mcap.add_channel(topic, self.picture_schema, {"sennet.picture": ""})
        return self.picture_topics.get(topic)

    def append(self, messages: list[Message], received_ns: int, sequence: int = 0) -> None:
        self.log_time = max(self.log_time, received_ns + self.to_wall_clock)
        self.mcap.append(messages, self.log_time, sequence)

    def add_frame(self, frame: Frame) -> None:
        """The pictures come first, so a frame whose own message is in the file is whole."""
        source, messages = frame.source, []
        planes: tuple[Plane, ...] = ()
        caps = source.description.data if source.description.media_type == _pictures.CAPS else None
        for picture in _pictures.find(frame.layout, caps):
            if channel := self.picture_channel(source.name, picture.name):
                first = picture.planes[0]
                image = RawImage(frame_id=as_text(source.name), encoding=picture.encoding)
                image.timestamp.FromNanoseconds(frame.received_ns + self.to_wall_clock)
                image.height, image.width, image.step = *first.shape[:2], first.size // first.shape[0]
                messages.append(Message(channel, with_data(image, [one.dense(frame.data) for one in picture.planes])))
                planes += picture.planes
        message = FrameMessage(
            sequence=frame.sequence,
            missed=frame.missed,
            time_ns=frame.time_ns,
            received_ns=frame.received_ns,
            size=frame.layout.size,
            parts=[part._asdict() | {"name": os.fsencode(part.name)} for part in frame.layout.parts],
            user=frame.user,
            pictures=len(messages),
            planes=[plane._asdict() for plane in planes],
        )
        rest = np.ascontiguousarray(frame.data[_pictures.outside(frame.layout.size, planes)])
        messages.append(Message(self.add_source(source), with_data(message, [rest])))
        self.append(messages, frame.received_ns, frame.sequence)

    def add_end(self, end: End) -> None:
        message = EndMessage(name=os.fsencode(end.name), received_ns=end.received_ns, failure=as_text(end.failure))
        self.append([Message(self.ends, [message.SerializeToString()])], end.received_ns)


class Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self.mcap = _mcap.Reader(file)
        self.sources: dict[int, Source] = {}
        self.channel_ids: set[int] = set()  # Other programs may have added channels, which are passed over.
        self.picture_channels: set[int] = set()
        self.ends: int | None = None
        if self.mcap.size == 0:
            raise BadFile("is empty")
        library = self.mcap.library()
        for channel in self.mcap.channels():
            with _mcap.decoding(self.mcap.offset):
                self.add_channel(channel)
        if self.ends is None and (self.mcap.is_finished or not (library or "sennet/").startswith("sennet/")):
            raise BadFile(f"is an MCAP file, but not a recording of sennet's: it was written by {library!r}")

    def add_channel(self, channel: Channel) -> None:
        self.channel_ids.add(channel.id)
        if (version := channel.metadata.get("sennet.version")) is not None:
            if int(version) != VERSION:
                raise BadFile(f"has version {version} of the format, and this sennet reads {VERSION}; upgrade sennet")
            self.ends = channel.id
        elif channel.metadata.keys() & {"sennet.source", "sennet.crc32"}:
            text = channel.metadata.get("sennet.source", "")
            if checksum(text) != channel.metadata.get("sennet.crc32"):
                raise ValueError(f"the settings of {channel.topic!r} fail their checksum")
            self.sources[channel.id] = Source.from_json(text)
        elif "sennet.picture" in channel.metadata:
            self.picture_channels.add(channel.id)

    def events(self, names: set[str]) -> Iterator[Frame | End]:
        """Gives the frames and ends of these channels, from the start of the file."""
        images: list[bytes] = []
        for message in self.mcap.messages():
            event: Frame | End | None = None
            with _mcap.decoding(self.mcap.offset):
                if message.channel_id in self.picture_channels:
                    images = [*images[1 - _pictures.MAX_PICTURES :], message.data]
                elif source := self.sources.get(message.channel_id):
                    event = decode_frame(source, message.data, images) if source.name in names else None
                    images = []
                elif message.channel_id == self.ends:
                    end = EndMessage.FromString(message.data)
                    if os.fsdecode(end.name) in names:
                        event = End(os.fsdecode(end.name), end.received_ns, end.failure)
                elif message.channel_id not in self.channel_ids:
                    raise ValueError(f"a message is on channel {message.channel_id}, which the file does not list")
            if event:
                yield event


def decode_frame(source: Source, data: bytes, images: list[bytes]) -> Frame:
    message = FrameMessage.FromString(data)
    if len(images) != message.pictures:
        raise ValueError(f"a frame of {source.name!r} needs {message.pictures} pictures, and follows {len(images)}")
    parts: list[Part] = []
    for part in message.parts:
        parts.append(new_part(os.fsdecode(part.name), part.offset, part.dtype, tuple(part.shape), tuple(part.strides)))
        check_within(parts[-1], message.size)
    planes = tuple(Plane(plane.offset, tuple(plane.shape), tuple(plane.strides)) for plane in message.planes)
    pixels = b"".join([RawImage.FromString(image).data for image in images])
    whole = _pictures.assemble(message.size, planes, pixels, message.data)
    numbers = message.received_ns, message.time_ns, message.sequence, message.missed
    return Frame(source, *numbers, Layout(message.size, tuple(parts)), message.user, whole)
