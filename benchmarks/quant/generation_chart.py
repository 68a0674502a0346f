"""Draws the tokens a second of each contender."""

import matplotlib
from matplotlib.figure import Figure

_COLOURS = {"graphlift int8": "#3b6ea5", "llama.cpp Q8_0": "#8a8a8a", "fp32 eager": "#cfcfcf"}


def draw(rows, path):
    """`rows` has, for each number of threads, each contender's speeds."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphlift", "font.size": 9})
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    cases = [(threads, name) for threads in rows for name in _COLOURS if name in rows[threads]]
    labels = [f"{name}, {threads} thread{'s' * (threads > 1)}" for threads, name in cases]
    for axes, measure in zip(figure.subplots(1, 2, sharey=True), ("decode", "prefill"), strict=True):
        values = [rows[threads][name][measure] for threads, name in cases]
        bars = axes.barh(labels, values, color=[_COLOURS[name] for _, name in cases])
        axes.bar_label(bars, fmt="%.0f", padding=2)
        axes.set(title=measure.capitalize(), xlabel="tokens a second")
        axes.margins(x=0.14)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
