"""One start of a program: it compiles a workload, checks it against plain Python, and prints JSON."""

import argparse
import fcntl
import importlib
import json
import resource
import time

import torch
from workloads import WORKLOADS

_SETTLING_CALLS = 4
"""A step is traced again once its optimizer has state, and a CUDA graph is recorded in its second call."""
_WARM_SECONDS, _MOST_WARM_CALLS = 4.0, 200


def _graphlift():
    """Its import is part of the wait, as that of torch's compiler is."""
    return importlib.import_module("graphlift")


def _by_blocks(model, mode):
    for holder in model.modules():
        for block in holder if isinstance(holder, torch.nn.ModuleList) else ():
            block.compile(mode=mode)
    return model


COMPILERS = {
    "graphlift": lambda target, mode: _graphlift().compile(target, mode=mode),
    "background": lambda target, mode: _graphlift().compile(target, mode=mode, background=True),
    "torch": torch.compile,
    "by blocks": _by_blocks,
}


def measure(name, compiler, device, mode, *, is_alone):
    """With `is_alone` no plain copy is made, so that the peak of memory is the compiled one's."""

    def timed(workload, called):
        start = time.perf_counter()
        result = workload.use(called)
        if device != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter() - start, result

    def build():
        torch.manual_seed(0)
        return WORKLOADS[name](device)

    plain, ours = None if is_alone else build(), build()
    expected = [timed(plain, plain.compiled) for _ in range(_SETTLING_CALLS)] if plain else []
    start = time.perf_counter()
    called = COMPILERS[compiler](ours.compiled, mode=mode)
    found = [timed(ours, called)]
    figures = {"first_call_s": time.perf_counter() - start}
    if compiler == "background":
        _graphlift().wait(called)
    found += [timed(ours, called) for _ in range(_SETTLING_CALLS - 1)]
    figures["start_s"] = time.perf_counter() - start - min(expected or found, key=_seconds)[0] * len(found)
    for (_, wanted), (_, result) in zip(expected, found, strict=False):
        torch.testing.assert_close(result, wanted, rtol=1e-2, atol=1e-3)
    with open(__file__) as turn:  # Starts that run side by side take turns to time their calls.
        fcntl.flock(turn, fcntl.LOCK_EX)
        rounds, deadline = [], time.perf_counter() + _WARM_SECONDS
        while len(rounds) < 3 or (time.perf_counter() < deadline and len(rounds) < _MOST_WARM_CALLS):
            rounds.append((timed(ours, called)[0], timed(plain, plain.compiled)[0] if plain else 0))
    figures["warm_ms"], figures["eager_ms"] = (1e3 * min(each) for each in zip(*rounds, strict=True))
    return figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def _seconds(timing):
    return timing[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("compiler", choices=COMPILERS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mode", default="default")
    parser.add_argument("--alone", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(
        json.dumps(
            measure(options.workload, options.compiler, options.device, options.mode, is_alone=options.alone)
        )
    )
