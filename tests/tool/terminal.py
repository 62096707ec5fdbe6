"""terminal.py SENNET FUNCTION: runs the tool as the foreground job of a pseudo-terminal. top.sh calls this."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

SENNET, PATIENCE = sys.argv[1], 60
LEAVE = b"\x1b[?7h\x1b[?25h\x1b[?1049l"
started = []


def send(name, *options):
    command = [SENNET, "send", name, "/dev/zero", "--shape", "4", *options]
    started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    return started[-1]


def become_foreground_job():
    os.setpgid(0, 0)
    os.tcsetpgrp(0, os.getpid())
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP, signal.SIGTTOU:
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    """This process plays the shell, so it must lead a session."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)
        self.usual = termios.tcgetattr(self.slave)
        self.output = b""

    def start(self, *arguments, driver="none"):
        self.output = b""
        self.job = subprocess.Popen(
            [SENNET, *arguments],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env=os.environ | {"TERM": "xterm", "SENNET_DRIVER": driver, "LC_ALL": "C.UTF-8"},
            preexec_fn=become_foreground_job,
        )
        started.append(self.job)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def lines(self):
        last = self.output.rpartition(b"\x1b[1;1H")[2].decode(errors="replace")
        return [line.split("\x1b")[0] for line in last.split("\x1b[K")[1:]]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.output[-2000:]
            if select.select([self.master], [], [], 0.05)[0]:
                self.output += os.read(self.master, 1 << 16)

    def shows(self, pattern):
        self.output = b""
        self.until(lambda: re.search(pattern, "\n".join(self.lines()), re.MULTILINE))

    def is_restored(self):
        self.until(lambda: self.output.endswith(LEAVE) or LEAVE + b"^" in self.output)
        return termios.tcgetattr(self.slave) == self.usual


def restores(terminal):
    endings = [(b"q", 0), (b"\x13q", 0), (b"\x03", -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM)]
    for ending, status in endings:
        terminal.start("top")
        terminal.shows("No channel")
        assert termios.tcgetattr(terminal.slave) != terminal.usual
        if isinstance(ending, bytes):
            os.write(terminal.master, ending)
        else:
            terminal.job.send_signal(ending)
        assert terminal.is_restored() and terminal.job.wait(PATIENCE) == status


def fits(terminal):
    for name in "a" * 40, "b" + "\u754c" * 12, "c", "d":
        send(name, "--queue")
    terminal.resize(24, 200)
    terminal.start("top")
    terminal.shows(r"^a{40} .*no worker.*\nb.*\nc .*\nd .*uint8")
    terminal.resize(3, 80)
    terminal.shows(r"^a+\+ .*no worker.*\n\.\.\. and 3 more lines$")
    assert len(terminal.lines()) == 3 and max(map(len, terminal.lines())) <= 80
    terminal.resize(3, 25)
    terminal.shows(r"\ANAME +PID\na+\+ +\d+\n")
    terminal.resize(1, 1)
    terminal.shows(r"\A\.\Z")


def suspends(terminal):
    terminal.start("top")
    terminal.shows("No channel")
    os.write(terminal.master, b"\x1a")
    assert terminal.is_restored()
    assert os.WSTOPSIG(os.waitpid(terminal.job.pid, os.WUNTRACED)[1]) == signal.SIGTSTP

    os.tcsetpgrp(terminal.slave, os.getpgrp())  # bg
    terminal.job.send_signal(signal.SIGCONT)
    assert not select.select([terminal.master], [], [], 0.3)[0] and terminal.is_restored()
    os.tcsetpgrp(terminal.slave, terminal.job.pid)  # fg
    terminal.shows("No channel")
    os.write(terminal.master, b"q")
    assert terminal.is_restored() and terminal.job.wait(PATIENCE) == 0


def goes_on(terminal):
    busy, *others = send("busy", "--consumers", "0"), send("x"), send("y"), send("z")
    terminal.start("top", "--timeout", "600")
    terminal.shows(r"^busy +\d+ +[1-9].*\nx .*\ny .*\nz ")
    for other in others:
        other.send_signal(signal.SIGSTOP)
    busy.kill()
    busy.wait()
    terminal.shows(rf"^busy +{send('busy', '--consumers', '0').pid} +[1-9]")
    assert not re.search(rb"busy +\d+ +-", terminal.output)
    os.write(terminal.master, b"q")
    assert terminal.is_restored() and terminal.job.wait(PATIENCE) == 0


def describes(terminal):
    Path("text").write_bytes(b"a\tb\r\n\n\x1b[2Jc")
    send("a", "--description", "text")
    terminal.until(lambda: subprocess.run([SENNET, "ls", "a"], capture_output=True, check=False).returncode == 0)
    terminal.start("describe", "a")
    terminal.until(lambda: terminal.output == b"a\tb\r\n\r\n\\u001b[2Jc\r\n")


def waits(terminal):
    terminal.start("send", "a", "/dev/zero", "--shape", "4", driver="soft")
    terminal.until(lambda: b"waiting for consumers of a" in terminal.output)
    terminal.start("receive", "typo", "got", driver="soft")
    terminal.until(lambda: re.search(rb"waiting, since there is no producer .*typo", terminal.output))


if child := os.fork():  # Only a process that leads no group can start a session.
    sys.exit(os.waitpid(child, 0)[1] != 0)
os.setsid()
signal.signal(signal.SIGTTOU, signal.SIG_IGN)
try:
    globals()[sys.argv[2]](Terminal())
finally:
    for process in started:
        process.kill()
