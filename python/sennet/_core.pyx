"""The classes that own the C library's handles. This file has what they share: errors, handles and closing.

Python runs signal handlers between bytecodes, and compiled code has none. So a call here can be interrupted only where
it calls Python code or PyErr_CheckSignals. Each call does both before the step that cannot be undone, or keeps that
step's result for the next call. That is why calls such as Producer.send have no Python wrapper.

Without the GIL, an attribute that holds an object and can change is read and written in a critical section.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.errno cimport errno
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset, strcmp
from posix.fcntl cimport O_CLOEXEC, fcntl
from posix.ioctl cimport ioctl
from posix.stat cimport fstat, struct_stat
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport close as close_descriptor, sleep

from sennet._c cimport *
from sennet._system cimport *

import _thread
import atexit
import contextvars
import functools
import gc
import inspect
import os
import re
import select
import socket
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Mapping

from sennet import _arrays, _description, _dlpack, _elements, _errors, _exiting, _files, _frameworks
from sennet import _layout, _outline, _placement, _tree
from sennet._channel import ChannelStats, ConsumerStats
from sennet._description import Description
from sennet._errors import (
    BadHandle,
    BadMessage,
    Closed,
    Denied,
    Interrupted,
    InvalidArgument,
    Limit,
    NotFound,
    OutOfRange,
    PeerGone,
    Timeout,
    Unsupported,
    error_from_errno,
)
from sennet._layout import Layout, Part

__version__ = sn_version().decode()


cdef str last_error():
    return sn_last_error().decode(errors="replace")


cdef object error_for(sn_status status, str message):
    if status == SN_DEVICE_FAULT:
        message += " (writing in place to a received frame is one way to fault)"
    return _errors.BY_STATUS[sn_status_name(status).decode()](message)


cdef int check(sn_status status) except -1:
    if status != SN_OK:
        raise error_for(status, last_error())
    return 0


cdef bytes c_string(object text):
    cdef bytes encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgument(f"the name {text!r} has a zero byte in it")
    return encoded


cdef bytes utf8(object text, str what):
    """Keys and metadata are UTF-8 in any locale. The C library refuses a lone surrogate."""
    if not isinstance(text, str):
        raise TypeError(f"the {what} {text!r} is not a string")
    if "\0" in text:
        raise InvalidArgument(f"the {what} {text!r} has a zero byte in it")
    return text.encode(errors="surrogatepass")


cdef int check_new(bint is_initialized) except -1:
    if is_initialized:
        raise InvalidArgument("the object has been initialized already")
    return 0


cdef void release(uint64_t id) noexcept:
    """Releases a handle of any kind. That can wait for the driver, so other threads run meanwhile."""
    if id:
        with nogil:
            sn_release_if_live(&id)


cdef object forget_when_dropped(object watched, dict table, object key):
    """Gives a weak reference that removes `key` from `table` when `watched` goes.

    The callbacks of the weakref module's containers are Python code, in which a Ctrl-C would be printed and ignored.
    """
    return weakref.ref(watched, functools.partial(table.pop, key))


cdef class Closing:
    """A context manager that calls its own close() on leaving."""

    def __enter__(self) -> object:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __reduce__(self) -> object:
        raise TypeError(
            f"this {type(self).__name__.removeprefix('Raw')} cannot be pickled; only multiprocessing can carry a "
            "Buffer, Event or Parcel. Open anything else in the process that uses it, and write arrays out with "
            "sennet.save"
        )


@cython.no_gc_clear
cdef class Handle(Closing):
    """Holds one handle of the C library, and releases it on being closed or dropped."""

    cdef uint64_t id
    cdef bint is_borrowed  # Other code releases the handle.
    cdef object owner  # What must outlive the handle, such as the framework's object for a borrowed stream.
    cdef object __weakref__

    @property
    def c_handle(self) -> int:
        """The `id` of the C handle. C code may use it while this object is open, and must not release it."""
        return self.id

    def close(self) -> None:
        """Releases the handle. Work that is already queued still runs."""
        if self.is_borrowed:
            self.id = 0
        release(self.id)

    def __dealloc__(self) -> None:
        if not self.is_borrowed:
            release(self.id)


include "_wait.pxi"
include "_threads.pxi"
include "_runtime.pxi"
include "_buffer.pxi"
include "_exports.pxi"
include "_copy.pxi"
include "_frame.pxi"
include "_garbage.pxi"
include "_observer.pxi"
include "_producer.pxi"
include "_worker.pxi"
include "_consumer.pxi"
include "_merge.pxi"
include "_sharing.pxi"
include "_sockets.pxi"
include "_checkpoint.pxi"
include "_store.pxi"
include "_attachment.pxi"
include "_region.pxi"
