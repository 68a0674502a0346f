"""Runs a graph with eager kernels while another process compiles it, and then swaps the result in."""

from __future__ import annotations

import pickle
import time
import warnings
from collections.abc import Sequence
from typing import Any

from graphlift.backends.kernels import errands
from graphlift.backends.kernels.catalogue import Shelf, Wanted
from graphlift.backends.kernels.compilers import KernelCompiler
from graphlift.backends.kernels.workshop import Ticket
from graphlift.backends.pipeline import Draft, Pipeline
from graphlift.backends.protocols import Executable
from graphlift.backends.variants import Variants
from graphlift.compat import autograd
from graphlift.ir.graph import Node
from graphlift.ir.job import Job
from graphlift.ir.pieces import is_settled

_POLL_SECONDS = 0.02


class Background(Pipeline):
    def __init__(self, kernels: KernelCompiler, shelf: Shelf | None, *, shares_blocks: bool) -> None:
        super().__init__(kernels, shelf, shares_blocks=shares_blocks)
        self._has_warned = False

    def refuses(self, node: Node) -> str | None:
        return None if is_settled(node) else "another process cannot compile a call of the program's own code"

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        request = _Request(self, job, examples)
        if request.is_over() and (made := request.executable()) is not None:
            return made
        return Awaited(self, job, request)

    def warn(self, failure: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"graphlift: compiling in the background failed, so eager kernels run: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Request:
    """One variant of a graph, from its plan to its code."""

    def __init__(self, compiler: Background, job: Job, examples: Sequence[Any]) -> None:
        self._compiler, self._catalogue, self._draft = (
            compiler,
            compiler.catalogue,
            Draft(compiler, job, examples),
        )
        self._asked: list[Wanted] = []
        self._ticket: Ticket | None = None
        self.failure: str | None = None
        self._ask()

    def _ask(self) -> None:
        earlier, missing = self._asked, self._catalogue.missing(self._draft.wanted())
        self._asked, self._ticket = list({each.key: each for each in missing}.values()), None
        if self._asked and self._asked == earlier:
            self.failure = "its result cannot be loaded"
        elif self._asked:
            try:
                self._ticket = Ticket(errands.packed(self._catalogue, self._asked))
            except (OSError, pickle.PicklingError, AttributeError, TypeError) as error:
                self.failure = f"{type(error).__name__}: {error}"

    def is_over(self) -> bool:
        answer = self._ticket.collect() if self._ticket else None
        if answer is not None:
            self._ticket, self.failure = None, answer.failure
            if answer.batch is not None:
                self._catalogue.adopt([self._asked[at] for at in answer.built], answer.batch)
            if answer.failure is None:
                self._ask()
        return self._ticket is None

    def executable(self) -> Executable | None:
        if self.failure is not None:
            self._compiler.warn(self.failure)
            return None
        return self._draft.link()


class Awaited(Variants):
    def __init__(self, compiler: Background, job: Job, request: _Request) -> None:
        super().__init__(job, self._ready)
        self._compiler, self._job = compiler, job
        self._request: _Request | None = request

    def _ready(self, inputs: Sequence[Any]) -> Executable | None:
        if self._request is None:
            if self.eager_kernels:
                return None
            self._request = _Request(self._compiler, self._job, inputs)
        # Checkpointing runs a call a second time, and needs it to save the same tensors.
        if autograd.saved_tensors_are_hooked():
            self._sit_out()
        return self._finished() if self._request.is_over() else None

    def _sit_out(self) -> None:
        while (request := self._request) is not None and not request.is_over():
            time.sleep(_POLL_SECONDS)

    def _finished(self) -> Executable | None:
        request, self._request = self._request, None
        if request is not None and request.failure is not None:
            self.eager_kernels["compiling in the background failed"] = None
        return request.executable() if request else None

    def wait(self) -> None:
        self._sit_out()
        if (made := self._finished()) is not None:
            self.add(made)
