"""The time and memory that capturing a model takes, and what each later call costs besides its graphs."""

import itertools
import statistics
import subprocess
import sys
from pathlib import Path

import peers
import torch
import transformers
import zoo

_FRESH = """
import time, torch, transformers, zoo
torch.set_num_threads(1)
model, inputs = zoo.build("BertForMaskedLM", zoo.MODELS["BertForMaskedLM"], False)
with torch.no_grad():
    model(**inputs)
    start = time.process_time()
    import {0}
    {0}.compile(model, backend="eager")(**inputs)
print(time.process_time() - start)
"""


class Taping:
    """A backend that runs graphs as they are, until it is told to hand out their taped results instead."""

    def __init__(self):
        self.tape, self.replay = [], None

    def __call__(self, module, example_inputs):
        def run(*inputs):
            if self.replay:
                return next(self.replay)
            self.tape.append(module.forward(*inputs))
            return self.tape[-1]

        return run


def _kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def _measure(compile_, name, overrides, training):
    """Seconds of the first call beyond eager's, its megabytes likewise, and microseconds of a later call."""
    torch.set_grad_enabled(training)
    model, inputs = zoo.build(name, overrides, training)
    eager = min(peers.cpu_seconds(model, **inputs) for _ in range(2))
    backend, peak = Taping(), _kilobytes("VmHWM")
    compiled = compile_(model, backend=backend)
    cold = peers.cpu_seconds(compiled, **inputs) - eager
    megabytes = (_kilobytes("VmHWM") - peak) / 1024
    if training:
        return cold, megabytes, None
    compiled(**inputs)
    backend.tape.clear()
    compiled(**inputs)
    backend.replay = itertools.cycle(backend.tape)
    return cold, megabytes, peers.best_seconds(lambda: compiled(**inputs), number=10)[0] * 1e6


def _table(title, unit, pairs):
    peers.heading(title, unit)
    for name, pair in pairs.items():
        peers.row(name, *pair)
    columns = zip(*pairs.values(), strict=True)
    peers.row("geometric mean", *[statistics.geometric_mean(max(x, 1e-3) for x in each) for each in columns])
    return pairs


def scoreboard():
    runs = {False: {}, True: {}}
    for (name, overrides), training in itertools.product(zoo.MODELS.items(), runs):
        getattr(transformers, name)
        runs[training][name] = peers.both(_measure, name, overrides, training)

    def column(training, position):
        return {name: [each[position] for each in pair] for name, pair in runs[training].items()}

    _table("Peak memory added by capture", "MB", column(False, 1))
    return {
        "Capture, inference": _table("Capture, inference", "s", column(False, 0)),
        "Capture, training": _table("Capture, training", "s", column(True, 0)),
        "A warm call": _table("A warm call, without its graphs", "us", column(False, 2)),
    }


def _second_shape(compile_, name):
    torch.set_grad_enabled(False)
    model, inputs = zoo.build(name, zoo.MODELS[name], False)
    other = zoo.make_inputs(name, False, batch=3, length=40)
    compiled = compile_(model, backend=peers.as_it_is)
    compiled(**inputs)
    return peers.cpu_seconds(compiled, **other) - peers.cpu_seconds(model, **other)


def recompile():
    names = ("BertForMaskedLM", "GPT2LMHeadModel", "LlamaForCausalLM", "BartForCausalLM")
    names += ("T5ForConditionalGeneration", "ViTForImageClassification", "ResNetForImageClassification")
    _table("A recompile for a new shape", "s", {name: peers.both(_second_shape, name) for name in names})


def depth():
    runs = {n: peers.both(_measure, "BertForMaskedLM", {"num_hidden_layers": n}, False) for n in (12, 120)}
    for position, (title, unit) in enumerate((("Capture", "s"), ("Memory", "MB"), ("A warm call", "us"))):
        peers.heading(f"{title} by depth", unit)
        for layers, pair in runs.items():
            peers.row(f"BERT, {layers} layers", *[each[position] for each in pair])


def fresh_process():
    def seconds(package):
        command = [sys.executable, "-c", _FRESH.format(package)]
        done = subprocess.run(command, cwd=Path(zoo.__file__).parent, capture_output=True, check=True)
        return float(done.stdout.split()[-1])

    peers.heading("First call in a fresh process, with imports", "s")
    peers.row("BERT, 12 layers", *[min(seconds(package) for _ in range(2)) for package in peers.COMPILERS])
