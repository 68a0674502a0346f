"""graphlift-quant beside torch's x86 engine and ONNX Runtime, through each one's public calls.

Prints the tables of docs/int8.md. Two-thread figures need two idle cores.

    python benchmarks/quant/run.py
    python benchmarks/quant/run.py --rows 'conv2d|add' --threads 1
"""

import argparse
import logging
import os
import re
import statistics
import sys
import warnings
from collections import defaultdict

import models
import onnxruntime
import operators
import torch
import transformers
from timing import FLOAT, ORT, OURS, TORCH, best_times

import graphlift_quant

# Against the faster rival, and against fp32. The convolutions are judged by their geometric mean.
TARGETS = {
    "linear, M=1": (1.5, None),
    "linear": (1.1, None),
    "dynamic_linear": (1.1, None),
    "conv2d": (1.0, None),
    "add": (1.3, None),
    "distilbert, 16 tokens": (1.1, None),
    "distilbert, 128 tokens": (1.1, 3.0),
    "resnet-50": (1.0, 2.5),
}
Times = dict[str, float]


def print_line(*cells: object, header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def speedup(times: Times) -> float:
    return min(times[TORCH], times[ORT]) / times[OURS]


def summarize(group: str, rows: list[Times]) -> str:
    target, float_target = TARGETS[group]
    ratios = [speedup(times) for times in rows]
    mean = statistics.geometric_mean(ratios)
    text = f"{mean:.2f}x" + (f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(rows) > 1 else "")
    met = (mean if group == "conv2d" else min(ratios)) >= target
    if FLOAT in rows[0]:
        over_float = rows[0][FLOAT] / rows[0][OURS]
        text += f"; {over_float:.1f}x fp32"
        met = met and over_float >= (float_target or 0)
    return text if met else f"{text}, **short**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", default="", help="a regular expression; only rows that it matches are run")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time spent on each row")
    options = parser.parse_args()
    rows = [row for row in (*operators.ROWS, *models.ROWS) if re.search(options.rows, row.name)]
    if not rows:
        parser.error(f"no row matches {options.rows!r}")

    # The rivals' tools are full of deprecation notices and advice.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    torch.backends.quantized.engine = "x86"
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    load = os.getloadavg()[0]
    print(
        f"{graphlift_quant.cpu_kernels()} kernels, torch {torch.__version__}, "
        f"ONNX Runtime {onnxruntime.__version__}, load average {load:.1f} on {os.cpu_count()} cores\n"
    )
    if max(options.threads) > 1 and load + max(options.threads) > (os.cpu_count() or 1) + 1:
        print("The machine is busy: figures for more than one thread will mean little.\n", file=sys.stderr)

    results: dict[str, dict[int, list[Times]]] = defaultdict(lambda: defaultdict(list))
    print_line("Microseconds", "Threads", OURS, TORCH, ORT, FLOAT, "Speed-up", header=True)
    for row in rows:
        for threads in options.threads:
            torch.set_num_threads(threads)
            times = best_times(row.calls(threads), threads, row.seconds * options.patience)
            results[row.group][threads].append(times)
            cells = [
                f"{times[name] * 1e6:,.1f}" if name in times else "" for name in (OURS, TORCH, ORT, FLOAT)
            ]
            print_line(row.name, threads, *cells, f"{speedup(times):.2f}x")

    print()
    print_line("Work", "Target", *(f"{n} thread{'s' * (n > 1)}" for n in options.threads), header=True)
    for group, by_threads in results.items():
        target, float_target = TARGETS[group]
        goal = f"{target}x" + (f"; {float_target}x fp32" if float_target else "")
        print_line(group, goal, *(summarize(group, times) for times in by_threads.values()))

    if judged := [group for group in results if group in models.ACCURACY]:
        print()
        print_line("Against fp32", OURS, TORCH, ORT, header=True)
        torch.set_num_threads(1)
        for group in judged:
            title, measure = models.ACCURACY[group]
            print_line(f"{group}: {title}", *(f"{value:.3f}" for value in measure().values()))


if __name__ == "__main__":
    main()
