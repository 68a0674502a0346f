"""What it costs to trace one more new object or write and generate its code, beside `torch.compile`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers
import torch


class Record:
    pass


def return_lists(x, count, log):
    return x + 1, [[index, x] for index in range(count)]


def return_instances(x, count, log):
    records = [Record() for _ in range(count)]
    for record in records:
        record.value = x
    return x + 1, records


def write_entries(x, count, log):
    for index in range(count):
        log[index] = x
    return x + 1


def main():
    peers.warm_up()
    peers.heading("Generating code for one more", "us")
    for title, function in (
        ("new list", return_lists),
        ("new instance", return_instances),
        ("write to a dict", write_entries),
    ):
        peers.capture_cost_per_item(title, function, lambda n: (torch.ones(2), n, {}), size=400)


if __name__ == "__main__":
    main()
