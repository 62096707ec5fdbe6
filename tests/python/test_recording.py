"""The commands `record` and `replay`, run as a user runs them."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from recordings import ended, frame, noise, read, running, take, take_all, write
from support import PATIENCE, built, eventually, host, pattern

import sennet

MANUAL = built("manual/recording.1.sh").resolve()
PADDED = sennet.Layout(
    1000, (sennet.Part("y", 16, "uint8", (8, 20), (32, 1)), sennet.Part("n", 512, "int16", (3, 5), (2, 8)))
)


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run.mcap"


def join(name="camera", **options):
    return sennet.Consumer(name, timeout=PATIENCE, **options)


def publish(producer, count, size=16):
    producer.await_consumers(1, PATIENCE)
    for i in range(count):
        producer.send(noise(i, size), timeout=PATIENCE)


def test_replay_gives_the_same_frames_settings_and_spacing(path):
    about = sennet.Description("application/json", b'{"f": 1}\xff', (8, 20), "uint8")
    tree = {"image": noise(0, (8, 8, 3)), "more": [pattern(1, 5), "text"]}
    with running("record", "camera", "trees", "-o", path) as recorder:
        camera = sennet.Producer("camera", like=PADDED, slots=5, max_parts=3, max_user_size=300, description=about)
        with camera, sennet.Producer("trees", like=tree) as trees, join() as live, join("trees") as live_trees:
            camera.await_consumers(2, PATIENCE)
            trees.await_consumers(2, PATIENCE)
            for i, layout in enumerate([PADDED, sennet.Layout(7, ()), PADDED, PADDED]):
                with camera.loan(like=layout) as loan:
                    loan.raw().copy_from(noise(i, layout.size))
                    loan.user = bytes([i]) * 100 * i
                time.sleep(0.03 * i)
            trees.send(tree)
            sent, sent_tree = [take(live) for _ in range(4)], take(live_trees)
        assert "recorded 5 frames" in ended(recorder)
    assert [one.sequence for one in read(path) if one.source.name == "camera"] == [1, 2, 3, 4]
    with running("replay", path) as player, join() as camera:
        stats = sennet.observe("camera", PATIENCE)
        assert (stats.frame_size, stats.slots, stats.max_parts, stats.max_user_size) == (1024, 5, 3, 300)
        assert camera.description == about and stats.published == 0
        with join("trees") as trees:
            got = take_all(camera)
            with trees.receive(PATIENCE) as one:
                assert (one.layout, one.user, one.raw().tobytes()) == sent_tree[0]
                assert one["more"][1] == "text" and (host(one["image"]) == tree["image"]).all()
                shift = one.time_ns - sent_tree[1]
        assert "replayed 5 frames" in ended(player)
    assert [(contents, at - shift) for contents, at, _ in got] == [one[:2] for one in sent]
    assert shift > 0 and all(at <= came for _, at, came in got)


def test_frames_of_the_c_tool_go_through_the_manuals_commands(path):
    record, replay = MANUAL.read_text().splitlines()
    path.with_name("input").write_bytes(data := noise(0, 120 * 48).tobytes())
    tool = [sys.executable, "-m", "sennet"]
    with running("record", *record.split()[3:]) as recorder:
        for name in ("camera", "lidar"):
            with open("input", "rb") as file:
                send = [*tool, "send", name, "--shape", "4,4,3", "--dtype", "uint8"]
                subprocess.run(send, stdin=file, check=True, timeout=PATIENCE)
        assert "recorded 200 frames" in ended(recorder)
    with running("replay", *replay.split()[3:]) as player, join("left") as left:
        layouts, _, frames = zip(*[contents for contents, *_ in take_all(left)], strict=True)
        assert {layout.parts[0].shape for layout in layouts} == {(4, 4, 3)} and b"".join(frames) == data[: 100 * 48]
        ended(player)


@pytest.mark.parametrize("speed, gap, seconds", [("1", 0.02, 0.18), ("0.5x", 0.02, 0.36), ("max", 1000, 0)])
def test_pace_and_times_hold_across_passes(path, speed, gap, seconds):
    write(path, [frame(i, gap=gap) for i in range(5)])
    with running("replay", path, "--speed", speed, "--passes", 2) as player, join() as camera:
        contents, times, came = zip(*take_all(camera), strict=True)
        ended(player)
    assert [user for _, user, _ in contents] == [b"%d" % (i % 5) for i in range(10)]
    assert set(np.diff(times)) == {gap * 1e9} and seconds * 1e9 <= came[-1] - times[0] < 20e9


def test_times_of_another_clock_start_now_and_do_not_set_the_pace(path):
    write(path, [frame(i, time_ns=5 + i * 10**15) for i in range(3)])
    began = time.monotonic_ns()
    with running("replay", path) as player, join() as camera:
        _, times, came = zip(*take_all(camera), strict=True)
        ended(player)
    assert began < times[0] <= came[0] and set(np.diff(times)) == {10**15}


def test_loop_goes_on_until_a_signal(path):
    write(path, [frame(i) for i in range(2)])
    with running("replay", path, "--loop") as player, join() as camera:
        assert [take(camera)[0][1] for _ in range(5)] == [b"0", b"1", b"0", b"1", b"0"]
        player.terminate()
        take_all(camera)
        ended(player, 128 + signal.SIGTERM)


def test_queue_is_watched_and_comes_back_as_a_queue(path):
    with running("record", "jobs", "-o", path) as recorder:
        with sennet.Producer("jobs", 16, queue=True) as jobs:
            publish(jobs, 3)
            with join("jobs", worker=True) as worker:
                assert [take(worker)[0][2] for _ in range(3)] == [noise(i, 16).tobytes() for i in range(3)]
        ended(recorder)
    with running("replay", path, "--consumers", 0) as player:
        eventually(lambda: sennet.observe("jobs", PATIENCE).waiting == 3)
        with join("jobs", worker=True) as worker:
            assert [one[0][2] for one in take_all(worker)] == [noise(i, 16).tobytes() for i in range(3)]
        ended(player)


def test_producer_that_fails_and_restarts_with_another_size(path):
    with running("record", "camera", "-o", path, "--reconnect", "--count", 4) as recorder:
        with sennet.Producer("camera", 16) as first:
            publish(first, 2)
            first.fail("unplugged")
        with sennet.Producer("camera", 5000) as second:
            publish(second, 3, 5000)
            assert "unplugged" in ended(recorder)
    with running("replay", path, "--speed", "max") as player, join(reconnect=True) as camera:
        assert [take(camera)[0][0].size for _ in range(2)] == [16, 16]
        with pytest.raises(sennet.PeerGone, match="unplugged"):
            take(camera)
        assert [one[0][0].size for one in take_all(camera)] == [5000, 5000]
        ended(player)


def test_failed_producer_fails_the_recorder_but_not_the_file(path):
    with running("record", "camera", "-o", path) as recorder, sennet.Producer("camera", 16) as camera:
        publish(camera, 2)
        camera.fail("unplugged\x1b[2J")
        assert "unplugged\\x1b[2J" in ended(recorder, 1) and len(read(path)) == 2
    with running("record", "camera", "-o", path, "--force") as recorder:
        with sennet.Producer("camera", 16) as camera:
            publish(camera, 1)
        assert "recorded 1 frame" in ended(recorder) and len(read(path)) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_loses_no_frame(path, number):
    heed = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with running("record", "camera", "absent", "-o", path, **heed) as recorder, sennet.Producer("camera", 16) as camera:
        publish(camera, 3)
        camera.drain(PATIENCE)  # By then the file has begun.
        eventually(lambda: len(read(path)) == 3)
        recorder.send_signal(number)
        ended(recorder, -number if number == signal.SIGKILL else 0)
    with running("replay", path, "--speed", "max") as player, join() as camera:
        assert len(take_all(camera)) == 3
        assert ("is cut off" in ended(player)) == (number == signal.SIGKILL)


def test_latest_frames_for_a_duration_with_progress(path):
    ours, theirs = pty.openpty()
    with running("record", "camera", "-o", path, "--latest", "--duration", "2s", stderr=theirs) as recorder:
        with sennet.Producer("camera", 16) as camera:
            publish(camera, 0)
            assert camera.stats().consumers[0].latest
            while recorder.poll() is None:
                for i in range(10):
                    camera.send(noise(i, 16), timeout=PATIENCE)
                time.sleep(0.02)
    shown, frames = os.read(ours, 4096).decode(), read(path)
    os.close(ours)
    os.close(theirs)
    assert recorder.returncode == 0 and "%), at " in shown and f"recorded {len(frames)} frames" in shown
    assert sum(one.missed for one in frames[1:]) == frames[-1].sequence - frames[0].sequence + 1 - len(frames)


def test_full_disk_leaves_a_recording(path):
    with running("record", "camera", "-o", path) as recorder, sennet.Producer("camera", 10_000) as camera:
        camera.await_consumers(1, PATIENCE)
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (38_000, 38_000))
        publish(camera, 5, 10_000)
        assert "`ulimit -f` or the file system; it can be replayed, with its 3 whole frames" in ended(recorder, 1)
    assert len(read(path)) == 3


def test_corrupt_chunk_fails_the_consumers_after_the_good_frames(path):
    ends = write(path, [frame(i, sennet.Layout(1 << 20, ())) for i in range(2)])
    with open(path, "r+b") as file:
        file.seek(ends[0] + 5000)
        file.write(b"scratch")
    with running("replay", path) as player, join() as camera:
        take(camera)
        with pytest.raises(sennet.PeerGone, match="corrupt"):
            take(camera)
        assert "is corrupt in the record at byte" in ended(player, 1)


@pytest.mark.parametrize(
    "line, status, cause",
    [
        ("record camera -o run.mcap", 1, "exists; choose another name, or overwrite it with --force"),
        ("record typo -o run.mcap --force --timeout 0", 1, "no producer has come to 'typo'"),
        ("record /no/topic -o new.mcap --timeout 0", 1, 'write "no.topic"'),
        ("record camera -o none/run.mcap", 1, "No such file"),
        ("record camera -o .", 2, "not a regular file"),
        ("replay none.mcap", 1, "No such file"),
        ("replay run.mcap --speed 0", 2, "is not a speed"),
        ("replay run.mcap radar", 1, "has no channel 'radar'; it has 'camera', 'a=b'"),
        ("replay run.mcap camera=x a=b=x", 1, "'x' is named twice"),
        ("replay run.mcap camera=taken", 1, "NAME=NEW"),
        ("replay run.mcap --timeout 0.1", 1, "consumer"),
    ],
)
def test_mistakes_are_named_and_leave_the_file(path, line, status, cause):
    write(path, [frame(0), frame(1, name="a=b")])
    with sennet.Producer("taken", 16), running(*line.split()) as command:
        assert cause in ended(command, status) and len(read(path)) == 2 and not os.path.exists("new.mcap")


@pytest.mark.parametrize("command", ["record", "replay"])
def test_missing_package_is_named(path, command):
    path.with_name("mcap.py").write_text("raise ModuleNotFoundError('No module named mcap')")
    with running(command, "x") as process:
        assert "pip install 'sennet[record]'" in ended(process, 1)
