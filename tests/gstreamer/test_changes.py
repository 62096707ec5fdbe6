"""Seeking, pausing, new caps, deaths and mistakes."""

import subprocess

import pytest
from pipelines import CUDA, DISCONT, OUT, SECOND, eventually, noise, on_gpu, pictures, raw, stats

SOURCE = f"sennetsrc name=source channel=video ! identity sleep-time=1000 ! {OUT}"
SINK = "sennetsink name=sink channel=video slots=4"


def runs_on(frames):
    times = [frame.running_time for frame in frames]
    return times[0] >= 0 and times == sorted(set(times))


def has_no_hole(frames):
    return all(a.pts + a.duration == b.pts for a, b in zip(frames, frames[1:], strict=False))


def held_back(play, before=""):
    """Gives a sender that waits for a slot, and the paused receiver that holds it back."""
    sender = play(f"{noise()} ! {before} {SINK}")
    receiver = play(SOURCE, "pause")
    eventually(lambda: sender.count("sink", "published") >= 3 and stats().full)
    return sender, receiver


BEFORE = [
    "",
    "queue max-size-buffers=3 !",
    "videoconvert ! video/x-raw,format=RGB !",
    "identity drop-allocation=true !",
]


@pytest.mark.parametrize("before", BEFORE)
def test_pausing_either_side_loses_nothing(play, before):
    sender, receiver = held_back(play, before)
    for _ in range(10):
        assert sender.do("pause") == sender.do("play") == "SUCCESS"
    for pipeline in receiver, sender, receiver, sender:
        receiver.do("play")
        receiver.more_frames(10)
        assert pipeline.do("pause") == pipeline.do("play") == "SUCCESS"
    sender.do("eos")
    frames = receiver.to_end()
    assert has_no_hole(frames) and len(frames) == sender.count("sink", "published")
    assert pictures(frames) == pictures(play(f"{noise(len(frames))} ! {before} {OUT}").to_end())


@pytest.mark.parametrize("before", BEFORE)
def test_seeking_keeps_timestamps_and_running_time_goes_on(play, before):
    sender, receiver = held_back(play, before)
    for second in 1000, 500:
        assert sender.do(f"seek {second}") == "SUCCESS"
        receiver.do("play")
        eventually(lambda second=second: any(frame.pts == second * SECOND for frame in receiver.frames()))
    sender.do("eos")
    frames = receiver.to_end()
    assert runs_on(frames) and frames[-1].running_time < 100 * SECOND
    assert [frame.pts for frame in frames if frame.flags & DISCONT] == [0, 1000 * SECOND, 500 * SECOND]


@pytest.mark.parametrize("before", BEFORE)
def test_stopping_a_sender_that_waits_is_an_error_for_the_receiver(play, before):
    sender, receiver = held_back(play, before)
    assert sender.do("ready") == "SUCCESS"
    receiver.do("play")
    assert "stopped before the end of the stream" in receiver.expect("error")
    assert len(receiver.frames()) == sender.count("sink", "published")


def test_elements_that_wait_for_a_peer_change_state_and_start_again(play):
    sender, receiver = play(f"{noise(3)} ! {SINK}"), play(SOURCE.replace("video", "other", 1))
    for command in "pause", "play", "seek 0", "ready", "play", "ready":
        assert sender.do(command) == "SUCCESS"
    for command in "ready", "play", "ready":
        assert receiver.do(command) == "SUCCESS"
    receiver.do("set source channel video")
    for round in 1, 2:
        sender.do("play"), receiver.do("play")
        sender.expect("eos", round), receiver.expect("eos", round)
        sender.do("ready"), receiver.do("ready")
    assert len(receiver.frames()) == 6


def test_paused_sink_lets_another_branch_preroll(play):
    """The second branch needs more frames than the sink lends. The first can hold them in its queue."""
    convert = "videoconvert ! video/x-raw,format=RGB"
    slow_start = "queue min-threshold-buffers=5 ! fakesink"
    sender = play(f"{noise(20)} ! tee name=t t. ! {convert} ! queue ! {SINK} t. ! {slow_start}", "play")
    assert pictures(play(SOURCE).to_end()) == pictures(play(f"{noise(20)} ! {convert} ! {OUT}").to_end())
    sender.to_end()


