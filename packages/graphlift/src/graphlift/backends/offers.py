"""A graph as it is offered to a plain backend, which may pass it on to a built-in one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.protocols import Compiler, Executable
from graphlift.backends.variants import Variants
from graphlift.compat import compilers
from graphlift.ir.export import to_fx
from graphlift.ir.job import Job

AS_IS = "graphlift_as_is"
"""In the `meta` of a graph that a tracing compiler would get wrong. A backend that can run it sets this."""
_OFFER = "graphlift_offer"


class Offer:
    """It travels in the module's `meta`, so that a built-in backend gets all that is known of the graph."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.is_delicate = any(node.effects.eager or node.number for node in job.graph.nodes)
        self.was_traced, self.is_open = False, True
        self.accepted: list[Executable] = []

    def module(self) -> fx.GraphModule:
        module = to_fx(self._job.graph, first=self._tripwire() if self.is_delicate else None)
        module.meta[_OFFER], self._code = self, module.code
        if self.is_delicate:
            module.meta[AS_IS] = False
        return module

    def _tripwire(self) -> Callable[[], None]:
        def must_run_as_it_is() -> None:
            if compilers.is_being_traced():
                self.was_traced = True
                if not self.is_open:
                    raise RuntimeError(
                        "this graph has operations that cannot be traced, and it is too late to split it"
                    )

        return must_run_as_it_is

    def __deepcopy__(self, memo: object) -> Offer:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def accept(self, compiler: Compiler, examples: Sequence[Any]) -> Callable[..., Any]:
        job = self._job
        variants = Variants(job, lambda inputs: compiler.compile(job, inputs))
        variants.add(compiler.compile(job, [_hint(each) for each in examples]))
        self.accepted.append(variants)
        return variants.run

    @staticmethod
    def ask_for_parts(module: fx.GraphModule) -> None:
        """Say that the backend would have traced `module`."""
        if isinstance(offer := module.meta.get(_OFFER), Offer):
            offer.was_traced = True

    @staticmethod
    def of(module: fx.GraphModule) -> Offer | None:
        """None for a graph from elsewhere, or one that has been changed."""
        offer = module.meta.get(_OFFER)
        is_unchanged = isinstance(offer, Offer) and module.graph.python_code("self").src == offer._code
        return offer if is_unchanged else None


def _hint(example: Any) -> Any:
    return example.node.hint if isinstance(example, torch.SymInt) else example
