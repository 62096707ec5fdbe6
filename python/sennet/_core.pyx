"""The classes that own the C library's handles. This file has what they share: errors, waits and closing."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy, memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from sennet._c cimport *

import contextvars
import gc
import os
import socket
import threading
import uuid
import warnings
import weakref

from sennet import _arrays, _dlpack, _frameworks, _keepers, _layout
from sennet._errors import BadHandle, Denied, InvalidArgument, Limit, OutOfRange, Unsupported, error_for
from sennet._layout import Layout, Part

__version__ = sn_version().decode()


cdef str last_error():
    return sn_last_error().decode(errors="replace")


cdef int check(sn_status status) except -1:
    if status != SN_OK:
        raise error_for(sn_status_name(status).decode(), last_error())
    return 0


cdef bytes c_string(object text):
    cdef bytes encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidArgument(f"the name {text!r} has a zero byte in it")
    return encoded


cdef int check_new(uint64_t handle) except -1:
    if handle:
        raise InvalidArgument("the object has been initialized already")
    return 0


cdef double seconds() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + time.tv_nsec / 1e9


# Signals do not end the library's waits, so a long one is made of slices, with Python's handlers run between them.
cdef struct Wait:
    double began
    double timeout
    int slice_ms


cdef int slice_of(double left) noexcept:
    return <int>ceil(min(left, 0.1) * 1000)


cdef Wait begin_wait(object timeout) except *:
    cdef double limit = INFINITY if timeout is None else timeout
    if not limit >= 0:
        raise InvalidArgument(f"the timeout is {timeout}; give seconds, or None to wait for ever")
    return Wait(seconds(), limit, slice_of(limit))


cdef bint goes_on(Wait *wait, sn_status status) except -1:
    """Raises a failure, and tells whether to call again."""
    if status != SN_TIMEOUT:
        return check(status)
    cdef double left = wait.began + wait.timeout - seconds()
    if left <= 0:
        raise error_for("SN_TIMEOUT", last_error().replace(f" {wait.slice_ms} ms", f" {wait.timeout:g} s"))
    wait.slice_ms = slice_of(left)
    PyErr_CheckSignals()
    return True


cdef class Closing:
    """A context manager that closes what it is."""

    cdef object __weakref__

    def __enter__(self) -> object:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __reduce__(self) -> object:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled; only multiprocessing can carry a Buffer, Event or Parcel"
        )


include "_runtime.pxi"
include "_buffer.pxi"
include "_copy.pxi"
include "_frame.pxi"
include "_ends.pxi"
include "_sharing.pxi"
