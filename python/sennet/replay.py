"""Publishes the channels of a recording again, at the recorded pace:

    python -m sennet.replay run.mcap                    every channel
    python -m sennet.replay run.mcap camera=left lidar  two of them, one under a new name

`python -m sennet.record` makes recordings.
"""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable

import sennet

from . import _command

try:
    from ._mcap import BadFile
    from ._recording import End, Frame, Reader, Source
except ImportError as missing:
    if __name__ != "__main__":
        raise
    sys.exit(_command.missing_package("sennet.replay", missing))

# A frame that claims to be older than this, or to come from the future, has the time of another clock.
MAX_AGE_NS = 60 * 10**9


class Stopped(BaseException):
    """A signal came. The argument is its number."""


def stop(number: int, _: object) -> None:
    raise Stopped(number)


class Timing:
    """Places one producer's frames on the recorder's clock."""

    def __init__(self) -> None:
        self.least_age = MAX_AGE_NS
        self.offset: int | None = None  # from the producer's clock to the recorder's

    def place(self, frame: Frame) -> tuple[int, int]:
        """Gives when the frame is due, and its time.

        A frame is due at its time plus the least age seen so far. That keeps a pipeline's latency, and leaves out the
        recorder's own delays. Times of another clock say nothing of the pace, so those frames are due as received.
        """
        age = frame.received_ns - frame.time_ns
        if not 0 <= age <= MAX_AGE_NS:
            self.offset = age if self.offset is None else self.offset
            return frame.received_ns, frame.time_ns + self.offset
        self.offset = min(self.offset or 0, 0)  # An old first frame was one that keep_last had kept.
        self.least_age = min(self.least_age, age)
        return frame.time_ns + self.least_age, frame.time_ns + self.offset


