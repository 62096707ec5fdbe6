"""What the commands `record` and `replay` share: options, signals, messages and progress."""

import argparse
import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType

SECONDS_BEFORE_SHOWING = 1.0
SECONDS_BETWEEN_UPDATES = 0.25
LONGEST_SECONDS = 1e9


def missing_package(command: str, error: ImportError) -> str:
    return f"{command}: {error}; recordings need more packages: pip install 'sennet[record]'"


def number(text: str, kind: Callable[[str], float], lowest: float, wanted: str) -> float:
    with contextlib.suppress(ValueError):
        if lowest <= (value := kind(text)) <= LONGEST_SECONDS:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")


def count(text: str) -> int:
    return int(number(text, int, 1, "a whole number from 1 to 1000000000"))


def count_or_zero(text: str) -> int:
    return int(number(text, int, 0, "a whole number from 0 to 1000000000"))


def seconds(text: str) -> float:
    return number(text.strip().removesuffix("s"), float, 0, "a number of seconds, such as 90 or 0.5")


def speed(text: str) -> float:
    text = text.strip().lower()
    return math.inf if text == "max" else number(text.removesuffix("x"), float, 1e-6, "a speed, such as 2, 0.5 or max")


def on_signals(handler: Callable[[int, FrameType | None], object]) -> None:
    """A signal that was ignored at the start, as under nohup, stays ignored."""
    for one in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(one) != signal.SIG_IGN:
            signal.signal(one, handler)


def size_text(size: float) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size:.0f} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Progress:
    """Counts frames, and shows them on a terminal once they have flowed for a second."""

    def __init__(self, command: str, verb: str) -> None:
        self.command, self.verb, self.is_terminal = command, verb, os.isatty(2)
        self.frames = self.bytes = 0
        self.began = self.next_update = 0.0
        self.width = 0  # of the line on the terminal, which the next one must cover

    def add_frame(self, size: int, share: float | None = None) -> None:
        now = time.monotonic()
        if self.frames == 0:
            self.began, self.next_update = now, now + SECONDS_BEFORE_SHOWING
        self.frames, self.bytes = self.frames + 1, self.bytes + size
        if self.is_terminal and now >= self.next_update and not is_in_background():
            self.next_update = now + SECONDS_BETWEEN_UPDATES
            percent = "" if share is None else f" ({min(share, 1):.0%})"
            self.draw(f"{self.totals()}{percent}, at {size_text(self.bytes / (now - self.began))}/s", "")

    def totals(self) -> str:
        return f"{self.verb} {counted(self.frames, 'frame')}, {size_text(self.bytes)}"

    def say(self, message: str) -> None:
        """A message can quote another process or a file, whose control characters must not reach the terminal."""
        self.draw("".join(one if one.isprintable() else ascii(one)[1:-1] for one in message), "\n")

    def draw(self, text: str, ending: str) -> None:
        line = ("\r" if self.width else "") + f"{self.command}: {text:{self.width or 1}}{ending}"
        self.width = 0 if ending else len(text)
        with contextlib.suppress(OSError):  # A terminal that has closed is no reason to lose a recording.
            os.write(2, line.encode(sys.getfilesystemencoding(), "backslashreplace"))


def is_in_background() -> bool:
    """A background job would write over the shell's prompt."""
    try:
        return os.tcgetpgrp(2) not in (0, os.getpgrp())
    except OSError:
        return False
