"""CUDA memory, with GStreamer's own CUDA elements on both sides."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pipelines import BUILT, CUDA, OUT, PATIENCE, eventually, frames_of, noise, on_gpu, pictures, raw, stats

import sennet

DOWNLOAD = f"cudadownload ! video/x-raw ! {OUT}"
CLIP_FRAMES = 90


def need(*elements):
    if not on_gpu():
        pytest.skip("it needs a GPU")
    if "CUDAMemory" not in subprocess.check_output(["gst-inspect-1.0", "sennetsink"], text=True):
        pytest.skip("there is no gstreamer-cuda")
    for element in elements:
        if subprocess.call(["gst-inspect-1.0", "--exists", element]):
            pytest.skip(f"there is no {element}")


@pytest.fixture
def clip(tmp_path):
    """Gives 720p H.264 with B-frames. Where there is no ffmpeg, GSTREAMER_CLIP can name a file that this has made."""
    need("h264parse", "nvh264dec", "cudaconvert")
    path = tmp_path / "clip.h264"
    if "GSTREAMER_CLIP" in os.environ:
        return shutil.copy(os.environ["GSTREAMER_CLIP"], path)
    if not shutil.which("ffmpeg"):
        pytest.skip("there is no ffmpeg")
    encode = f"ffmpeg -v error -f lavfi -i testsrc2=1280x720:30 -frames {CLIP_FRAMES} -pix_fmt yuv420p -c:v libx264"
    subprocess.run([*encode.split(), path], check=True)
    return path


@pytest.mark.parametrize(
    ("convert", "format"), [(f"cudaconvert ! {CUDA},format=RGB !", "RGB"), ("", "NV12")], ids=["RGB", "NV12"]
)
def test_decoded_clip_reaches_pytorch_and_a_pipeline_with_no_copy(play, clip, convert, format):
    torch = pytest.importorskip("torch")
    decode = f"filesrc location={clip} ! h264parse ! nvh264dec ! {CUDA} ! {convert}"
    reference = play(f"{decode} {DOWNLOAD}")
    sender = play(f"{decode} sennetsink name=sink channel=video consumers=2")
    receiver = play(f"sennetsrc name=source channel=video ! {CUDA} ! {DOWNLOAD}")
    copies = []
    eventually(lambda: stats() or sender.said("error") or sender.said("exit"))
    assert stats(), sender.story()
    with sennet.Consumer("video", timeout=PATIENCE) as consumer:
        assert f"format=(string){format}" in consumer.description.data.decode()
        for frame in frames_of(consumer, sender, receiver):
            with frame:
                copies.append(torch.cat([plane.torch().flatten() for _, plane in frame.items()]))
    wanted = reference.to_end()
    assert len({frame.checksum for frame in wanted}) == CLIP_FRAMES and copies[0].is_cuda
    assert [hashlib.md5(copy.cpu().numpy()).hexdigest() for copy in copies] == [frame.checksum for frame in wanted]
    assert [frame.checksum for frame in receiver.to_end()] == [frame.checksum for frame in wanted]
    assert sender.count("sink", "copies") == receiver.count("source", "copies") == 0


def test_manuals_three_processes_save_every_frame(clip, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "examples").symlink_to(Path(__file__).parents[2] / "examples")
    log = tmp_path / "log"
    with log.open("w") as errors:
        command = ["sh", "-e", BUILT / "manual/gstreamer.3.sh"]
        script = subprocess.Popen(command, cwd=tmp_path, stderr=errors, start_new_session=True)
    try:  # If one process fails, those after it wait for good.
        eventually(lambda: script.poll() is not None or re.search("^(ERROR|Traceback)", log.read_text(), re.M))
        assert script.poll() == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(script.pid, signal.SIGKILL)
        script.wait()
        print(log.read_text())
    saved = tmp_path / "drawn.i420"
    size = saved.stat().st_size
    saved.unlink()
    assert size == CLIP_FRAMES * 1280 * 720 * 3 // 2


@pytest.mark.parametrize("lends", [True, False])
def test_each_format_passes_in_cuda_memory(play, lends):
    """The second receiver maps CUDA memory for the host, and the third has the source download it."""
    need("cudaupload")
    cases = [(f, *size) for f in "NV12 I420 P010_10LE RGB RGBA".split() for size in [(640, 360), (33, 17)]]
    before, sending, receiving, direct = "" if lends else "identity drop-allocation=true !", "", "", ""
    for i, case in enumerate(cases):
        source = noise(12, raw(*case)).replace("name=caps", "")
        sending += (
            f" {source} ! cudaupload ! {CUDA} ! {before} sennetsink name=sink{i} channel=v{i} slots=4 consumers=3"
        )
        receiving += (
            f" sennetsrc name=source{i} channel=v{i} ! {CUDA} ! cudadownload ! video/x-raw ! fakesink name=out{i}a"
        )
        receiving += (
            f" sennetsrc channel=v{i} ! {CUDA} ! fakesink name=out{i}b sennetsrc channel=v{i} ! fakesink name=out{i}c"
        )
        direct += f" {source} ! fakesink name=out{i}"
    sender, receiver, reference = play(sending), play(receiving), play(direct)
    for pipeline in sender, receiver, reference:
        pipeline.to_end()
    for i, case in enumerate(cases):
        for way in "abc":
            assert pictures(receiver.frames(f"out{i}{way}")) == pictures(reference.frames(f"out{i}")), (case, way)
        assert (
            sender.count(f"sink{i}", "copies") == (0 if lends else 12) and receiver.count(f"source{i}", "copies") == 0
        )
        assert all(frame.read_only and "CUDAMemory" in frame.caps for frame in receiver.frames(f"out{i}b"))


def test_slot_outlasts_kernels_on_the_streams_of_two_branches(play):
    """Each branch scales up before it scales down, so its work is still queued when it drops the source's buffer."""
    need("cudaconvertscale")
    upload = f"{noise(100, raw('NV12', 640, 360))} ! cudaupload ! {CUDA}"
    branches = [
        f"queue ! cudaconvertscale ! {CUDA},format={format},width=3840,height=2160"
        " ! queue max-size-bytes=0 max-size-buffers=8"
        f" ! cudaconvertscale ! {CUDA},width=320,height=180 ! cudadownload ! video/x-raw ! fakesink name=out{format}"
        for format in ("RGBA", "BGRA")
    ]
    play(f"{upload} ! sennetsink channel=video slots=4")
    receiver = play("sennetsrc name=source channel=video max-held=4 ! tee name=t t. ! " + " t. ! ".join(branches))
    # With no tee, each branch shares one stream with its uploader, so the reference cannot have the race itself.
    reference = play(" ".join(f"{upload.replace('name=caps', '')} ! {branch}" for branch in branches))
    receiver.to_end(), reference.to_end()
    for name in "outRGBA", "outBGRA":
        assert pictures(receiver.frames(name)) == pictures(reference.frames(name)) != []
    assert receiver.count("source", "copies") == 0


