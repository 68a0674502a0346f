"""What it costs to build and guard the variable for one existing object, beside `torch.compile`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers
import torch


class Options:
    def __init__(self):
        self.enabled = True


def read_attributes(x, items):
    return x + len([item for item in items if item.enabled])


def read_entries(x, items):
    return x + len([item for item in items if item["enabled"]])


def read_ranks(x, items):
    return x + len([item for item in items if item.ndim])


def main():
    peers.warm_up()
    peers.heading("Reading one more existing object", "us")
    for title, function, make in (
        ("an instance", read_attributes, Options),
        ("a dict", read_entries, lambda: {"enabled": True}),
        ("a tensor", read_ranks, lambda: torch.ones(2)),
    ):
        peers.capture_cost_per_item(
            title, function, lambda n, make=make: (torch.ones(2), [make() for _ in range(n)]), size=400
        )


if __name__ == "__main__":
    main()
