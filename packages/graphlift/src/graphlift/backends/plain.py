"""Makes a `Compiler` of a backend as `torch.compile` defines one."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.glue import glue
from graphlift.backends.offers import AS_IS, Offer
from graphlift.backends.protocols import Abilities, Backend, Compiled, Executable, Notes
from graphlift.backends.variants import Variants
from graphlift.compat import fakes, markers, threads
from graphlift.ir.export import as_function, on_demand, to_fx
from graphlift.ir.graph import Nested, Node
from graphlift.ir.job import Job, Recovery
from graphlift.ir.pieces import PieceCall, is_settled, key_in_process
from graphlift.ir.planning import plan
from graphlift.ir.sizes import symbolic_value
from graphlift.runtime import generators
from graphlift.runtime.autograd_fixups import with_fixups
from graphlift.runtime.overlap import unless_overlapping
from graphlift.runtime.replay import Eagerly
from graphlift_guards import Expression
from graphlift_guards.extend import fold_expression

_HOST = torch.device("cpu")


_MOST_SHARED = 64
_shared: collections.OrderedDict[object, list[tuple[Job, Executable, Backend]]] = collections.OrderedDict()
"""What backends made lately, so that compiled functions with equal graphs call a backend once."""


def forget() -> None:
    _shared.clear()


class PlainCompiler:
    """With `identity`, which stands for the backend and its settings, its results serve other functions."""

    def __init__(
        self, backend: Backend, identity: Hashable | None = None, *, builds_in_weights: bool = False
    ) -> None:
        self.abilities = Abilities(builds_in_weights=builds_in_weights)
        self._backend, self._identity = backend, identity

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        if self._identity is None or not all(map(is_settled, job.graph.nodes)):
            return self._compile(job, examples)
        key = self._identity, key_in_process(job)
        values = dict(zip(job.graph.inputs, examples, strict=True))
        for earlier, made, _ in _shared.get(key, ()):
            ours = dict(zip(earlier.graph.inputs, job.graph.inputs, strict=True))
            conditions = [
                fold_expression(each, ours.__getitem__, lambda *parts: parts) for each in made.conditions
            ]
            if all(fold_expression(each, values.__getitem__) for each in conditions):
                return Compiled(made.run, conditions, made.notes)
        made = self._compile(job, examples)
        _shared.setdefault(key, []).append((job, made, self._backend))
        while len(_shared) > _MOST_SHARED:
            _shared.popitem(last=False)
        return made

    def _compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        offer = Offer(job)
        module = offer.module()
        try:
            run, conditions = self._offer(job, module, examples)
        except Exception:
            if not offer.was_traced:
                raise
            return self._in_parts(job)
        finally:
            offer.is_open = False
        if offer.accepted:
            return Compiled(run, conditions, offer.accepted[-1].notes)
        if offer.was_traced and not module.meta.get(AS_IS):
            return self._in_parts(job)
        if offer.is_delicate or run == module.forward:
            return Compiled(run, conditions)
        return Compiled(unless_overlapping(job, with_fixups(job, run), on_demand(job.graph)), conditions)

    def _in_parts(self, job: Job) -> Executable:
        """The backend traces graphs, so it gets the parts between the eager nodes, each on first use."""
        made = plan(job, shares_blocks=False)
        callees = {node: as_function(node.target) for node in made.graph.nodes if type(node.target) is Nested}
        callees |= {
            node: self._part(job, node) for node in made.graph.nodes if type(node.target) is PieceCall
        }
        run = unless_overlapping(job, glue(made.graph, callees), on_demand(job.graph))
        return Compiled(run, (), lambda: Notes(made.eager))

    def _part(self, whole: Job, call: Node) -> Callable[[list[Any]], Any]:
        assert call.modes is not None
        graph = dataclasses.replace(call.target.piece.graph, modes=call.modes)
        written = tuple(sorted(Eagerly(call.target.piece).written))
        job = Job(
            graph, Recovery(watched=written, random_devices=whole.recovery.random_devices), whole.settings
        )
        variants = Variants(job, functools.partial(self._compile, job))
        return lambda inputs: variants.run(*inputs)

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
        others = threads.others_progress()
        try:
            compiled = self._backend(module, list(examples))
        finally:
            if threads.others_progress() == others:  # Otherwise their draws would be made twice.
                generators.restore(states)
        if not callable(compiled):
            raise TypeError(f"a backend must return a callable, not {type(compiled).__name__}")
        return compiled


class EagerCompiler:
    """Runs each graph as it is."""

    abilities = Abilities(rewrites_graphs=False)

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        return Compiled(to_fx(job.graph).forward)
