"""Holds Python objects for as long as the C library uses their memory.

The library says that it is done on threads that must not wait for the GIL. So it writes a token down a pipe, and a
thread of ours drops the object.
"""

import atexit
import itertools
import os
import sys
import threading

_kept: dict[int, object] = {}
_tokens = itertools.count(1)
_lock = threading.Lock()
_pipe: list[int] = []


def _drop_as_told() -> None:
    while True:
        token = int.from_bytes(os.read(_pipe[0], 8), sys.byteorder)
        with _lock:
            drop(token)


def keep(keeper: object) -> tuple[int, int]:
    """Gives the descriptor, and the token to write to it."""
    if not _pipe:
        with _lock:
            if not _pipe:
                _pipe.extend(os.pipe())
                threading.Thread(target=_drop_as_told, name="sennet-keeper", daemon=True).start()
                # A daemon thread that is inside a framework's destructor when Python exits aborts the process.
                atexit.register(_lock.acquire, timeout=1)
    token = next(_tokens)
    _kept[token] = keeper
    return _pipe[1], token


def drop(token: int) -> None:
    del _kept[token]
