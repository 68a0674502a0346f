"""What the disk cache saves and what it costs. With no argument it runs every part.

`restart` downloads a model of 90 MB. It times a new process's first call, beyond an eager call.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers  # isort: skip
import torch
import zoo

import graphlift

_START = Path(__file__).with_name("start.py")
_ROUNDS = 3
_VARIANTS = 32


def _environment(folder):
    return {
        "GRAPHLIFT_CACHE": "1",
        "GRAPHLIFT_CACHE_DIR": f"{folder}/graphlift",
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
    }


def _second_start(compiler, backend, clock):
    """The best of a few starts, after one that fills every cache."""
    with tempfile.TemporaryDirectory() as folder:
        command, environment = [sys.executable, _START, compiler, backend], os.environ | _environment(folder)
        outputs = [subprocess.check_output(command, env=environment) for _ in range(1 + _ROUNDS)]
    return min(
        (json.loads(output.splitlines()[-1]) for output in outputs[1:]), key=lambda start: start[clock]
    )


def _restart(backend, clock):
    peers.heading(f"MiniLM's first call on a second start, {clock}", "s")
    ours, theirs = (_second_start(compiler, backend, clock) for compiler in peers.COMPILERS)
    peers.row(f"backend {backend}", ours[clock], theirs[clock])
    print("graphlift: {captures} captured, {loads} loaded, {compilations} compiled".format(**ours))
    if ours["captures"] or ours["compilations"]:
        sys.exit(f"the second start did work that should have been stored: {ours}")


def costs():
    model, inputs = zoo.build("BertForMaskedLM", zoo.MODELS["BertForMaskedLM"], training=False)

    @torch.no_grad()
    def capture(environment, epsilon=1e-12):
        os.environ.update(environment)
        model.bert.encoder.layer[-1].output.LayerNorm.eps = epsilon
        return peers.cpu_seconds(graphlift.compile(model, backend="eager"), **inputs)

    peers.warm_up()
    model(**inputs)
    times = {"off": [], "empty": [], f"full of {_VARIANTS} other variants": [], "warm": []}
    with tempfile.TemporaryDirectory() as folder:
        full = _environment(f"{folder}/full")
        for variant in range(_VARIANTS):
            peers.in_child(capture, full, 1.0 + variant)
        for turn in range(3 * _ROUNDS):
            empty = _environment(f"{folder}/{turn}")
            for seconds, case in zip(
                times.values(), [({},), (empty,), (full, 0.5**turn / 2), (empty,)], strict=True
            ):
                seconds.append(peers.in_child(capture, *case))
    print(f"\n{'First call of a 12-layer BERT if the cache is':<46}{'CPU s':>16}{'of off':>14}")
    for name, seconds in times.items():
        print(f"{name:<46}{min(seconds):>16.3f}{min(seconds) / min(times['off']):>13.2f}x")


def main():
    parts = {
        "restart": lambda: _restart("eager", arguments.clock),
        "inductor": lambda: _restart("inductor", arguments.clock),
        "costs": costs,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a loaded machine")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
