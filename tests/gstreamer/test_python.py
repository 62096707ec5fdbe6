"""Python on the other side of each element."""

import hashlib
import importlib.util
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pipelines import BUILT, OUT, PATIENCE, SECOND, frames_of, noise, pictures, raw

import sennet

CAPS = "application/x-gst-caps"


def host(buffer):
    return np.from_dlpack(buffer, device="cpu", copy=True)


def checksum(arrays):
    return hashlib.md5(b"".join(array.tobytes() for array in arrays)).hexdigest()


def image(*shape, dtype="uint8"):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("format", "dtype", "shapes"),
    [
        ("NV12", "uint8", {"y": (17, 33), "uv": (9, 17, 2)}),
        ("NV21", "uint8", {"y": (17, 33), "vu": (9, 17, 2)}),
        ("P010_10LE", "uint16", {"y": (17, 33), "uv": (9, 17, 2)}),
        ("I420", "uint8", {"y": (17, 33), "u": (9, 17), "v": (9, 17)}),
        ("RGBP", "uint8", {"r": (17, 33), "g": (17, 33), "b": (17, 33)}),
        ("RGB", "uint8", {"": (17, 33, 3)}),
        ("RGBA", "uint8", {"": (17, 33, 4)}),
        ("GRAY8", "uint8", {"": (17, 33)}),
    ],
)
def test_consumer_gets_planes_as_arrays(play, format, dtype, shapes):
    sender = play(f"{noise(4, raw(format, 33, 17))} ! sennetsink name=out channel=video")
    got = []
    with sennet.Consumer("video", timeout=PATIENCE) as consumer:
        assert consumer.description.media_type == CAPS
        one_array = (dtype, shapes[""]) if "" in shapes else (None, None)
        assert (consumer.description.dtype, consumer.description.shape) == one_array
        caps = consumer.description.data.decode()
        for frame in frames_of(consumer, sender):
            with frame:
                planes = {name: host(plane) for name, plane in frame.items()}
                magic, version, pts, duration, _, _ = struct.unpack_from("<4sIQQII", frame.user)
            assert {name: (str(a.dtype), a.shape) for name, a in planes.items()} == {
                n: (dtype, s) for n, s in shapes.items()
            }
            assert (magic, version) == (b"GSTF", 1)
            got.append((checksum(planes.values()), pts, duration))
    assert got == pictures(sender.to_end()) and caps == sender.frames()[0].caps


def test_consumer_is_told_of_new_caps_and_the_manuals_loop_follows_them(play):
    sender = play(f"{noise(100)} ! sennetsink name=out channel=decoded slots=4")
    seen = []

    def process(frame, caps):
        seen.append((checksum(host(plane) for _, plane in frame.items()), caps))
        if len(seen) == 2:
            sender.do(f"set caps caps {raw('RGB')}")

    exec((BUILT / "manual/gstreamer.4.python").read_text(), {"sennet": sennet, "process": process})
    assert seen == [(frame.checksum, frame.caps) for frame in sender.to_end()] and "RGB" in seen[-1][1]

    sender = play(f"{noise()} ! sennetsink channel=video")
    with (
        sennet.Consumer("video", timeout=PATIENCE) as consumer,
        pytest.raises(sennet.PeerGone, match="caps have changed"),
    ):
        sender.do(f"set caps caps {raw('RGB')}")
        for frame in consumer:
            frame.close()


def send(play, frames, description=None, last=OUT):
    receiver = play(f"sennetsrc channel=video ! {last}")
    with sennet.Producer("video", 1 << 16, description=description) as producer:
        producer.await_consumers(timeout=PATIENCE)
        for frame in frames:
            producer.send(frame, timeout=PATIENCE)
    return receiver


IMAGES = [
    ("GRAY8", image(17, 33)),
    ("GRAY8", image(17, 33, 1)),
    ("GRAY16_LE", image(17, 33, dtype="uint16")),
    ("RGB", image(17, 33, 3)),
    ("RGBA", image(17, 33, 4)),
    ("RGBP", image(3, 17, 33)),
    ("NV12", {"y": image(17, 33), "uv": image(9, 17, 2)}),
    ("NV12", {"luma": image(17, 33), "chroma": image(9, 34)}),
    ("NV21", {"y": image(17, 33), "vu": image(9, 17, 2)}),
    ("P010_10LE", {"y": image(17, 33, dtype="uint16"), "uv": image(9, 17, 2, dtype="uint16")}),
    ("I420", {"y": image(17, 33), "u": image(9, 17), "v": image(9, 17)}),
    ("Y444", {"y": image(17, 33), "u": image(17, 33), "v": image(17, 33)}),
]


