"""Frames arrive as they were sent, with as few copies as the two sides allow."""

import os
import subprocess
from pathlib import Path

import pytest
from pipelines import BUILT, OUT, eventually, noise, on_gpu, pictures, raw, stats

FORMATS = (
    "NV12 NV21 I420 I420_10LE P010_10LE P016_LE Y42B Y444 RGB BGR RGBA BGRA RGBx BGRx RGBP GRAY8 GRAY16_LE".split()
)
SIZES = [(64, 48), (33, 17), (1, 1), (513, 3)]


@pytest.mark.parametrize("lends", [True, False])
@pytest.mark.parametrize("format", FORMATS)
def test_frames_equal_the_direct_pipelines(play, format, lends):
    """With no pool and no GstVideoMeta, both sides copy."""
    before, last = ("", "fakevideosink") if lends else ("identity drop-allocation=true !", "fakesink")
    sending = receiving = direct = ""
    for i, size in enumerate(SIZES):
        source = noise(12, raw(format, *size)).replace("name=caps", "")
        sending += f" {source} ! {before} sennetsink name=sink{i} channel=video{i} slots=4"
        receiving += f" sennetsrc name=source{i} channel=video{i} ! {last} name=out{i} sync=false"
        direct += f" {source} ! fakesink name=out{i}"
    sender, receiver, reference = play(sending), play(receiving), play(direct)
    for pipeline in sender, receiver, reference:
        pipeline.to_end()
    copies = 0 if lends and not on_gpu() else 12
    for i in range(len(SIZES)):
        got, wanted = receiver.frames(f"out{i}"), reference.frames(f"out{i}")
        assert [frame._replace(read_only=0) for frame in got] == wanted and len(got) == 12
        assert sender.count(f"sink{i}", "published") == receiver.count(f"source{i}", "received") == 12
        assert sender.count(f"sink{i}", "copies") == copies
        if lends or SIZES[i] == (64, 48):  # At other sizes, the ring's layout may be the default one.
            assert receiver.count(f"source{i}", "copies") == copies
            assert {frame.read_only for frame in got} == {copies == 0}


def through(play, before="", after="", sink="", count=40):
    """Checks that the frames arrive, and gives both pipelines."""
    sender = play(f"{noise(count)} ! {before} sennetsink name=sink channel=video {sink}")
    receiver = play(f"sennetsrc name=source channel=video ! {after} {OUT}")
    reference = play(f"{noise(count)} ! {before} {after} {OUT}")
    assert pictures(receiver.to_end()) == pictures(reference.to_end()) != []
    sender.to_end()
    return sender, receiver


@pytest.mark.parametrize("before", ["queue !", "videoconvert ! video/x-raw,format=RGB ! queue !"])
def test_upstream_writes_into_the_ring_from_another_thread(play, before):
    sender, _ = through(play, before, "identity sleep-time=1000 !", "slots=4")
    assert sender.count("sink", "copies") == (40 if on_gpu() else 0)


def test_repeated_buffer_is_copied_and_not_overwritten(play):
    sender, _ = through(play, "videorate ! video/x-raw,framerate=300/1 !", sink="slots=8", count=8)
    assert sender.count("sink", "published") > sender.count("sink", "copies") > 60 or on_gpu()


def test_upstream_that_keeps_many_buffers_is_not_starved(play):
    sender, _ = through(play, "queue min-threshold-buffers=10 !", sink="slots=4")
    assert sender.count("sink", "copies") > 0


def test_buffers_that_upstream_keeps_do_not_change_even_after_the_end(play):
    sender = play(f"{noise(40)} ! sennetsink name=out channel=video slots=4", "keep 40", "play")
    receiver = play(f"sennetsrc channel=video ! {OUT}")
    assert pictures(receiver.to_end()) == pictures(sender.to_end())
    receiver.stop()
    assert sender.do("ready") == "SUCCESS" and sender.do("kept") == "40 0"


def test_element_that_writes_in_place_gets_a_copy(play):
    through(play, after="videoconvert ! simplevideomark !")


def test_slot_returns_with_the_last_branchs_buffer(play):
    sender = play(f"{noise(30)} ! sennetsink name=sink channel=video slots=6")
    branches = (
        "tee name=t t. ! queue ! fakevideosink name=out0 sync=false t. ! queue ! fakevideosink name=out1 sync=false"
    )
    receiver = play(f"sennetsrc channel=video max-held=6 ! {branches}", "keep 100", "play")
    if not on_gpu():  # There, system memory is a copy.
        receiver.expect("frame", 10)
        eventually(lambda: stats().full)
        assert sender.count("sink", "published") == 5 and receiver.do("kept") == "10 0"
        receiver.do("keep 0")
    receiver.to_end()
    assert pictures(receiver.frames("out0")) == pictures(receiver.frames("out1")) and len(receiver.frames()) == 60