def test_source_that_waits_obeys_eos(play):
    assert play(SOURCE, "play", "eos").to_end() == []


def test_seeking_after_the_end_starts_the_channel_again(play):
    sender, receiver = held_back(play)
    receiver.do("play"), sender.do("eos")
    receiver.to_end(), sender.to_end()
    assert sender.do("seek 7") == "SUCCESS"
    second = play(SOURCE)
    second.expect("frame", 20)
    assert (second.frames()[0].pts, second.frames()[0].running_time) == (7 * SECOND, 0)
    assert on_gpu() or sender.count("sink", "copies") <= 2


def test_flush_after_the_end_starts_the_source_on_the_next_producer(play):
    receiver = play(SOURCE)
    for round, format in enumerate(["NV12", "RGB"], 1):
        play(f"{noise(3, raw(format))} ! {SINK}").to_end()
        receiver.expect("eos", round)
        assert len(receiver.frames()) == 3 * round and format in receiver.frames()[-1].caps
        receiver.do("flush")


def test_stream_with_no_frame_ends_in_good_order(play):
    play(f"{noise(3)} ! identity drop-probability=1 ! {SINK} async=false")
    assert play(SOURCE).to_end() == []


@pytest.mark.parametrize("options", ["", "reconnect=true", "mode=worker"])
def test_change_of_caps_loses_no_frame_for_any_consumer(play, options):
    is_queue = "worker" in options
    sender = play(f"{noise()} ! sennetsink name=out channel=video consumers=2 queue={is_queue}")
    receivers = [play(SOURCE.replace("!", f"{options} !", 1)) for _ in range(2)]
    for caps in raw("RGB", 33, 17), raw("I420", 320, 240), raw():
        receivers[0].more_frames(3)
        sender.do(f"set caps caps {caps}")
        width = f"width=(int){caps.split('width=')[1].split(',')[0]},"
        eventually(lambda width=width: width in receivers[0].frames()[-1].caps)
    sender.do("eos")
    sent, got = (
        ([(*frame[1:4], frame.caps) for frame in p.to_end()] for p in (sender, receivers[0])),
        receivers[1].to_end(),
    )
    sent, first = sent
    second = [(*frame[1:4], frame.caps) for frame in got]
    assert sorted(first + second) == sorted(sent) if is_queue else first == second == sent
    assert runs_on(got) and not any(receiver.said("gap") or receiver.said("warning") for receiver in receivers)


def test_change_of_caps_waits_for_a_consumer_that_came_later(play):
    sender = play(f"{noise()} ! {SINK}")
    first = play(SOURCE)
    first.expect("frame")
    late = play(SOURCE.replace("1000", "20000"))
    late.expect("frame")
    sender.do(f"set caps caps {raw('RGB')}")
    eventually(lambda: "RGB" in late.frames()[-1].caps)
    sender.do("eos")
    assert has_no_hole(late.to_end()) and late.frames()[0].running_time < SECOND


def test_change_of_caps_waits_for_no_consumer_that_has_left(play):
    sender = play(f"{noise()} ! identity sleep-time=1000 ! sennetsink name=out channel=video")
    receiver = play(SOURCE)
    receiver.expect("frame")
    receiver.stop()
    eventually(lambda: not stats().consumers)
    sender.do(f"set caps caps {raw('RGB')}")
    eventually(lambda: sum("RGB" in frame.caps for frame in sender.frames()) > 5)


def test_producer_that_dies_while_it_changes_caps_is_an_error(play):
    sender = play(f"{noise()} ! {SINK}")
    receiver = play(SOURCE)
    receiver.expect("frame")
    sender.do("set sink channel elsewhere")
    sender.do(f"set caps caps {raw('RGB')}")
    assert "has gone after changing its caps" in receiver.expect("error")


def test_death_of_the_sender_is_an_error(play):
    sender, receiver = held_back(play)
    sender.kill()
    receiver.do("play")
    assert "has died" in receiver.expect("error") and len(receiver.frames()) >= 2