@pytest.mark.parametrize("last", [OUT, "fakesink name=out"])
def test_source_recognizes_images_from_their_parts(play, last):
    frames = send(play, [planes for _, planes in IMAGES], last=last).to_end()
    assert len(frames) == len(IMAGES) and [frame.pts for frame in frames] == sorted({frame.pts for frame in frames})
    for frame, (format, planes) in zip(frames, IMAGES, strict=True):
        assert f"format=(string){format}, width=(int)33, height=(int)17" in frame.caps
        assert frame.checksum == checksum(planes.values() if isinstance(planes, dict) else [planes])


@pytest.mark.parametrize("shape", [(17, 32, 3), (17 * 32 * 3,)])
def test_source_takes_caps_from_a_description(play, shape):
    description = sennet.Description(media_type=CAPS, data=raw("BGR", 32, 17).encode())
    (frame,) = send(play, [image(*shape)], description).to_end()
    assert "BGR" in frame.caps and frame.checksum == checksum([image(*shape)]) and frame.duration == SECOND // 30


def test_bytes_after_the_image_do_not_reach_a_file(play, tmp_path):
    receiver = play(f"sennetsrc channel=video ! filesink location={tmp_path}/saved")
    with sennet.Producer("video", like=sennet.Layout(4096, (sennet.Part("", 0, "uint8", (17, 32)),))) as producer:
        producer.await_consumers(timeout=PATIENCE)
        with producer.loan() as frame:
            frame.copy_from(image(17, 32))
    receiver.to_end()
    assert (tmp_path / "saved").read_bytes() == image(17, 32).tobytes()


@pytest.mark.parametrize(
    ("frame", "caps", "words"),
    [
        (image(17, 33, 3, dtype="float32"), None, 'not an image, since it has "" of float32 [17, 33, 3]'),
        (image(100), None, "not an image"),
        ({"y": image(17, 33), "uv": image(8, 17, 2)}, None, "not an image"),
        (image(17, 33, 3), raw("RGB", 34, 17).encode(), "does not fit the channel's caps"),
        (image(100), raw().encode(), "does not fit the channel's caps"),
        (image(17, 33), b"audio/x-raw", "not raw video"),
        (image(17, 33), b"\xff(", "cannot be parsed"),
        (image(17, 33), b"", "not raw video"),
    ],
)
def test_source_refuses_what_is_no_image(play, frame, caps, words):
    description = None if caps is None else sennet.Description(media_type=CAPS, data=caps)
    assert words in send(play, [frame], description).expect("error")


def test_manuals_first_commands_pass_every_frame(tmp_path):
    subprocess.run(["sh", "-e", BUILT / "manual/gstreamer.2.sh"], cwd=tmp_path, check=True, timeout=PATIENCE)
    assert (tmp_path / "frames.nv12").stat().st_size == 90 * 320 * 240 * 3 // 2


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="there is no PyTorch")
def test_example_draws_on_every_frame_and_keeps_its_time_and_caps(play):
    clips = " ".join(
        f"videotestsrc pattern=ball num-buffers=10 ! {raw('RGB', width, 120)} ! c." for width in (160, 200)
    )
    sender = play(f"concat name=c ! sennetsink name=out channel=decoded {clips}")
    receiver = play(f"sennetsrc channel=drawn ! {OUT}")
    example = Path(__file__).parents[2] / "examples/video_model.py"
    subprocess.run([sys.executable, example, "decoded", "drawn"], check=True, timeout=200)
    sent, got = sender.to_end(), receiver.to_end()
    assert [(f.pts, f.duration, f.caps) for f in got] == [(f.pts, f.duration, f.caps) for f in sent]
    assert len({frame.checksum for frame in sent + got}) == 40


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="there is no PyTorch")
def test_example_asks_for_rgb(play):
    play(f"{noise()} ! sennetsink channel=decoded")
    example = Path(__file__).parents[2] / "examples/video_model.py"
    result = subprocess.run([sys.executable, example, "decoded", "drawn"], capture_output=True, text=True, timeout=200)
    assert result.returncode == 1 and "NV12" in result.stderr and "format=RGB" in result.stderr
