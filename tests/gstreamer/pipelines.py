"""Drives play.c."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

import sennet

BUILT = Path(os.environ.get("BUILT", "build")).absolute()
PATIENCE = float(os.environ.get("GSTREAMER_PATIENCE", 60))
SECOND, DISCONT = 10**9, 1 << 6
CUDA = "video/x-raw(memory:CUDAMemory)"
# It takes GstVideoMeta, and keeps its last buffer. With `qos`, it would make a decoder skip frames.
OUT = "fakevideosink name=out sync=false qos=false"


class Frame(NamedTuple):
    element: str
    checksum: str
    pts: int
    duration: int
    running_time: int
    flags: int
    read_only: int
    caps: str


def on_gpu():
    return sennet.driver() == "cuda"


def raw(format="NV12", width=64, height=48):
    return f"video/x-raw,format={format},width={width},height={height},framerate=30/1"


def noise(count=-1, caps=None, more=""):
    """Gives a source whose every frame differs, and which repeats itself from run to run."""
    caps = caps or raw()
    return (
        f"videotestsrc pattern=colors horizontal-speed=1 num-buffers={count} {more} ! capsfilter name=caps caps={caps}"
    )


def pictures(frames):
    return [(frame.checksum, frame.pts, frame.duration) for frame in frames]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def stats(name="video"):
    try:
        return sennet.observe(name)
    except sennet.Error:
        return None


def frames_of(consumer, *pipelines):
    """Gives a consumer's frames until the end, and fails as soon as one of the pipelines does."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for pipeline in pipelines:
            assert not pipeline.said("error") and not pipeline.said("exit"), pipeline.story()
        try:
            yield consumer.receive(0.1)
        except sennet.Timeout:
            pass
        except sennet.Closed:
            return
    raise AssertionError("\n".join(pipeline.story() for pipeline in pipelines))


class Pipeline:
    def __init__(self, description, log):
        self.description, self.log, self.lines, self.changed = description, log, [], threading.Condition()
        debug = os.environ.get("GST_DEBUG", "1") + ",GST_TRACER:7"
        settings = {"GST_TRACERS": "leaks", "GST_DEBUG": debug, "GST_DEBUG_NO_COLOR": "1", "G_DEBUG": "fatal-criticals"}
        with log.open("w") as errors:
            print(description, file=errors, flush=True)
            self.process = subprocess.Popen(
                [BUILT / "tests/play", description],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                bufsize=1,
                env=os.environ | settings,
            )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self._add(*line.strip().partition(" ")[::2])
        self._add("exit", "")

    def _add(self, kind, text):
        with self.changed:
            self.lines.append((kind, text))
            self.changed.notify_all()

    def said(self, kind):
        return [text for seen, text in self.lines[:] if seen == kind]

    def expect(self, kind, count=1):
        """Waits for that many lines of a kind, and gives the last of them."""
        ends = ["exit"] if kind == "done" else ["exit", "error"]
        with self.changed:
            self.changed.wait_for(lambda: len(self.said(kind)) >= count or any(map(self.said, ends)), PATIENCE)
        assert len(self.said(kind)) >= count, self.story()
        return self.said(kind)[count - 1]

    def do(self, command):
        count = len(self.said("done"))
        print(command, file=self.process.stdin)
        return self.expect("done", count + 1)

    def count(self, element, name):
        return int(self.do(f"get {element} {name}"))

    def frames(self, element=None):
        rows = [text.split(" ", 7) for text in self.said("frame")]
        return [Frame(*row[:2], *map(int, row[2:7]), row[7]) for row in rows if element in (None, row[0])]

    def more_frames(self, count):
        self.expect("frame", len(self.said("frame")) + count)

    def to_end(self):
        self.expect("eos")
        return self.frames()

    def stop(self):
        self.process.stdin.close()
        if self.process.wait(PATIENCE) != -signal.SIGKILL:
            assert self.process.returncode == 0 and "object-alive" not in self.report(), self.report()[-3000:]

    def report(self):
        """Gives the log, less what the tracer says about itself."""
        return "".join(line for line in self.log.read_text().splitlines(True) if " gsttracer" not in line)

    def story(self):
        return f"{self.description}\n{self.lines[-5:]}\n{self.report()[-2000:]}"

    def kill(self):
        self.process.kill()
        self.process.wait()
