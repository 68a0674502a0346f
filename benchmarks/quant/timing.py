"""Times rivals in turn, in many short rounds, and keeps the best call of each: noise only ever adds time."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

OURS, TORCH, ORT, FLOAT = "graphlift", "torch x86", "ONNX Runtime", "fp32 eager"
Calls = Mapping[str, Callable[[], object]]

_TURN_SECONDS = 0.004
_SPIN_SECONDS = 0.02  # for the previous rival's idle threads to go to sleep
_SAMPLE_SECONDS = 1e-4
_LEAST_SAMPLES = 3  # in a turn, whose first only brings the rival's data back into cache
_ROUNDS_PER_FLOAT_TURN = 4  # or fp32 would take most of the time


class Row(NamedTuple):
    group: str
    name: str
    calls: Callable[[int], Calls]  # given the number of threads
    seconds: float = 1.0  # to spend on timing


def _idle_cores() -> float:
    """Counting the caller's. Only Linux tells."""
    try:
        running = int(Path("/proc/loadavg").read_text().split()[3].split("/")[0])
    except OSError:
        return math.inf
    return (os.cpu_count() or 1) - (running - 1)


@contextlib.contextmanager
def _threads_apart() -> Iterator[None]:
    """A busy Linux may put a pool's threads on one core, where each spins away the other's turn."""
    if not hasattr(os, "sched_setaffinity") or len(cores := os.sched_getaffinity(0)) < 2:
        yield
        return

    def place(caller: set[int], workers: set[int]) -> None:
        for thread in map(int, os.listdir("/proc/self/task")):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, caller if thread == threading.get_native_id() else workers)

    place({min(cores)}, cores - {min(cores)})
    try:
        yield
    finally:
        place(cores, cores)


class Contest:
    """The rivals of one row, at one number of threads. Each `run` can only lower their times."""

    def __init__(self, calls: Calls, threads: int) -> None:
        self.calls, self.threads = calls, threads
        self.best = dict.fromkeys(calls, math.inf)
        self.turns = self.crowded_turns = 0
        self._rounds = 0
        # CPU time leaves out other processes, but with two threads it would also leave out waiting.
        self._clock = time.thread_time if threads == 1 else time.perf_counter

    def run(self, seconds: float, wait: float) -> None:
        """Take turns for `seconds`, and spend up to `wait` more on waiting for idle cores."""
        for call in self.calls.values():
            call()  # starts any threads, so that they can be placed
        with _threads_apart() if self.threads > 1 else contextlib.nullcontext():
            while seconds > 0:
                for name in self.calls:
                    if name != FLOAT or self._rounds % _ROUNDS_PER_FLOAT_TURN == 0:
                        wait -= self._wait_for_cores(wait)
                        seconds -= self._take_turn(name)
                self._rounds += 1

    def _wait_for_cores(self, limit: float) -> float:
        if self.threads == 1:
            return 0
        time.sleep(_SPIN_SECONDS)
        start = time.perf_counter()
        while (crowded := _idle_cores() < self.threads) and time.perf_counter() - start < limit:
            time.sleep(_SPIN_SECONDS)
        self.crowded_turns += crowded
        return time.perf_counter() - start

    def _take_turn(self, name: str) -> float:
        call, repeats = self.calls[name], max(1, int(_SAMPLE_SECONDS / self.best[name]))
        samples, start = 0, time.perf_counter()
        while samples < _LEAST_SAMPLES or time.perf_counter() - start < _TURN_SECONDS * self.threads**2:
            before = self._clock()
            for _ in range(repeats):
                call()
            self.best[name] = min(self.best[name], (self._clock() - before) / repeats)
            samples += 1
        self.turns += 1
        return time.perf_counter() - start
