"""graphlift-quant beside torch's x86 engine and ONNX Runtime, through each one's public calls.

Prints a table, in microseconds. Two-thread figures are marked "busy" if a core was taken.

    python benchmarks/quant/run.py
    python benchmarks/quant/run.py --rows 'conv2d|add' --threads 1
"""

import argparse
import itertools
import logging
import math
import os
import re
import statistics
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator

import models
import onnxruntime
import operators
import torch
import transformers
from timing import FLOAT, ORT, OURS, TORCH, Contest, Row

import graphlift_quant

# Against the faster rival, and against fp32.
TARGETS = {
    "linear, M=1": (1.5, None),
    "linear": (1.1, None),
    "dynamic_linear": (1.1, None),
    "conv2d": (1.0, None),
    "add": (1.3, None),
    "distilbert, 16 tokens": (1.1, None),
    "distilbert, 128 tokens": (1.3, 3.0),
    "resnet-50": (1.1, 2.5),
}
JUDGED_BY_MEAN = "conv2d"
RIVALS = OURS, TORCH, ORT
SWEEPS = 4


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


def speedup(contest: Contest) -> float:
    return min(contest.best[TORCH], contest.best[ORT]) / contest.best[OURS]


def verdict(ratio: float, target: float | None, contests: list[Contest]) -> str:
    short = target is not None and ratio < target
    crowded = any(2 * contest.crowded_turns > contest.turns for contest in contests)
    return f"{math.floor(ratio * 100) / 100:.2f}x" + " **short**" * short + " (busy)" * crowded


def microseconds(contest: Contest, *names: str) -> str:
    return " / ".join(f"{contest.best[name] * 1e6:,.0f}" for name in names)


def times(target: float | None) -> str:
    return "" if target is None else f"{target}x"


def lines_of(group: str, rows: dict[str, list[Contest]]) -> Iterator[list[str]]:
    """`rows` has a contest for each number of threads."""
    target, float_target = TARGETS[group]
    row_target = None if group == JUDGED_BY_MEAN else target
    for name, contests in rows.items():
        line = [name, times(row_target)]
        for each in contests:
            line += [microseconds(each, *RIVALS), verdict(speedup(each), row_target, [each])]
        yield line
        if FLOAT in contests[0].best:
            line = [f"{name}, against fp32 eager", times(float_target)]
            for each in contests:
                ratio = each.best[FLOAT] / each.best[OURS]
                line += [microseconds(each, OURS, FLOAT), verdict(ratio, float_target, [each])]
            yield line
    if group == JUDGED_BY_MEAN:
        line = [f"{group}, geometric mean", times(target)]
        for column in map(list, zip(*rows.values(), strict=True)):
            line += ["", verdict(statistics.geometric_mean(map(speedup, column)), target, column)]
        yield line
    if group in models.ACCURACY:
        judge, found = models.ACCURACY[group]()
        values = " / ".join(f"{found[name]:.3f}" for name in RIVALS)
        yield [
            f"{group}, {judge.title}",
            judge.goal,
            values,
            "met" if judge.met(found[OURS]) else "**short**",
        ]


def print_table(contests: dict[tuple[Row, int], Contest], thread_counts: list[int]) -> None:
    groups: dict[str, dict[str, list[Contest]]] = defaultdict(lambda: defaultdict(list))
    for (row, _), contest in contests.items():
        groups[row.group][row.name].append(contest)
    header = ["Work", "Target"]
    for count in thread_counts:
        header += [f"{count} thread{'s' * (count > 1)}: {' / '.join(RIVALS)}", "Speed-up"]
    lines = [line for group, rows in groups.items() for line in lines_of(group, rows)]
    for line in (header, ["---"] * len(header), *lines):
        print("|", " | ".join(line + [""] * (len(header) - len(line))), "|")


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
    os.environ["GRAPHLIFT_STRICT"] = "1"  # A fault must not be timed as eager execution.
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

    contests = measure_rows(rows, options.threads, options.patience, options.wait)
    torch.set_num_threads(1)
    print_table(contests, options.threads)


if __name__ == "__main__":
    main()
