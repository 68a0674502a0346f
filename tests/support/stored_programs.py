"""What the pickles in tests/compatibility/released/ were made from. They name this module and its classes.

`python tests/support/stored_programs.py FOLDER` writes them, with the graphlift that it imports.
"""

import sys
from pathlib import Path

import torch

import graphlift
from graphlift_interpreter import Capturer, Domain

backend_calls = []


def recording_backend(graph, inputs, **settings):
    backend_calls.append(settings)
    return graph.forward


class Scaled(torch.nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.linear, self.breaks = torch.nn.Linear(4, 3), breaks
        self.register_buffer("scale", torch.tensor([1.0, 2.0, 3.0]))
        with torch.no_grad():
            self.linear.weight.copy_(torch.arange(12).view(3, 4) / 8)
            self.linear.bias.fill_(0.5)

    def forward(self, x):
        y = self.linear(x)
        if self.breaks:
            graphlift.graph_break()
        return y * self.scale, graphlift.is_compiling()


def doubled(x):
    return x * 2, graphlift.is_compiling()


def interrupted(x):
    graphlift.graph_break()
    return doubled(x)


class Labelled(Domain):
    def __init__(self, label):
        self.label = label

    def record(self, tracer):
        backend_calls.append(self.label)


def compiled_objects():
    compile = graphlift.compile
    return {
        "module": compile(Scaled()),
        "module_with_mode": compile(Scaled(), mode="max-autotune-no-cudagraphs"),
        "module_eager": compile(Scaled(), backend="eager"),
        "module_aot_eager": compile(Scaled(), backend="aot_eager"),
        "module_looked_up_eager": compile(Scaled(), backend=graphlift.lookup_backend("eager")),
        "module_looked_up_aot_eager": compile(Scaled(), backend=graphlift.lookup_backend("aot_eager")),
        "module_looked_up_inductor": compile(Scaled(), backend=graphlift.lookup_backend("inductor")),
        "module_int8": compile(Scaled(), backend="int8"),
        "module_fullgraph": compile(Scaled(breaks=True), backend="eager", fullgraph=True),
        "module_dynamic": compile(Scaled(), backend=recording_backend, dynamic=True),
        "module_static": compile(Scaled(), backend=recording_backend, dynamic=False),
        "module_with_options": compile(Scaled(), backend=recording_backend, options={"level": 3}),
        "module_in_module": torch.nn.Sequential(torch.nn.Identity(), compile(Scaled(), backend="eager")),
        "module_disabled": graphlift.disable(Scaled()),
        "module_disabled_shallowly": graphlift.disable(Scaled(), recursive=False),
        "function": compile(doubled, backend="eager"),
        "capturer": Capturer().compile(doubled),
        "capturer_fullgraph": Capturer(fullgraph=True, strict=True).compile(interrupted),
        "capturer_with_domain": Capturer(Labelled("mine"), dynamic=False).compile(doubled),
    }


if __name__ == "__main__":
    import stored_programs

    for name, compiled in stored_programs.compiled_objects().items():
        torch.save(compiled, Path(sys.argv[1]) / f"{name}.pt")
