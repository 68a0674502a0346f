"""Hands the graphs of one compiled function to its compiler, each distinct graph once."""

from __future__ import annotations

import itertools
import logging
import time
import warnings
from collections.abc import Sequence
from typing import Any

from graphlift import progress
from graphlift.backends.protocols import Compiler, Executable
from graphlift.backends.variants import Variants
from graphlift.compat import overrides
from graphlift.ir.export import to_fx
from graphlift.ir.job import Job
from graphlift.ir.pieces import key_in_process
from graphlift.runtime.runner import Runner
from graphlift_guards import Expression

_log = logging.getLogger("graphlift.backend")


class Compilations:
    """If `strict`, a compiler's failure is raised. Otherwise it warns once, and the graph runs as it is."""

    def __init__(self, compiler: Compiler, *, strict: bool) -> None:
        self.compiler, self.abilities, self._strict = compiler, compiler.abilities, strict
        self.clear()

    def clear(self) -> None:
        self.jobs: list[Job] = []
        self.executables: list[Executable] = []
        self.seconds = 0.0
        """How long the compiler has taken in all."""
        self._static: dict[object, Runner] = {}
        self.failure: str | None = None
        """What went wrong the first time that it failed."""

    def runner_for(self, job: Job, examples: Sequence[Any]) -> tuple[Runner, Sequence[Expression]]:
        """The runner, and what the compiler assumed of the graph's int inputs."""
        is_symbolic = any(node.target is int for node in job.graph.inputs)
        key = None if is_symbolic else key_in_process(job)
        if key in self._static:
            return self._static[key], ()
        runner = Runner(job, self._blame)
        if _only_stores_a_float(job):
            runner.run_as_is()
            return runner, ()
        self.jobs.append(job)
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("graph:%s", to_fx(job.graph).code)
        conditions: Sequence[Expression] = ()
        try:
            waits = job.runs_once and self.abilities.is_slow
            executable = self._on_second_run(job) if waits else self._compile(job, examples)
            runner.use(executable.run, is_compiled=self.abilities.rewrites_graphs)
            conditions = executable.conditions
            self.executables.append(executable)
        except Exception as error:
            runner.fail_with(error)
        if key is not None:
            self._static[key] = runner
        return runner, conditions

    def _compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        started = time.perf_counter()
        try:
            with (
                progress.shown(f"compiling a graph of {len(job.graph.nodes)} nodes"),
                overrides.modes_removed(),
            ):
                return self.compiler.compile(job, examples)
        finally:
            self.seconds += time.perf_counter() - started

    def _on_second_run(self, job: Job) -> Executable:
        runs = itertools.count()
        return Variants(job, lambda inputs: self._compile(job, inputs) if next(runs) else None)

    def wait(self) -> None:
        with progress.shown("waiting for the compiler"):
            for executable in self.executables:
                if wait := getattr(executable, "wait", None):
                    wait()

    def _blame(self, error: Exception) -> None:
        if self._strict:
            raise error
        _log.debug("the backend failed", exc_info=error)
        if self.failure is None:
            self.failure = f"the backend failed, so the graph runs eagerly: {type(error).__name__}: {error}"
            warnings.warn(f"graphlift: {self.failure}", RuntimeWarning, stacklevel=2)


def _only_stores_a_float(job: Job) -> bool:
    """As a scheduler does between two breaks. No compiler could gain anything."""
    graph = job.graph
    if len(graph.nodes) != 1 or len(graph.outputs) > graph.unused or not graph.nodes[0].written:
        return False
    is_scalar = all(each.meta is None or not each.meta.sizes for each in graph.inputs)
    return is_scalar and any(each.target is float for each in graph.inputs)
