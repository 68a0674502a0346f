"""Makes a `Compiler` of a backend as `torch.compile` defines one."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.protocols import Abilities, Backend, Compiled, Executable
from graphlift.compat import fakes, markers
from graphlift.ir.export import on_demand, to_fx
from graphlift.ir.job import Job
from graphlift.ir.sizes import symbolic_value
from graphlift.runtime import generators
from graphlift.runtime.autograd_fixups import with_fixups
from graphlift.runtime.overlap import unless_overlapping
from graphlift_guards import Expression

AS_IS = "graphlift_as_is"
"""In the `meta` of a graph that a tracing compiler would get wrong. A backend that can run it sets this."""
_HOST = torch.device("cpu")


class PlainCompiler:
    abilities = Abilities()

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        module = to_fx(job.graph)
        reasons = [node.effects.eager for node in job.graph.nodes if node.effects.eager]
        if reasons:
            module.meta[AS_IS] = False
        run, conditions = self._offer(job, module, examples)
        if module.meta.get(AS_IS) or run == module.forward:
            return Compiled(run, conditions)
        if reasons:
            return Compiled(to_fx(job.graph).forward, (), reasons)
        plain = on_demand(job.graph)
        return Compiled(unless_overlapping(job, with_fixups(job, run), plain), conditions)

    def _offer(
        self, job: Job, module: fx.GraphModule, values: Sequence[Any]
    ) -> tuple[Callable[..., Any], list[Expression]]:
        graph = job.graph
        if all(node.target is not int for node in graph.inputs):
            return self._call(job, module, values), []
        from graphlift.compat import symbols  # sympy takes long to import

        table = symbols.Symbols()
        mode = fakes.FakeMode(shape_env=table.env)
        ints = {
            node: table.new(node, value, is_size=node.is_size)
            for node, value in zip(graph.inputs, values, strict=True)
            if node.target is int
        }
        stand_ins = []
        placeholders = module.graph.find_nodes(op="placeholder")
        for node, placeholder, value in zip(graph.inputs, placeholders, values, strict=True):
            if node in ints:
                placeholder.meta["example_value"] = ints[node]
            elif node.meta is not None and not node.meta.is_static:
                fake = node.meta.fake(
                    mode, lambda size: symbolic_value(size, ints.__getitem__), is_leaf=value.is_leaf
                )
                placeholder.meta["example_value"] = fake
                stand_ins.append((value, fake))
        examples = [ints.get(node, value) for node, value in zip(graph.inputs, values, strict=True)]
        with symbols.presenting(mode, stand_ins):
            compiled = self._call(job, module, examples)
        return compiled if compiled == module.forward else markers.without_marks(compiled), table.conditions()

    def _call(self, job: Job, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        # A backend may run the graph, or trace it, and neither may draw from the user's generator.
        states = generators.states_of({_HOST, *job.recovery.random_devices})
        try:
            compiled = self._backend(module, list(examples))
        finally:
            if threading.active_count() == 1:
                generators.restore(states)
        if not callable(compiled):
            raise TypeError(f"a backend must return a callable, not {type(compiled).__name__}")
        return compiled


class EagerCompiler:
    """Runs each graph as it is."""

    abilities = Abilities(rewrites_graphs=False)

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        return Compiled(to_fx(job.graph).forward)
