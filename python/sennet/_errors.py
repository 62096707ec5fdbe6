"""One exception for each status of the C library."""

import errno
import os

BY_STATUS: dict[str, type["Error"]] = {}


class Error(Exception):
    """The base class of sennet's exceptions. `status` is the C status's name, such as "SN_TIMEOUT"."""

    status = ""

    def __init_subclass__(cls, status: str = "") -> None:
        if status:
            cls.status = status
            cls.__module__ = "sennet"
            BY_STATUS[status] = cls


def error_from_errno(number: int | None, failure: str) -> Error:
    """Gives the exception for a system call that the binding made itself, as the C library would."""
    message = f"{failure}: {os.strerror(number or 0)}"
    if number in (errno.EMFILE, errno.ENFILE):
        return Limit(f"{message}; raise the limit on open files (ulimit -n)")
    return SystemCallError(message)


class Timeout(Error, TimeoutError, status="SN_TIMEOUT"):
    """Time ran out. Nothing changed, so the call can be repeated."""


class Interrupted(Error, status="SN_INTERRUPTED"):
    """Another thread ended the wait."""


class OutcomeUnknown(Error, status="SN_OUTCOME_UNKNOWN"):
    """A store did not answer a change, which may or may not have happened. It is safe to repeat."""


class Closed(Error, EOFError, status="SN_CLOSED"):
    """The other side ended in good order."""


class PeerGone(Error, ConnectionError, status="SN_PEER_GONE"):
    """The other side died or failed."""


class InvalidArgument(Error, ValueError, status="SN_INVALID_ARGUMENT"):
    """The message names the argument."""


class BadHandle(Error, ValueError, status="SN_BAD_HANDLE"):
    """The object has been closed, or published."""


class OutOfRange(Error, ValueError, status="SN_OUT_OF_RANGE"):
    """An array reaches outside its memory."""


class OutOfMemory(Error, MemoryError, status="SN_OUT_OF_MEMORY"):
    """Memory ran out, on the device or the host."""


class Limit(Error, status="SN_LIMIT"):
    """A limit was reached: one of sennet's, or one of the process, such as open files."""


class NotFound(Error, LookupError, status="SN_NOT_FOUND"):
    """Nothing has that name."""


class InUse(Error, status="SN_IN_USE"):
    """Something else has the name or the resource."""


class Denied(Error, PermissionError, status="SN_DENIED"):
    """Permission is missing, or the memory is read-only."""


class BadMessage(Error, status="SN_BAD_MESSAGE"):
    """Another process sent something malformed."""


class Unsupported(Error, status="SN_UNSUPPORTED"):
    """The device or driver cannot do it. The message gives the remedy."""


class NoDriver(Error, status="SN_NO_DRIVER"):
    """No usable NVIDIA driver is installed."""


class NoDevice(Error, status="SN_NO_DEVICE"):
    """There is no such GPU."""


class Forked(Error, status="SN_FORKED"):
    """This process was forked from one that had used CUDA or sennet. Start it with "spawn"."""


class DeviceFault(Error, status="SN_DEVICE_FAULT"):
    """A kernel faulted, and the device is lost to this process."""


class DriverError(Error, status="SN_DRIVER_ERROR"):
    """Any other driver failure."""


class SystemCallError(Error, OSError, status="SN_SYSTEM_ERROR"):
    """Any other system call failure."""
