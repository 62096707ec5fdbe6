"""Records channels in an MCAP file, until their producers have ended or Ctrl-C is pressed:

    python -m sennet.record camera lidar -o run.mcap

`python -m sennet.replay` publishes them again.
"""

import argparse
import collections
import errno
import io
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import sennet

from . import _command

try:
    import numpy as np

    from ._mcap import BadFile
    from ._recording import MAX_FRAME_SIZE, End, Frame, Source, Writer
except ImportError as missing:
    if __name__ != "__main__":
        raise
    sys.exit(_command.missing_package("sennet.record", missing))

STEP = 0.1  # The seconds between looks at whether to stop.
JOIN_SECONDS = 1.0


class Recorder:
    """Each channel has a thread, so waiting for one producer delays no other channel."""

    def __init__(self, options: argparse.Namespace, progress: _command.Progress) -> None:
        self.options, self.progress = options, progress
        self.lock = threading.Lock()  # for the writer, the counts and the progress
        self.counts: collections.Counter[str] = collections.Counter()
        self.is_stopped = self.has_failed = False
        self.write_error: OSError | None = None
        self.file: io.FileIO
        self.writer: Writer | None = None  # until a producer comes, so that a mistyped name costs the user no file

    def stop(self, *_: object) -> None:
        self.is_stopped = True

    def wants(self, name: str) -> bool:
        duration, progress = self.options.duration, self.progress
        is_late = duration is not None and progress.frames > 0 and time.monotonic() > progress.began + duration
        return not (self.is_stopped or is_late or self.counts[name] == self.options.count)

    def say(self, message: str, is_failure: bool = False) -> None:
        with self.lock:
            self.progress.say(message)
            self.has_failed |= is_failure

    def write(self, item: Source | Frame | End) -> None:
        """After a failed write, nothing more may follow: the file then reads as one that is cut off."""
        with self.lock:
            if self.write_error:
                return
            try:
                if self.writer is None:
                    self.file.truncate(0)
                    self.writer = Writer(self.file, os.path.dirname(os.path.realpath(self.options.output)))
                if isinstance(item, Source):
                    self.writer.add_source(item)
                elif isinstance(item, End):
                    self.writer.add_end(item)
                else:
                    self.writer.add_frame(item)
                    self.counts[item.source.name] += 1
                    self.progress.add_frame(item.layout.size, self.share())
            except OSError as error:
                self.write_error, self.is_stopped = error, True

    def share(self) -> float | None:
        options, progress = self.options, self.progress
        if options.duration:
            return float((time.monotonic() - progress.began) / options.duration)
        return (progress.frames + 1) / (options.count * len(options.names)) if options.count else None

    def join(self, name: str, is_first: bool) -> tuple[sennet.Consumer, Source] | None:
        """Waits for a producer. It is observed first, since it may end as soon as it has a consumer."""
        began, has_said = time.monotonic(), not is_first
        while self.wants(name):
            try:
                stats = sennet.observe(name, STEP)
                if stats.frame_size > MAX_FRAME_SIZE:
                    raise sennet.Limit(f"its frames hold {stats.frame_size} bytes, and the limit is {MAX_FRAME_SIZE}")
                latest = self.options.latest
                consumer = sennet.Consumer(name, timeout=JOIN_SECONDS, latest=latest, max_held=1 if latest else None)
            except (sennet.Timeout, sennet.Closed, sennet.PeerGone) as error:
                advice = "".join(str(error).partition("; a name with a slash")[1:])
                waited, timeout = time.monotonic() - began, self.options.timeout
                if timeout is not None and waited >= timeout:
                    self.say(f"no producer has come to {name!r} in {timeout:g} s{advice}", is_failure=is_first)
                    break
                if waited > 1 and not has_said:
                    self.say(f"waiting for a producer of {name!r}{advice}")
                    has_said = True
            else:
                ring = stats.frame_size, stats.slots, stats.max_parts, stats.max_user_size
                return consumer, Source(name, *ring, stats.queue, consumer.description)
        return None

    def record_producer(self, consumer: sennet.Consumer, source: Source) -> None:
        self.write(source)
        staging: sennet.Buffer | None = None
        while self.wants(source.name):
            try:
                frame = consumer.receive(STEP)
            except sennet.Timeout:
                continue
            except (sennet.Closed, sennet.PeerGone) as end:
                failure = str(end) if isinstance(end, sennet.PeerGone) else ""
                self.write(End(source.name, time.monotonic_ns(), failure))
                if failure:
                    self.say(f"{source.name!r}: {failure}", is_failure=not self.options.reconnect)
                return
            with frame:
                received, layout, user = time.monotonic_ns(), frame.layout, frame.user
                numbers = received, frame.time_ns, frame.sequence, frame.missed
                if staging is None or staging.nbytes < layout.size:
                    staging = sennet.Buffer(max(source.frame_size, layout.size), device=frame.device, memory="pinned")
                copy = staging.view(layout.size)
                copy.copy_from(frame.raw())
            # Another producer may have taken the name between observing and joining.
            source = source._replace(
                frame_size=max(source.frame_size, layout.size),
                max_parts=max(source.max_parts, len(layout.parts)),
                max_user_size=max(source.max_user_size, len(user)),
            )
            if self.wants(source.name):
                self.write(Frame(source, *numbers, layout, user, np.asarray(copy)))

    def record_channel(self, name: str) -> None:
        is_first = True
        try:
            while (is_first or self.options.reconnect) and (joined := self.join(name, is_first)):
                before, is_first = self.counts[name], False
                with joined[0]:
                    self.record_producer(*joined)
                if self.counts[name] == before:
                    time.sleep(STEP)  # A producer that has failed may keep its name for a while.
        except sennet.Error as error:
            self.say(f"cannot record {name!r}: {error}", is_failure=True)
        except BaseException:
            self.stop()
            raise

    def run(self) -> None:
        path, mode = self.options.output, "w" if self.options.force else "x"
        is_new = not os.path.lexists(path)
        with io.FileIO(path, mode, opener=lambda _, flags: os.open(path, flags & ~os.O_TRUNC, 0o666)) as self.file:
            try:
                self.record_channels()
            finally:
                if is_new and self.writer is None:
                    os.remove(path)

    def record_channels(self) -> None:
        try:
            with ThreadPoolExecutor(len(self.options.names)) as threads:
                channels = [threads.submit(self.record_channel, name) for name in self.options.names]
                while not all(channel.done() for channel in channels):
                    time.sleep(STEP / 4)  # Python's signal handlers run on this thread alone.
            for channel in channels:
                channel.result()
        finally:
            if self.write_error:
                raise self.write_error
            if self.writer:
                self.writer.mcap.finish()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("sennet.record", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="a channel, or a queue to watch")
    add("-o", "--output", type=os.path.expanduser, required=True, metavar="FILE", help="the file to write")
    add("-f", "--force", action="store_true", help="overwrite the file if it exists")
    add("--count", type=_command.count, metavar="N", help="stop after this many frames of each channel")
    add("--duration", type=_command.seconds, metavar="SECONDS", help="stop this long after the first frame")
    add("--latest", action="store_true", help="skip frames, and never hold a producer back")
    add("--reconnect", action="store_true", help="when a producer ends or dies, wait for the next")
    add("--timeout", type=_command.seconds, metavar="SECONDS", help="how long to wait for a producer (for ever)")
    options = parser.parse_intermixed_args()
    options.names = list(dict.fromkeys(options.names))
    if options.output == "-" or (os.path.exists(options.output) and not os.path.isfile(options.output)):
        parser.error(f"{options.output!r} is not a regular file, which a recording must be")
    return options


def main() -> int:
    options = parse_options()
    path, progress = options.output, _command.Progress("sennet.record", "recorded")
    recorder = Recorder(options, progress)
    _command.on_signals(recorder.stop)
    try:
        sennet.device_count()  # A missing driver is to be found before the file is made.
        recorder.run()
    except FileExistsError:
        progress.say(f"{path!r} exists; choose another name, or overwrite it with --force")
    except sennet.Error as error:
        progress.say(str(error))
    except OSError as error:
        kept = f"; it can be replayed, with its {_command.counted(progress.frames, 'whole frame')}"
        limit = " for `ulimit -f` or the file system" if error.errno == errno.EFBIG else ""
        progress.say(f"cannot write {path!r}: {error.strerror}{limit}{kept if progress.frames else ''}")
    except BadFile as error:
        progress.say(f"{path!r} {error}")
    else:
        progress.say(f"{progress.totals()}, in {path!r}" if recorder.writer else f"nothing was written to {path!r}")
        return int(recorder.has_failed)
    return 1


if __name__ == "__main__":
    sys.exit(main())
