"""Hands a whole fx graph to one of torch's own compilers, with AOTAutograd's runtime around the result."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from graphlift.backends import float_rules, floats
from graphlift.backends.ambient_modes import Compile, compile_in_ambient_mode
from graphlift.backends.freezing import compile_frozen
from graphlift.backends.offers import AS_IS, Offer
from graphlift.compat import compilers


def with_inductor(
    gm: fx.GraphModule, example_inputs: Sequence[Any], config: Mapping[str, Any]
) -> Callable[..., Any]:
    cacheable = {floats.call_with_float_tensors: (floats, float_rules)}
    run = functools.partial(compilers.run_inductor, config=config, cacheable=cacheable)

    def compile_graph(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if compilers.inductor_freezes(config):
            return compile_frozen(graph, inputs, run, gm.forward)
        return run(graph, inputs)

    return traced(gm, example_inputs, compile_graph)


def from_torch(name: str) -> Callable[..., Any]:
    """The backend that torch knows as `name`. Those that ship with torch trace the graph."""
    backend = compilers.torch_backend(name)
    if not getattr(backend, "__module__", "").startswith("torch."):
        return backend

    @functools.wraps(backend, updated=())
    def adapted(gm: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Any:
        return traced(gm, example_inputs, lambda graph, inputs: backend(graph, list(inputs), **settings))

    return adapted


def traced(gm: fx.GraphModule, example_inputs: Sequence[Any], compile_graph: Compile) -> Callable[..., Any]:
    """The compiler gets a graph of its own, which shares `gm`'s tensors and none of its annotations."""
    if AS_IS in gm.meta:
        Offer.ask_for_parts(gm)
        return gm.forward
    graph = copy.deepcopy(gm.graph)
    floats.tensorify_floats(graph)
    with compilers.compiling(example_inputs):
        return compile_in_ambient_mode(fx.GraphModule(gm, graph), example_inputs, compile_graph)