def test_downstream_that_keeps_cuda_buffers_gets_half_of_the_ring_and_then_copies(play):
    need("cudaupload")
    play(f"{noise(30)} ! cudaupload ! {CUDA} ! sennetsink channel=video slots=8")
    receiver = play(f"sennetsrc name=source channel=video ! {CUDA} ! {OUT}", "keep 30", "play")
    assert pictures(receiver.to_end()) == pictures(play(f"{noise(30)} ! {OUT}").to_end())
    assert receiver.do("kept") == "30 0" and receiver.count("source", "copies") == 26


def test_two_encoders_of_cuda_memory_do_not_fill_the_ring_between_them(play):
    need("cudaupload")
    play(f"{noise(60)} ! cudaupload ! {CUDA} ! sennetsink channel=video consumers=2")
    receiving = f"sennetsrc name=source channel=video ! {CUDA} ! {OUT}"
    receivers = [play(receiving, f"keep {count}", "play") for count in (21, 29)]
    wanted = pictures(play(f"{noise(60)} ! {OUT}").to_end())
    for receiver in receivers:
        assert pictures(receiver.to_end()) == wanted
        assert 0 < receiver.count("source", "copies") < 60


def test_cuda_pipelines_pause_seek_change_caps_and_survive_a_death(play):
    need("cudaupload")
    sending = f"{noise()} ! cudaupload ! {CUDA} ! identity name=out ! sennetsink name=sink channel=video slots=4"
    sender = play(sending)
    receiver = play(f"sennetsrc channel=video reconnect=true ! {CUDA} ! {DOWNLOAD}", "pause")
    eventually(lambda: stats().full)
    assert sender.do("pause") == sender.do("seek 100") == sender.do("play") == receiver.do("play") == "SUCCESS"
    receiver.more_frames(10)
    sender.do(f"set caps caps {raw('RGBA', 321, 241)}")
    eventually(lambda: "RGBA" in receiver.frames()[-1].caps)
    receiver.more_frames(20)
    assert sender.count("sink", "copies") <= 4
    sender.kill()
    sender.expect("exit")
    receiver.expect("gap")
    got, sent = ([picture for picture in pictures(p.frames()) if picture[1] >= 10**11] for p in (receiver, sender))
    assert got == sent[: len(got)] and len(got) > 20
    again = play(sending.replace("num-buffers=-1", "num-buffers=5"))
    assert pictures(receiver.to_end()[-5:]) == pictures(again.to_end())


@pytest.mark.parametrize(("width", "copies"), [(128, 0), (33, 3)])
def test_python_frames_become_cuda_memory(play, width, copies):
    need("cudadownload")
    receiver = play(f"sennetsrc name=source channel=video ! {CUDA} ! {DOWNLOAD}")
    images = np.random.default_rng(1).integers(0, 256, (3, 17, width, 4), "uint8")
    with sennet.Producer("video", images.shape[1:]) as producer:
        producer.await_consumers(timeout=PATIENCE)
        for image in images:
            producer.send(image)
    assert [frame.checksum for frame in receiver.to_end()] == [hashlib.md5(image).hexdigest() for image in images]
    assert receiver.count("source", "copies") == copies
