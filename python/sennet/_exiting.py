"""What can be learnt, as a program ends, about how its open producers should end."""

import multiprocessing.util  # Its exit handler, which waits for children, must be registered before ours to run after.
import sys


def worker_failure() -> Exception | None:
    """multiprocessing catches a worker's exception. So a producer that a worker leaves open counts as failed."""
    if multiprocessing.parent_process():
        return RuntimeError("a worker process left its producer open; end a channel by `with` or close()")
    return None


def _is_script() -> bool:
    """False at an interactive prompt, and in a program that embeds Python."""
    return bool(sys.orig_argv) and not hasattr(sys, "ps1")


def uncaught_exception() -> BaseException | None:
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def can_wait_for_status() -> bool:
    """Whether a channel may stay open until the process's exit status is known.

    Before that, multiprocessing waits for its children, which may themselves be waiting for the channel to end.
    """
    return _is_script() and all(child.daemon for child in multiprocessing.active_children())