@pytest.mark.parametrize(("option", "copies"), [("", 26), ("copy=true", 30)])
def test_copies_let_downstream_keep_more_than_the_ring(play, option, copies):
    sender = play(f"{noise(30)} ! sennetsink name=out channel=video slots=8")
    receiver = play(f"sennetsrc name=source channel=video {option} ! {OUT}", "keep 30", "play")
    assert pictures(receiver.to_end()) == pictures(sender.to_end()) and receiver.do("kept") == "30 0"
    assert receiver.count("source", "copies") == (30 if on_gpu() else copies)


def test_two_encoders_do_not_fill_the_ring_between_them(play):
    sender = play(f"{noise(60)} ! sennetsink name=out channel=video consumers=2")
    receivers = [play(f"sennetsrc channel=video ! {OUT}", f"keep {count}", "play") for count in (21, 29)]
    assert pictures(receivers[0].to_end()) == pictures(receivers[1].to_end()) == pictures(sender.to_end())


def test_live_source_needs_no_queue_before_a_sink_that_keeps_time(play):
    play(f"{noise(more='is-live=true')} ! sennetsink channel=video")
    receiver = play("sennetsrc channel=video mode=latest ! fakesink name=out sync=true")
    receiver.expect("frame", 5)
    assert not receiver.said("warning")


def test_sink_waits_for_its_consumers(play):
    sender = play(f"{noise(5)} ! sennetsink name=sink channel=video consumers=2")
    first = play(f"sennetsrc channel=video ! {OUT}")
    eventually(lambda: stats() and stats().consumers)
    assert sender.count("sink", "published") == 0
    second = play(f"sennetsrc channel=video ! {OUT}")
    assert first.to_end() == second.to_end() and len(first.frames()) == 5


def test_latest_skips_frames_and_holds_nobody_back(play):
    sender = play(f"{noise()} ! identity sleep-time=1000 ! sennetsink name=sink channel=video")
    receiver = play(f"sennetsrc name=source channel=video mode=latest ! {OUT}", "keep 5", "play")
    receiver.expect("frame", 2)
    published = sender.count("sink", "published")
    eventually(lambda: sender.count("sink", "published") > published + 50)
    assert on_gpu() or receiver.do("kept") == "2 0"
    receiver.do("keep 0")
    receiver.more_frames(5)
    assert on_gpu() or receiver.count("source", "missed") > 40
    sender.do("eos")
    times = [frame.running_time for frame in receiver.to_end()]
    assert times == sorted(times)


def test_workers_share_a_queue_and_its_end_waits_for_them(play):
    sender = play(f"{noise(60)} ! sennetsink channel=video queue=true consumers=2")
    workers = [play(f"sennetsrc channel=video mode=worker ! identity sleep-time=5000 ! {OUT}") for _ in range(2)]
    shares = [pictures(worker.to_end()) for worker in workers]
    assert sorted(shares[0] + shares[1]) == sorted(pictures(play(f"{noise(60)} ! {OUT}").to_end())) and all(shares)
    sender.to_end()


def test_decoders_caps_need_no_other_plugin(play, monkeypatch, tmp_path):
    """A decoder's caps have a field of a type that GStreamer would look for in the plugin pbtypes."""
    sender = play(f"{noise(20, raw('RGB'))} ! pnmenc ! pnmdec ! sennetsink name=out channel=video")
    listing = subprocess.check_output(["gst-inspect-1.0", "coreelements"], text=True)
    core = Path(listing.partition("Filename")[2].split()[0])
    for name in core.name, "libgstcoretracers.so":
        (tmp_path / name).symlink_to(core.with_name(name))
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH_1_0", str(tmp_path))
    monkeypatch.setenv("GST_REGISTRY_1_0", str(tmp_path / "registry.bin"))
    got, sent = play("sennetsrc channel=video ! fakesink name=out").to_end(), sender.to_end()
    assert pictures(got) == pictures(sent) and got[0].caps == sent[0].caps and "MultiviewFlagsSet" in got[0].caps


def test_plugin_works_without_gstreamer_cuda(play, monkeypatch, tmp_path):
    monkeypatch.setenv("GST_PLUGIN_PATH_1_0", str(BUILT / "tests/without_cuda"))
    monkeypatch.setenv("GST_REGISTRY_1_0", str(tmp_path / "registry.bin"))
    assert "CUDAMemory" not in subprocess.check_output(["gst-inspect-1.0", "sennetsink"], text=True)
    through(play)


@pytest.mark.parametrize("element", ["sennetsink", "sennetsrc"])
def test_manual_has_every_property_and_listing_needs_no_driver(element):
    text = subprocess.check_output(["gst-inspect-1.0", element], text=True, env=os.environ | {"SENNET_DRIVER": "cuda"})
    base = subprocess.check_output(["gst-inspect-1.0", element.replace("sennet", "fake")], text=True)
    manual = open(os.path.join(os.path.dirname(__file__), "../../docs/gstreamer.md")).read()

    def properties(listing):
        lines = listing.partition("Element Properties:")[2].splitlines()
        return {line.split()[0] for line in lines if line[:2] == "  " and line[2:3].isalpha()}

    ours = properties(text) - properties(base)
    assert "channel" in ours and all(f"| `{name}` |" in manual for name in ours)
