"""Compile torch's OpInfo samples, as given and permuted, and list each operator that differs from eager.

The strides and aliases that traced code sees count, as do results and errors. The status is 1 if any differs.
"""

import argparse
import collections
import contextlib
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
os.environ["GRAPHLIFT_STRICT"] = "1"
os.environ["GRAPHLIFT_CACHE"] = "0"

import torch

from tensor_fuzzing import operators
from tensor_fuzzing.workers import Worker

CRASH = {"the process crashes or hangs": ""}, 0, 0


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators, such as div.floor_rounding; by default all")
    parser.add_argument("--backend", default="eager", help="`none` compares plain Python with itself")
    parser.add_argument("--samples", type=int, default=2, help="the most to take of each operator")
    parser.add_argument("--dtype", default="float32", help="for the operators that support it")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no operator after this")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in operators.OPERATORS]:
        parser.error(f"torch has no OpInfo for {', '.join(unknown)}")
    if not isinstance(getattr(torch, options.dtype, None), torch.dtype):
        parser.error(f"torch has no dtype {options.dtype}")
    return options


def main():
    options = parse_arguments()
    started, counts, kinds = time.perf_counter(), collections.Counter(), collections.defaultdict(list)
    with contextlib.closing(Worker()) as worker:
        for name in options.names or operators.OPERATORS:
            if time.perf_counter() - started > options.seconds:
                break
            job = name, options.backend, options.samples, getattr(torch, options.dtype)
            differences, calls, graphs = worker.run(operators.check, *job) or CRASH
            counts.update(operators=1, different=bool(differences), calls=calls, graphs=graphs)
            for kind, text in differences.items():
                kinds[kind].append(name)
                print(f"{name}: {text[:600] or kind}", flush=True)

    seconds, total = time.perf_counter() - started, counts["operators"]
    print(f"{total} operators under {options.backend} in {seconds:.0f} s: {counts['different']} differ")
    print(f"{counts['calls']} calls, of which {counts['graphs']} had a graph")
    for kind, names in sorted(kinds.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):7} {kind}: {' '.join(names)}")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main())
