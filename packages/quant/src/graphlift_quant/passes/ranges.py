"""Chooses the range of each int8 activation from what it held during calibration."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from graphlift_quant.passes.probe import run_aside

_BINS = 2048
_CANDIDATES = 48
Range = tuple[float, float]


def observe_ranges(
    module: GraphModule, runs: Sequence[Sequence[object]], nodes: Collection[Node]
) -> dict[Node, Range]:
    """A first pass over the runs finds the extremes, and a second fills a histogram between them."""
    extremes = dict.fromkeys(nodes, (0.0, 0.0))
    histograms = {node: torch.zeros(_BINS, dtype=torch.float64, device="cpu") for node in nodes}

    def widen(node: Node, value: Tensor) -> None:
        low, high = map(float, torch.aminmax(value))
        if not math.isfinite(low) or not math.isfinite(high):
            raise ValueError(f"{node.name} held NaN or infinity during calibration")
        extremes[node] = min(low, extremes[node][0]), max(high, extremes[node][1])

    def count(node: Node, value: Tensor) -> None:
        low, high = extremes[node]
        if low < high:
            counts = torch.histc(value.float(), _BINS, low, high).cpu()
            # Zero is always exact, so it has no say, however often relu produces it.
            counts[min(int(-low / (high - low) * _BINS), _BINS - 1)] = 0
            histograms[node] += counts

    for observe in (widen, count):
        for inputs in runs:
            _observe_run(module, inputs, nodes, observe)
    return {node: least_error_range(histograms[node], *extremes[node]) for node in nodes}


def _observe_run(
    module: GraphModule,
    inputs: Sequence[object],
    nodes: Collection[Node],
    observe: Callable[[Node, Tensor], None],
) -> None:
    def visit(node: Node, value: Any, _: object) -> None:
        if node in nodes and value.numel():
            observe(node, value)

    try:
        run_aside(module, inputs, visit)
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"a calibration batch does not run through the captured graph: {error}") from error


def least_error_range(histogram: Tensor, low: float, high: float) -> Range:
    """The part of `low` to `high` that best trades the squared error of clipping against that of rounding."""
    if low == high:
        return low, high
    values = low + (torch.arange(_BINS).to(histogram) + 0.5) * ((high - low) / _BINS)
    shares = torch.linspace(1, 0.1, _CANDIDATES).to(histogram)[:, None]
    lows, highs = low * shares, high * shares
    below = (lows - values).clamp(min=0).square() @ histogram
    above = (values - highs).clamp(min=0).square() @ histogram
    rounding = ((highs.T - lows) / 255).square() / 12 * histogram.sum()
    best_low, best_high = divmod(int((below[:, None] + above + rounding).argmin()), _CANDIDATES)
    return float(lows[best_low]), float(highs[best_high])