def test_death_is_a_gap_for_a_source_that_reconnects(play):
    sender, receiver = play(f"{noise()} ! {SINK}"), play(SOURCE.replace("!", "reconnect=true !", 1))
    receiver.expect("frame", 5)
    sender.kill()
    assert "has died" in receiver.expect("warning") and receiver.expect("gap") == ""
    before = len(receiver.frames())
    second = noise(10, raw("RGBA", 35, 21))
    play(f"{second} ! {SINK}")
    frames = receiver.to_end()
    assert pictures(frames[before:]) == pictures(play(f"{second} ! {OUT}").to_end())
    assert runs_on(frames) and frames[before].flags & DISCONT


def test_sender_outlives_its_receiver(play):
    sender, receiver = held_back(play)
    receiver.kill()
    second = play(SOURCE)
    second.expect("frame", 20)
    sender.do("eos")
    assert has_no_hole(second.to_end()) and sender.expect("eos") == ""


def test_frames_of_a_dead_worker_reach_another(play):
    sender = play(f"{noise(3)} ! {SINK} queue=true")
    worker = SOURCE.replace("!", "mode=worker !", 1)
    refusing = play(worker.replace("identity", "video/x-raw,format=RGB ! identity"))
    assert "downstream does not take" in refusing.expect("error")
    refusing.kill()
    assert len(play(worker).to_end()) == 3 and sender.expect("eos") == ""


@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        ("videotestsrc ! sennetsink", "has no channel"),
        ("sennetsrc ! fakesink", "has no channel"),
        ("videotestsrc ! sennetsink channel=/no/such/folder/video", "/no/such/folder"),
        ("videotestsrc ! sennetsink channel=other cuda-device-id=99", "99"),
        ("videotestsrc ! sennetsink channel=video", "running"),
        ("sennetsrc channel=video mode=worker ! fakesink", "queue"),
        ("sennetsrc channel=video mode=latest ! fakesink", "slots"),
        (f"fakesrc sizetype=fixed sizemax=100 ! {raw()} ! sennetsink channel=other consumers=0", "100 bytes"),
    ],
)
def test_mistake_is_an_error_that_names_its_cause(play, pipeline, words):
    play(f"{noise()} ! {SINK}")
    eventually(stats)
    assert words in play(pipeline).expect("error")


def test_sink_says_once_that_it_cannot_open_its_channel(play):
    sender = play("videotestsrc ! sennetsink channel=/no/such/video")
    eventually(lambda: any("stream error" in error for error in sender.said("error")))
    assert sum("/no/such" in error for error in sender.said("error")) == 1


def test_source_says_that_the_software_device_has_no_cuda_memory(play, monkeypatch):
    if "CUDAMemory" not in subprocess.check_output(["gst-inspect-1.0", "sennetsrc"], text=True):
        pytest.skip("there is no gstreamer-cuda")
    monkeypatch.setenv("SENNET_DRIVER", "soft")
    play(f"{noise()} ! {SINK}")
    assert "software device has only" in play(f"sennetsrc channel=video ! {CUDA} ! fakesink").expect("error")


def test_elements_say_what_they_wait_for(play):
    play(f"{noise()} ! {SINK} queue=true {noise().replace('name=caps', '')} ! sennetsink channel=live")
    worker = play(f"sennetsrc channel=video mode=worker ! {OUT} enable-last-sample=false", "keep 100", "play")
    latest = play(f"sennetsrc channel=live mode=latest ! {OUT}", "keep 100", "play")
    waiting = {
        "waiting for a frame from /no/such": play("sennetsrc channel=/no/such ! fakesink"),
        "waiting for consumers": play(f"{noise()} ! sennetsink channel=lonely"),
        "waiting for workers": play(f"{noise(1)} ! sennetsink channel=jobs queue=true consumers=0"),
    }
    if not on_gpu():  # There, system memory is a copy.
        waiting |= {"3 frames of video, and the ring is full": worker, "2 frames of live, and max-held": latest}
    for words, pipeline in waiting.items():
        assert words in pipeline.expect("info")
