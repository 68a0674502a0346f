"""Times rivals in turn, in many short rounds, and keeps the best call of each: noise only ever adds time."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

OURS, TORCH, ORT, FLOAT = "graphlift", "torch x86", "ONNX Runtime", "fp32 eager"
Calls = Mapping[str, Callable[[], object]]

_TURN_SECONDS = 0.004
_SPIN_SECONDS = 0.02  # for the previous rival's idle threads to go to sleep
_SAMPLE_SECONDS = 1e-4
_LEAST_ROUNDS = 3


class Row(NamedTuple):
    group: str
    name: str
    calls: Callable[[int], Calls]  # given the number of threads
    seconds: float = 1.0  # to spend on timing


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


def best_times(calls: Calls, threads: int, seconds: float) -> dict[str, float]:
    # CPU time leaves out other processes, but with two threads it would also leave out waiting.
    clock = time.thread_time if threads == 1 else time.perf_counter

    def sample(call: Callable[[], object], repeats: int) -> float:
        start = clock()
        for _ in range(repeats):
            call()
        return (clock() - start) / repeats

    best = {name: sample(call, 1) for name, call in calls.items()}
    rounds, deadline = 0, time.perf_counter() + seconds
    with _threads_apart() if threads > 1 else contextlib.nullcontext():
        while rounds < _LEAST_ROUNDS or time.perf_counter() < deadline:
            for name, call in calls.items():
                if name == FLOAT and rounds % 4:
                    continue  # it would take most of the time
                if threads > 1:
                    time.sleep(_SPIN_SECONDS)
                repeats = max(1, int(_SAMPLE_SECONDS / best[name]))
                samples, turn_end = 0, time.perf_counter() + _TURN_SECONDS * threads**2
                # The first sample of a turn only brings the rival's data back into cache.
                while samples < 2 or time.perf_counter() < turn_end:
                    samples += 1
                    best[name] = min(best[name], sample(call, repeats))
            rounds += 1
    return best
