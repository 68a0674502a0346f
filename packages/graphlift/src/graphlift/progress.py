"""One line on the terminal, counting the seconds, for as long as something slow is running."""

from __future__ import annotations

import _thread
import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TextIO

PATIENCE, INTERVAL = 2.0, 1.0
"""Seconds before the line appears, and between its updates."""
_ERASE = "\r\x1b[K"
_line = _thread.allocate_lock()


@contextlib.contextmanager
def shown(activity: str) -> Iterator[None]:
    """Where standard error is no terminal, or another activity has the line, this does nothing."""
    stream = sys.stderr
    if not _is_terminal(stream) or not _line.acquire(blocking=False):
        yield
        return
    running, writing = _thread.allocate_lock(), _thread.allocate_lock()
    try:
        with running:
            writing.acquire()
            # Unknown to `threading`, whose count of threads says whether the user's program has any.
            _thread.start_new_thread(_count, (stream, activity, running, writing))
            yield
    finally:
        writing.acquire(timeout=INTERVAL)
        _line.release()


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # There is none, or it is closed.
        return False


def _count(stream: TextIO, activity: str, running: _thread.LockType, writing: _thread.LockType) -> None:
    started, is_shown = time.monotonic(), False
    with contextlib.suppress(OSError, ValueError):
        while not running.acquire(timeout=INTERVAL if is_shown else PATIENCE):
            is_shown = True
            print(f"{_ERASE}graphlift: {activity}, {time.monotonic() - started:.0f} s", end="", file=stream)
            stream.flush()
        if is_shown:
            print(_ERASE, end="", file=stream, flush=True)
    writing.release()
