"""graphlift-quant beside torch's x86 engine and ONNX Runtime, through each one's public calls.

Prints the tables of docs/int8.md. Two-thread figures need two idle cores, and are marked if they had none.

    python benchmarks/quant/run.py
    python benchmarks/quant/run.py --rows 'conv2d|add' --threads 1
"""

import argparse
import itertools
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
from timing import FLOAT, ORT, OURS, TORCH, Contest, Row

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
SWEEPS = 4
Times = dict[str, float]


def measure_rows(
    rows: list[Row], thread_counts: list[int], patience: float, wait: float
) -> dict[tuple[Row, int], Contest]:
    """Each row is visited several times, far apart, so that no spell of noise covers all its turns."""
    contests: dict[tuple[Row, int], Contest] = {}
    for sweep in range(SWEEPS):
        print(f"sweep {sweep + 1} of {SWEEPS}", file=sys.stderr)
        for row, threads in itertools.product(rows, thread_counts):
            torch.set_num_threads(threads)
            if sweep == 0:
                contests[row, threads] = Contest(row.calls(threads), threads)
            contests[row, threads].run(row.seconds * patience / SWEEPS, wait / SWEEPS)
    return contests


def print_line(*cells: object, header: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def speedup(times: Times) -> float:
    return min(times[TORCH], times[ORT]) / times[OURS]


def remark(contests: list[Contest]) -> str:
    crowded = any(2 * contest.crowded_turns > contest.turns for contest in contests)
    return " (cores were busy)" if crowded else ""


def summarize(group: str, contests: list[Contest]) -> str:
    rows = [contest.best for contest in contests]
    target, float_target = TARGETS[group]
    ratios = [speedup(times) for times in rows]
    mean = statistics.geometric_mean(ratios)
    text = f"{mean:.2f}x" + (f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(rows) > 1 else "")
    met = (mean if group == "conv2d" else min(ratios)) >= target
    if FLOAT in rows[0]:
        over_float = rows[0][FLOAT] / rows[0][OURS]
        text += f"; {over_float:.1f}x fp32"
        met = met and over_float >= (float_target or 0)
    return (text if met else f"{text}, **short**") + remark(contests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", default="", help="a regular expression; only rows that it matches are run")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time spent on each row")
    parser.add_argument("--wait", type=float, default=2, help="seconds that a row may wait for idle cores")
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
    print(
        f"{graphlift_quant.cpu_kernels()} kernels, torch {torch.__version__}, "
        f"ONNX Runtime {onnxruntime.__version__}, "
        f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n"
    )

    results: dict[str, dict[int, list[Contest]]] = defaultdict(lambda: defaultdict(list))
    contests = measure_rows(rows, options.threads, options.patience, options.wait)
    print_line("Microseconds", "Threads", OURS, TORCH, ORT, FLOAT, "Speed-up", header=True)
    for (row, threads), contest in contests.items():
        results[row.group][threads].append(contest)
        times = contest.best
        cells = [f"{times[name] * 1e6:,.1f}" if name in times else "" for name in (OURS, TORCH, ORT, FLOAT)]
        print_line(row.name, threads, *cells, f"{speedup(times):.2f}x" + remark([contest]))

    print()
    print_line("Work", "Target", *(f"{n} thread{'s' * (n > 1)}" for n in options.threads), header=True)
    for group, by_threads in results.items():
        target, float_target = TARGETS[group]
        goal = f"{target}x" + (f"; {float_target}x fp32" if float_target else "")
        print_line(group, goal, *(summarize(group, each) for each in by_threads.values()))

    if judged := [group for group in results if group in models.ACCURACY]:
        print()
        print_line("Against fp32", OURS, TORCH, ORT, header=True)
        torch.set_num_threads(1)
        for group in judged:
            title, measure = models.ACCURACY[group]
            print_line(f"{group}: {title}", *(f"{value:.3f}" for value in measure().values()))


if __name__ == "__main__":
    main()
