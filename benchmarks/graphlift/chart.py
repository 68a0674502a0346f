"""Draws how many times faster than `torch.compile` each model is."""

import matplotlib
from matplotlib.figure import Figure


def draw(tables, path):
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphlift", "font.size": 8})
    figure = Figure(figsize=(9, 5), layout="constrained")
    for axes, (title, pairs) in zip(
        figure.subplots(1, len(tables), sharey=True), tables.items(), strict=True
    ):
        bars = axes.barh(list(pairs), [theirs / ours for ours, theirs in pairs.values()], color="#3b6ea5")
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.axvline(1, color="#333", linewidth=0.8)
        axes.set(title=title, xlabel="torch.compile's time ÷ graphlift's")
        axes.margins(x=0.12, y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
