"""Holds Python objects for as long as the C library uses their memory.

The library says that it is done on threads that must not wait for the GIL, so a thread of ours drops the objects.
"""

import atexit
import threading
from collections.abc import Callable

_lock = threading.Lock()
_unstarted = threading.Lock()


def _drop_each(next_finished: Callable[[], object]) -> None:
    while True:
        keeper = next_finished()
        with _lock:
            del keeper


def start(next_finished: Callable[[], object]) -> None:
    if _unstarted.acquire(blocking=False):
        threading.Thread(target=_drop_each, args=(next_finished,), name="sennet-keeper", daemon=True).start()
        # A daemon thread that is inside a framework's destructor when Python exits aborts the process.
        atexit.register(_lock.acquire, timeout=1)
