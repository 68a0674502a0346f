"""Hands graphs to the backend of one compiled function, each distinct graph once."""

from __future__ import annotations

import logging
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from graphlift import progress
from graphlift.backends import Backend, builtin
from graphlift.compat import fakes, markers
from graphlift.tensors import generators
from graphlift.tensors.graph import Graph
from graphlift.tensors.runner import Hazards, Runner
from graphlift_guards import Expression

_log = logging.getLogger("graphlift.backend")
_HOST = torch.device("cpu")


class Compiler:
    """If `strict`, a backend's failure is raised. Otherwise it warns once, and the graph runs as it is."""

    def __init__(self, backend: Backend, *, strict: bool) -> None:
        self.backend, self._strict = backend, strict
        self.runs_graphs_as_they_are = getattr(backend, "func", backend) is builtin.eager
        self.clear()

    def clear(self) -> None:
        self.graphs: list[fx.GraphModule] = []
        self.seconds = 0.0
        """How long the backend has taken in all."""
        self._static: dict[object, Runner] = {}
        self.failure: str | None = None
        """What went wrong the first time that the backend failed."""

    def compile(
        self,
        graph: Graph,
        values: Sequence[Any],
        origins: Sequence[Expression],
        hazards: Hazards,
        context: object,
        *,
        as_is: bool,
    ) -> tuple[Runner, list[Expression]]:
        """The runner, and what the backend assumed of the ints that come from `origins`.

        `context` is whatever else a backend may have built into its result, such as the modes. If `as_is`,
        the backend sees the graph, but its result is used only if it has undertaken to run that unchanged.
        """
        is_symbolic = any(node.target is int for node in graph.inputs)
        key = None if is_symbolic else (graph.key(), context, as_is)
        if key in self._static:
            return self._static[key], []
        runner, module = Runner(graph, hazards, self._blame), graph.to_fx()
        self.graphs.append(module)
        _log.debug("graph:%s", module.code)
        conditions: list[Expression] = []
        started = time.perf_counter()
        if as_is:
            module.meta[builtin.AS_IS] = False
        try:
            if self.runs_graphs_as_they_are:
                runner.run = module.forward
            elif is_symbolic:
                runner.run, conditions = self._compile_symbolic(runner, module, values, origins)
            else:
                runner.run = self._call_backend(module, values, hazards)
            runner.is_compiled = not (as_is or self.runs_graphs_as_they_are)
        except Exception as error:
            runner.fail_with(error)
        if as_is and not module.meta.get(builtin.AS_IS):
            runner.run, runner.is_compiled, conditions = graph.to_fx().forward, False, []
        self.seconds += time.perf_counter() - started
        if key is not None:
            self._static[key] = runner
        return runner, conditions

    def _call_backend(self, module: fx.GraphModule, examples: Sequence[Any], hazards: Hazards) -> Any:
        # A backend may run the graph, or trace it, and neither may draw from the user's generator.
        states = generators.states_of({_HOST, *hazards.random_devices})
        try:
            with progress.shown(f"compiling a graph of {len(module.graph.nodes)} nodes"):
                compiled = self.backend(module, list(examples))
        finally:
            if threading.active_count() == 1:
                generators.restore(states)
        if not callable(compiled):
            raise TypeError(f"a backend must return a callable, not {type(compiled).__name__}")
        return compiled

    def _compile_symbolic(
        self, runner: Runner, module: fx.GraphModule, values: Sequence[Any], origins: Sequence[Expression]
    ) -> tuple[Any, list[Expression]]:
        from graphlift.compat import symbols  # sympy takes long to import
        from graphlift.tensors.shapes import symbolic_value

        graph, table = runner.graph, symbols.Symbols()
        mode = fakes.FakeMode(shape_env=table.env)
        ints = {
            node: table.new(origin, value, is_size=node.is_size)
            for node, origin, value in zip(graph.inputs, origins, values, strict=True)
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
            compiled = self._call_backend(module, examples, runner.hazards)
        return markers.without_marks(compiled), table.conditions()

    def _blame(self, error: Exception) -> None:
        if self._strict:
            raise error
        _log.debug("the backend failed", exc_info=error)
        if self.failure is None:
            self.failure = f"the backend failed, so the graph runs eagerly: {type(error).__name__}: {error}"
            warnings.warn(f"graphlift: {self.failure}", RuntimeWarning, stacklevel=2)
