"""graphlift and `torch.compile` side by side, each measurement in a forked process of its own."""

import collections
import gc
import itertools
import logging
import multiprocessing
import os
import time
import warnings

os.environ["GRAPHLIFT_CACHE"] = "0"
os.environ["GRAPHLIFT_STRICT"] = "1"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Its pool of workers does not survive a fork.

import torch

import graphlift

COMPILERS = {"graphlift": graphlift.compile, "torch": torch.compile}


def as_it_is(module, example_inputs):
    return module.forward


def warm_up():
    """Pay for the imports of both once, before any fork."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for compile_ in COMPILERS.values():
        compile_(torch.nn.Linear(2, 2), backend=as_it_is, dynamic=True)(torch.ones(3, 2))


def _start(function, *args):
    def work(pipe):
        gc.freeze()
        pipe.send(function(*args))

    here, there = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=work, args=(there,))
    child.start()
    there.close()
    return here, child


def _result(pipe, child):
    try:
        return pipe.recv()
    finally:
        child.join()


def in_child(function, *args):
    return _result(*_start(function, *args))


def in_children(calls, at_once):
    """The result of each (function, *args) in order, or None where its process died."""
    starts = (_start(*call) for call in calls)
    running = collections.deque(itertools.islice(starts, at_once))
    while running:
        try:
            yield _result(*running.popleft())
        except EOFError:
            yield None
        running += itertools.islice(starts, 1)


def both(function, *args):
    """The results of `function(compile, *args)` for graphlift and for torch."""
    return [in_child(function, compile_, *args) for compile_ in COMPILERS.values()]


def cpu_seconds(function, *args, **kwargs):
    start = time.process_time()
    function(*args, **kwargs)
    return time.process_time() - start


def best_seconds(*calls, number, rounds=30):
    """The least time of one call of each, which take turns."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for position, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(number):
                call()
            best[position] = min(best[position], (time.perf_counter() - start) / number)
    return best


def heading(title, unit):
    print(f"\n{title:<46}{'graphlift ' + unit:>16}{'torch ' + unit:>14}{'ratio':>9}", flush=True)


def row(title, ours, theirs):
    print(f"{title:<46}{ours:>16.3f}{theirs:>14.3f}{theirs / max(ours, 1e-9):>8.1f}x", flush=True)


def capture_cost_per_item(title, function, make_arguments, items_per_unit=1, size=1000):
    """Print what one more item adds to a capture: the difference between `2 * size` items and `size`."""

    def capture(compile_, count):
        return cpu_seconds(compile_(function, backend=as_it_is, fullgraph=True), *make_arguments(count))

    small, large = (
        [min(times) for times in zip(*[both(capture, count) for _ in range(3)], strict=True)]
        for count in (size, 2 * size)
    )
    row(title, *[(b - a) / size / items_per_unit * 1e6 for a, b in zip(small, large, strict=True)])
