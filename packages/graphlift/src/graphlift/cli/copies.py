"""A copy of the whole process as it is now, in which something can be tried without touching this one."""

from __future__ import annotations

import gc
import os
import pickle
import random
import warnings
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch


class CopyFailed(Exception):
    """An attempt gave no answer."""


def obstacle() -> str | None:
    """Why this process cannot be copied, if so."""
    if torch.cuda.is_initialized():
        return "a process that uses CUDA cannot be copied; run the script on the CPU"
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return "a copy cannot take part in collectives; run the script in one process"
    return None


class Copy:
    """A fork that waits, and forks again for each attempt, so that all start from the same state."""

    def __init__(self, attempt: Callable[[Any], Any]) -> None:
        self._requests, requests = Pipe()
        state = random.getstate()  # A fork reseeds it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process = os.fork()
            if not self._process:
                self._requests.close()
                _serve(requests, attempt, state)
        requests.close()

    def attempt(self, argument: object) -> Any:
        """The result of `attempt(argument)` in the copy."""
        try:
            self._requests.send(argument)
            succeeded, answer = pickle.loads(self._requests.recv_bytes())
        except (EOFError, OSError):
            raise CopyFailed("the copy has died") from None
        if not succeeded:
            raise CopyFailed(answer)
        return answer

    def close(self) -> None:
        os.kill(self._process, 9)  # Processes forked since then hold the pipe open.
        os.waitpid(self._process, 0)
        self._requests.close()


def _serve(requests: Any, attempt: Callable[[Any], Any], state: Any) -> NoReturn:
    try:
        gc.disable()  # A finaliser here could stop the original's workers.
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        torch.set_num_threads(1)  # The thread pool was not copied.
        while True:
            argument = requests.recv()
            process = os.fork()
            if not process:
                random.setstate(state)
                _answer(requests, attempt, argument)
            elif os.waitpid(process, 0)[1]:
                break
    finally:
        os._exit(0)


def _answer(requests: Connection, attempt: Callable[[Any], Any], argument: object) -> NoReturn:
    try:
        try:
            answer = pickle.dumps((True, attempt(argument)))
        except Exception as error:
            answer = pickle.dumps((False, f"{type(error).__name__}: {error}"))
        requests.send_bytes(answer)
        os._exit(0)
    finally:
        os._exit(1)
