"""The files themselves: pictures, other readers, and damage. None of this needs a device."""

import importlib.resources
import tracemalloc

import numpy as np
import pytest
from recordings import comparable, frame, noise, read, write

import sennet
from sennet import Layout, Part, _mcap, _recording

mcap_reader, mcap_writer = pytest.importorskip("mcap.reader"), pytest.importorskip("mcap.writer")
descriptor_pb2 = pytest.importorskip("google.protobuf.descriptor_pb2")
message_factory = pytest.importorskip("google.protobuf.message_factory")
H, W, PITCH = 6, 10, 64
RGB = Layout(H * PITCH, (Part("", 0, "uint8", (H, W, 3), (PITCH, 3, 1)),))


def array(dtype, shape, strides=None, order=None):
    """Gives a layout, no caps, and how to get the picture from the frame's bytes."""
    strides = strides or np.empty(shape, dtype).strides
    order = order or range(len(shape))
    layout = Layout(1024, (Part("", 8, dtype, shape, strides),))
    return layout, None, lambda data: np.ndarray(shape, dtype, data, 8, strides).transpose(order).tobytes()


def rows(data, plane, count, length):
    return data[plane * 512 :][: count * PITCH].reshape(count, PITCH)[:, :length]


def video(format, lengths, expected, names=None):
    shapes = [(H // 2 if i else H, length) for i, length in enumerate(lengths)]
    parts = [Part(names[i] if names else f"p{i}", i * 512, "uint8", one, (PITCH, 1)) for i, one in enumerate(shapes)]
    caps = f"video/x-raw, format=(string){format}, width=(int){W}, height=(int){H}, framerate=(fraction)30/1"

    def picture(data):
        return b"".join(one.tobytes() for one in expected(*[rows(data, i, *one) for i, one in enumerate(shapes)]))

    return Layout(1536, tuple(parts)), None if names else caps, picture


def dense_video(format, expected):
    layout = Layout(H * W * 4, (Part("", 0, "uint8", (H, W * 4), (W * 4, 1)),))
    caps = f"video/x-raw,format={format},width={W},height={H}"
    return layout, caps, lambda data: expected(data.reshape(-1, 4)).tobytes()


PICTURES = {
    "gray": ("mono8", array("uint8", (H, W))),
    "gray16": ("mono16", array("uint16", (H, W, 1))),
    "depth": ("32FC1", array("float32", (H, W))),
    "pitched": ("rgb8", array("uint8", (H, W, 3), (PITCH, 3, 1))),
    "rgba": ("rgba8", array("uint8", (H, W, 4))),
    "planar": ("rgb8", array("uint8", (3, H, W), order=(1, 2, 0))),
    "batch": ("rgb8", array("uint8", (1, 3, H, W), order=(0, 2, 3, 1))),
    "named": ("nv12", video("", [W, W], lambda y, uv: [y, uv], ["Y", "UV"])),
    "nv12": ("nv12", video("NV12", [W, W], lambda y, uv: [y, uv])),
    "nv21": ("nv12", video("NV21", [W, W], lambda y, vu: [y, vu.reshape(-1, 2)[:, ::-1]])),
    "i420": ("nv12", video("I420", [W, W // 2, W // 2], lambda y, u, v: [y, np.dstack([u, v])])),
    "yv12": ("nv12", video("YV12", [W, W // 2, W // 2], lambda y, v, u: [y, np.dstack([u, v])])),
    "yuy2": ("yuv422_yuy2", video("YUY2", [W * 2], lambda pixels: [pixels])),
    "bgrx": ("bgr8", video("BGRx", [W * 4], lambda pixels: [pixels.reshape(-1, 4)[:, :3]])),
    "xrgb": ("rgb8", dense_video("xRGB", lambda pixels: pixels[:, 1:])),
    "abgr": ("rgba8", video("ABGR", [W * 4], lambda pixels: [pixels.reshape(-1, 4)[:, ::-1]])),
}


def with_caps(caps):
    return sennet.Description("application/x-gst-caps", caps) if caps else sennet.Description()


def pictures():
    cases = enumerate(PICTURES.items())
    return [frame(i, layout, name=name, description=with_caps(caps)) for i, (name, (_, (layout, caps, _))) in cases]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def test_pictures_give_back_the_frames_bytes(path):
    write(path, pictures())
    assert comparable(read(path)) == comparable(pictures())


def test_viewer_can_decode_the_pictures_with_only_the_files_schemas(path):
    write(path, pictures())
    with open(path, "rb") as file:
        messages = {topic.topic: (schema, one) for schema, topic, one in mcap_reader.make_reader(file).iter_messages()}
    documented = importlib.resources.files("foxglove_schemas_protobuf").joinpath("RawImage_pb2.pyi").read_text()
    for one in pictures():
        encoding, (_, _, picture) = PICTURES[one.source.name]
        schema, message = messages[f"{one.source.name}/image"]
        assert (schema.name, schema.encoding) == ("foxglove.RawImage", "protobuf") and f"`{encoding}`" in documented
        files = descriptor_pb2.FileDescriptorSet.FromString(schema.data).file
        image = message_factory.GetMessages(files)[schema.name].FromString(message.data)
        assert (image.encoding, image.height, image.width, image.data) == (encoding, H, W, picture(one.data))
        assert len(image.data) == image.step * H * (1.5 if encoding == "nv12" else 1)


@pytest.mark.parametrize("parts", [(), (Part("", 0, "uint8", (1000, 1000, 3), (3000, 3, 1)),)])
def test_dense_frame_is_written_without_a_copy(path, parts):
    frames = [frame(0, Layout(3_000_000, parts))]
    write(path, frames)
    tracemalloc.start()
    write(path, frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * _mcap.CHUNK_SIZE and comparable(read(path)) == comparable(frames)


def test_pixels_are_stored_once(path):
    image = Part("a", 0, "uint8", (500, 400, 3), (1200, 3, 1))
    frames = [frame(0, Layout(600_000, (image, image._replace(name="b"))))]
    write(path, frames)
    assert path.stat().st_size < 605_000 and comparable(read(path)) == comparable(frames)


@pytest.mark.parametrize("caps", ["video/x-raw,format=RGB,width=9999,height=9999", "video/x-raw,format=NV12", b"\xff"])
def test_caps_that_do_not_fit_cost_only_the_picture(path, caps):
    frames = [frame(0, RGB, description=with_caps(caps))]
    write(path, frames)
    assert comparable(read(path)) == comparable(frames)


def test_mcaps_own_readers_accept_the_file_and_use_its_index(path, monkeypatch):
    monkeypatch.setattr(_mcap, "CHUNK_SIZE", 2000)
    write(path, [frame(i, RGB) for i in range(20)])
    for kind in (mcap_reader.NonSeekingReader, mcap_reader.SeekingReader):
        with open(path, "rb") as file:
            messages = [one for *_, one in kind(file, validate_crcs=True).iter_messages(["camera"])]
        assert [one.sequence for one in messages] == list(range(1, 21))
    with open(path, "rb") as file:
        reader = mcap_reader.make_reader(file)
        assert reader.get_summary().statistics.message_count == 40 and len(reader.get_summary().chunk_indexes) > 3
        assert len(list(reader.iter_messages(["camera/image"], reverse=True))) == 20


def test_file_that_was_rewritten_with_compression_reads_the_same(path, tmp_path):
    write(path, pictures())
    with open(path, "rb") as file, open(tmp_path / "small.mcap", "wb") as small:
        reader, writer = mcap_reader.make_reader(file), mcap_writer.Writer(small)
        writer.start()
        for schema in reader.get_summary().schemas.values():
            writer.register_schema(schema.name, schema.encoding, schema.data)
        for one in reader.get_summary().channels.values():
            writer.register_channel(one.topic, one.message_encoding, one.schema_id, one.metadata)
        for *_, one in reader.iter_messages(log_time_order=False):
            writer.add_message(one.channel_id, one.log_time, one.data, one.publish_time)
        writer.finish()
    assert comparable(read(tmp_path / "small.mcap")) == comparable(pictures())


def test_file_cut_at_any_byte_gives_every_whole_frame(path):
    frames = [frame(0), frame(1), frame(2, RGB, name="late"), frame(3), frame(4, RGB, name="late")]
    ends, whole = write(path, frames), comparable(frames)
    with open(path, "r+b") as file:
        for size in range(path.stat().st_size - 1, 0, -1):
            file.truncate(size)
            assert comparable(read(path)) == whole[: sum(end <= size for end in ends)], size


def test_changed_byte_is_reported_or_harmless(path):
    frames = [frame(0), frame(1, RGB, name="late"), frame(2)]
    write(path, frames)
    good, reported = path.read_bytes(), 0
    with open(path, "r+b", buffering=0) as file:
        for offset, change in enumerate(noise(1, len(good)).clip(1)):
            file.seek(offset)
            file.write(bytes([good[offset] ^ change]))
            try:
                assert comparable(read(path)) == comparable(frames), offset
            except _mcap.BadFile:
                reported += 1
            file.seek(offset)
            file.write(good[offset : offset + 1])
    assert reported > RGB.size


def test_files_of_other_kinds_are_named(path, monkeypatch):
    for content, cause in [(b"", "is empty"), (b"\x93NUMPY\1\0", "is not an MCAP file")]:
        path.write_bytes(content)
        with pytest.raises(_mcap.BadFile, match=cause):
            read(path)
    writer = mcap_writer.Writer(str(path))
    writer.start("ros2", "rosbag2")
    writer.finish()
    with pytest.raises(_mcap.BadFile, match="not a recording of sennet's: it was written by 'rosbag2'"):
        read(path)
    with monkeypatch.context() as later:
        later.setattr(_recording, "VERSION", 2)
        write(path, [frame(0)])
    with pytest.raises(_mcap.BadFile, match="has version 2 of the format.*upgrade"):
        read(path)


def test_memory_does_not_grow_with_the_number_of_chunks(path, monkeypatch):
    monkeypatch.setattr(_mcap, "CHUNK_SIZE", 1)
    one, peaks = frame(0), []
    for count in (10, 10, 1000):
        tracemalloc.start()
        write(path, (one for _ in range(count)))
        with open(path, "rb") as file:
            assert sum(1 for _ in _recording.Reader(file).events({"camera"})) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1000 * 60  # The list of sizes in `write` takes 40 bytes a frame.