class Player:
    def __init__(self, reader: Reader, options: argparse.Namespace, progress: _command.Progress) -> None:
        self.reader, self.options, self.progress = reader, options, progress
        self.names = choose(options.channels, [source.name for source in reader.sources.values()])
        self.producers: dict[str, tuple[Source, sennet.Producer]] = {}
        self.origin: int | None = None  # when the first frame is due, on the recorder's clock
        self.began = 0  # and on ours, moved on by any wait for new consumers

    def create(self, source: Source) -> None:
        producer = sennet.Producer(
            self.names[source.name],
            like=sennet.Layout(source.frame_size, ()),
            device=self.options.device,
            slots=self.options.slots or source.slots,
            max_parts=source.max_parts,
            max_user_size=source.max_user_size,
            queue=source.queue,
            description=source.description,
        )
        self.producers[source.name] = source, producer

    def wait(self, call: Callable[[float | None], object], notice: str, timeout: float | None) -> None:
        """Says what it is waiting for, if that takes more than a second."""
        try:
            call(1 if timeout is None else min(1, timeout))
        except sennet.Timeout:
            if timeout is not None and timeout <= 1:
                raise
            self.progress.say(f"waiting for {notice}")
            call(None if timeout is None else timeout - 1)

    def await_consumers(self, name: str, why: str = "") -> None:
        count, producer = self.options.consumers, self.producers[name][1]
        notice = f"{_command.counted(count, 'consumer')} of {self.names[name]!r}{why} (--consumers 0 does not wait)"
        self.wait(lambda timeout: producer.await_consumers(count, timeout), notice, self.options.timeout)

    def end(self, name: str, failure: str = "") -> None:
        if name not in self.producers:
            return
        source, producer = self.producers[name]
        if source.queue:
            self.wait(producer.drain, f"workers to finish the frames of {self.names[name]!r}", None)
            if producer.take_dropped():  # That list may be cut short, and the statistics count them all.
                dropped = _command.counted(producer.stats().dropped, "frame")
                self.progress.say(f"{self.names[name]!r} dropped {dropped}")
        if failure:
            producer.fail(f"as recorded: {failure}")
        producer.close()
        del self.producers[name]

    def producer_for(self, source: Source) -> sennet.Producer:
        if source.name not in self.producers or self.producers[source.name][0] != source:
            before = time.monotonic_ns()
            self.end(source.name)
            self.create(source)
            self.await_consumers(source.name, ", whose producer restarts here, so a consumer needs `reconnect`")
            self.began += time.monotonic_ns() - before
        return self.producers[source.name][1]

    def sleep_until(self, due: int) -> None:
        """Every frame is timed from the first, so delays do not add up."""
        if self.origin is None:
            self.origin, self.began = due, time.monotonic_ns()
        if (left := (due - self.origin) / self.options.speed - (time.monotonic_ns() - self.began)) > 0:
            time.sleep(left / 1e9)

    def publish(self, frame: Frame, due: int, time_ns: int) -> None:
        with self.producer_for(frame.source).loan(like=frame.layout) as loan:
            loan.raw().copy_from(frame.data)
            self.sleep_until(due)
            time_ns += self.began - (self.origin or 0)
            loan.user, loan.time_ns = frame.user, min(max(time_ns, -(1 << 63)), (1 << 63) - 1) or 1  # 0 would mean now.
        self.progress.add_frame(frame.layout.size, self.reader.mcap.file.tell() / self.reader.mcap.size)

    def play(self, shift: int) -> int:
        """Plays the file once, `shift` later than it was recorded. Gives its length with a gap, or 0 with no frames."""
        timings: dict[str, Timing] = {}
        counts = dict.fromkeys(self.names, 0)
        first = last = 0
        for event in self.reader.events(set(self.names)):
            if isinstance(event, End):
                timings.pop(event.name, None)
                if self.options.passes == 1:  # In a loop, consumers stay from one pass to the next.
                    self.end(event.name, event.failure)
                continue
            due, time_ns = timings.setdefault(event.source.name, Timing()).place(event)
            first, last = first or due, max(last, due)
            counts[event.source.name] += 1
            self.publish(event, due + shift, time_ns + shift)
        most = max(counts.values(), default=0)
        if most < 2:
            return most * (last - first + 10**9)
        return max((last - first) * most // (most - 1), 1)

    def run(self) -> None:
        for source in self.reader.sources.values():
            if source.name in self.names and source.name not in self.producers:
                self.create(source)
        for name in self.producers:
            self.await_consumers(name)
        passes = shift = 0
        while (self.options.passes is None or passes < self.options.passes) and (length := self.play(shift)):
            passes, shift = passes + 1, shift + length
        for name in list(self.producers):
            self.end(name)

    def abandon(self, failure: str | None) -> None:
        for _, producer in self.producers.values():
            if failure:
                with contextlib.suppress(sennet.Error):  # It may have ended already.
                    producer.fail(failure)
            producer.close()


def choose(choices: list[str], recorded: list[str]) -> dict[str, str]:
    """Gives the name under which each chosen channel is published. A recorded name may hold an equals sign."""
    names: dict[str, str] = {}
    for choice in choices or dict.fromkeys(recorded):
        fitting = [name for name in recorded if choice == name or choice.startswith(f"{name}=")]
        if not fitting:
            has = ", ".join(map(repr, dict.fromkeys(recorded))) or "none"
            raise BadFile(f"has no channel {choice.partition('=')[0]!r}; it has {has}")
        name = max(fitting, key=len)
        new = name if choice == name else choice[len(name) + 1 :]
        if name in names or new in names.values():
            raise sennet.InvalidArgument(f"{name if name in names else new!r} is named twice")
        names[name] = new
    return names


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("sennet.replay", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("file", metavar="FILE", help="a recording")
    add("channels", nargs="*", default=[], metavar="NAME[=NEW]", help="a channel to publish, and its new name (all)")
    add("--speed", type=_command.speed, default=1.0, help="a multiple of the pace, or max for the consumers' pace (1)")
    add(
        "--loop",
        dest="passes",
        action="store_const",
        const=None,
        default=1,
        help="start again at the end, until Ctrl-C",
    )
    add("--passes", type=_command.count, default=1, metavar="N", help="play it this many times (1)")
    add("--consumers", type=_command.count_or_zero, default=1, metavar="N", help="how many each channel waits for (1)")
    add("--timeout", type=_command.seconds, metavar="SECONDS", help="how long it waits for them (for ever)")
    add("--slots", type=_command.count, metavar="N", help="the frames in each ring (as recorded)")
    add("--device", type=_command.count_or_zero, metavar="N", help="the GPU (0)")
    add("--list", action="store_true", help="print each channel's settings as a line of JSON, and publish nothing")
    return parser.parse_intermixed_args()


def replay(path: str, options: argparse.Namespace, progress: _command.Progress) -> None:
    with open(path, "rb") as file:
        reader = Reader(file)
        player = Player(reader, options, progress)
        if not reader.mcap.is_finished:
            progress.say(f"{path!r} is cut off, or still being written; it replays up to its last whole frame")
        if options.list:
            for source in reader.sources.values():
                if source.name in player.names:
                    print(source.to_json())
            return
        try:
            player.run()
        except Stopped:
            player.abandon(None)
            raise
        except BaseException as error:
            player.abandon(f"{path!r} {error}" if isinstance(error, BadFile) else str(error))
            raise
        progress.say(progress.totals())


def main() -> int:
    options = parse_options()
    path, progress = os.path.expanduser(options.file), _command.Progress("sennet.replay", "replayed")
    _command.on_signals(stop)
    try:
        replay(path, options, progress)
        return 0
    except Stopped as stopped:
        progress.say(progress.totals())
        return 128 + int(stopped.args[0])
    except sennet.InUse as error:
        progress.say(f"{error}, which NAME=NEW after the file gives")
    except sennet.Error as error:
        progress.say(str(error))
    except OSError as error:
        progress.say(f"cannot read {path!r}: {error.strerror}")
    except BadFile as error:
        progress.say(f"{path!r} {error}" + (f"; {progress.totals()}" if progress.frames else ""))
    return 1


if __name__ == "__main__":
    sys.exit(main())
