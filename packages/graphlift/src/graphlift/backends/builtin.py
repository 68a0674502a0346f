"""The built-in backends. Each is a plain backend too, which leaves the graph that it is given as it was.

All three take Inductor's `mode` and `options`, so that one word switches a call to `eager` for debugging.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import fx

from graphlift.backends import whole_graphs
from graphlift.backends.background import Background
from graphlift.backends.kernels.catalogue import Shelf
from graphlift.backends.kernels.compilers import EagerKernels, InductorKernels
from graphlift.backends.offers import AS_IS, Offer
from graphlift.backends.pipeline import Pipeline
from graphlift.backends.plain import EagerCompiler, PlainCompiler
from graphlift.backends.protocols import Compiler
from graphlift.backends.settings import inductor_config
from graphlift.compat import compilers, machine
from graphlift.files.shelf import shelf_from_environment

_NEED_WHOLE_GRAPHS = ("freezing", "pre_grad_custom_pass", "pre_grad_fusion_options")
"""These options act on a graph before it is lowered, with its weights at hand."""


class Choices(NamedTuple):
    """The arguments of `compile` that a compiler heeds."""

    mode: str | None = None
    options: Mapping[str, Any] | None = None
    shares_blocks: bool = True
    in_background: bool = False


@dataclass(frozen=True)
class BuiltIn:
    name: str
    compiler: Callable[[Choices, Shelf | None], Compiler]
    compile_whole: Callable[[fx.GraphModule, Sequence[Any], Choices], Callable[..., Any]]
    """What it does with a graph that graphlift did not make, or that has been changed since."""

    def __call__(
        self,
        gm: fx.GraphModule,
        example_inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        choices = Choices(mode, options)
        compiler = self.compiler(choices, shelf_from_environment())
        if isinstance(compiler, Pipeline) and (offer := Offer.of(gm)):
            return offer.accept(compiler, example_inputs)
        return self.compile_whole(gm, example_inputs, choices)

    def __reduce__(self) -> str:
        return self.name

    @property
    def __name__(self) -> str:
        return self.name


def _as_it_is(gm: fx.GraphModule, example_inputs: Sequence[Any], choices: Choices) -> Callable[..., Any]:
    if AS_IS in gm.meta:
        gm.meta[AS_IS] = True
    return gm.forward


def _inductor_compiler(choices: Choices, shelf: Shelf | None) -> Compiler:
    settings = inductor_config(choices.mode, choices.options)
    everywhere = machine.changed_settings().get("torch._inductor.config", {})
    if (
        any({**everywhere, **settings}.get(name) for name in _NEED_WHOLE_GRAPHS)
        or machine.freezes_by_variable()
    ):
        return PlainCompiler(functools.partial(_whole_with_inductor, choices=choices), builds_in_weights=True)
    kernels = InductorKernels(settings)
    # A CUDA graph is recorded by the very object that compiled it.
    kind = Background if choices.in_background and not kernels.records_launches else Pipeline
    return kind(kernels, shelf, shares_blocks=choices.shares_blocks)


def _whole_with_inductor(
    gm: fx.GraphModule, example_inputs: Sequence[Any], choices: Choices
) -> Callable[..., Any]:
    return whole_graphs.with_inductor(gm, example_inputs, inductor_config(choices.mode, choices.options))


eager = BuiltIn("eager", lambda choices, shelf: EagerCompiler(), _as_it_is)
"""Runs the graph as it is."""
aot_eager = BuiltIn(
    "aot_eager",
    lambda choices, shelf: Pipeline(EagerKernels(), shares_blocks=choices.shares_blocks),
    lambda gm, example_inputs, choices: whole_graphs.traced(gm, example_inputs, compilers.run_aot_eager),
)
"""Lowers the graph as `inductor` does, and runs the result with eager kernels."""
inductor = BuiltIn("inductor", _inductor_compiler, _whole_with_inductor)
"""Generates kernels with Inductor."""
