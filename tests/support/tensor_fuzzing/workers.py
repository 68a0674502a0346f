"""Runs jobs in a forked process, so that one which crashes or hangs is reported, and the rest go on."""

import ctypes
import gc
import logging
import multiprocessing
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

_MOST_SECONDS = 600
_FILL_NEW_MEMORY = -6  # M_PERTURB
_JOBS_TO_A_PROCESS = 1000  # Compiled code is never unloaded.


class Worker:
    def __init__(self):
        self._pool, self._jobs = None, 0

    def run(self, function, *arguments):
        """Its result, or None if the process died of it."""
        if self._jobs % _JOBS_TO_A_PROCESS == 0:
            self.close()
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _prepare)
        self._jobs += 1
        try:
            return self._pool.submit(_limited, function, *arguments).result()
        except BrokenProcessPool:
            self._jobs = 0
            return None

    def close(self):
        if self._pool:
            self._pool.shutdown()


def _prepare():
    torch.set_num_threads(1)
    if sys.platform == "linux":  # `as_strided` can reach memory that a kernel has allocated and not written.
        ctypes.CDLL(None).mallopt(_FILL_NEW_MEMORY, 0xC0)
    logging.disable()  # torch logs each error that it then raises.
    gc.freeze()
    gc.set_threshold(20_000)


def _limited(function, *arguments):
    signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS)  # Of processor time; the signal ends the process.
    return function(*arguments)
