"""This process's end of the one worker, which runs for as long as any of its answers is awaited."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from graphlift.backends.kernels.errands import Answer, answer_path

_lock = threading.RLock()
_present: list[_Worker] = []


class Ticket:
    """Stands for the answer to one errand."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        self.answer: Answer | None = None
        self._worker = _take(self)

    def collect(self) -> Answer | None:
        """It does not wait."""
        with _lock:
            if self.answer is None:
                if self._worker not in _present:  # This process is a fork of the one that asked.
                    self._worker = _take(self)
                self._worker.collect()
        return self.answer


def _take(ticket: Ticket) -> _Worker:
    with _lock:
        if not _present:
            _present.append(_Worker())
        _present[0].take(ticket)
        return _present[0]


class _Worker:
    def __init__(self) -> None:
        self._folder, self._numbers = Path(tempfile.mkdtemp(prefix="graphlift-")), itertools.count()
        self._open: dict[Path, Ticket] = {}
        variables = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TMPDIR": str(self._folder),
        }
        with open(self._folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("worker.py"), self._folder],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **variables, "TORCHINDUCTOR_COMPILE_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the program, which may survive it.
            )

    def take(self, ticket: Ticket) -> None:
        path = self._folder / str(next(self._numbers))
        self._open[path] = ticket
        with contextlib.suppress(OSError):  # It has died, which `collect` reports.
            path.write_bytes(ticket.payload)
            self._process.stdin.write(f"{path.name}\n".encode())  # type: ignore[union-attr]

    def collect(self) -> None:
        status = self._process.poll()
        for path, ticket in list(self._open.items()):  # They are answered in order.
            if os.path.exists(answer_path(path)):
                ticket.answer = pickle.loads(answer_path(path).read_bytes())
            elif status is not None:
                ticket.answer = Answer(failure=f"the worker ended with status {status}")
            else:
                return
            del self._open[path]
        self.stop()

    def stop(self) -> None:
        _present.clear()
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)

    def disown(self) -> None:
        """It must not stay alive for the sake of a child of its parent."""
        self._process.stdin.close()  # type: ignore[union-attr]
        self._process.returncode = 0


@atexit.register
def _stop() -> None:
    for worker in list(_present):
        worker.stop()


def _after_fork() -> None:
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    while _present:
        _present.pop().disown()


os.register_at_fork(after_in_child=_after_fork)
