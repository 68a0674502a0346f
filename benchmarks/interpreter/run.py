"""What it costs to trace one bytecode, beside `torch.compile`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers
import torch


def scale(value, factor=3):
    return value * factor % 7


def arithmetic(x, count):
    total = 0
    for index in range(count):
        total = (total + index * 2) % 11 if index & 1 else total - 1
    return x + total


def calls(x, count):
    total = 0
    for index in range(count):
        total += scale(index)
    return x + total


def bytecodes(function, count):
    """How many instructions CPython runs for one call."""
    executed = 0

    def trace(frame, event, _):
        nonlocal executed
        frame.f_trace_opcodes = True
        executed += event == "opcode"
        return trace

    sys.settrace(trace)
    try:
        function(0, count)
    finally:
        sys.settrace(None)
    return executed


def main():
    peers.warm_up()
    peers.heading("Tracing one bytecode", "us")
    for function in (arithmetic, calls):
        per_iteration = (bytecodes(function, 200) - bytecodes(function, 100)) / 100
        peers.capture_cost_per_item(function.__name__, function, lambda n: (torch.ones(2), n), per_iteration)


if __name__ == "__main__":
    main()
