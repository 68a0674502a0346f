"""The built-in backends. Each leaves the graph that it is given as it was, and imports its compiler late.

All three take Inductor's `mode` and `options`, so that one word switches a call to `eager` for debugging.
"""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from graphlift.backends import float_rules, floats
from graphlift.backends.ambient_modes import Compile, compile_in_ambient_mode
from graphlift.backends.freezing import compile_frozen
from graphlift.backends.plain import AS_IS
from graphlift.backends.settings import inductor_config
from graphlift.compat import compilers

_Options = Mapping[str, Any] | None


def eager(
    gm: fx.GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: _Options = None
) -> Callable[..., Any]:
    """Run the graph as it is."""
    if AS_IS in gm.meta:
        gm.meta[AS_IS] = True
    return gm.forward


def aot_eager(
    gm: fx.GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: _Options = None
) -> Callable[..., Any]:
    """Trace forward and backward with AOTAutograd, and run both with eager kernels."""
    return _trace(gm, example_inputs, compilers.run_aot_eager)


def inductor(
    gm: fx.GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: _Options = None
) -> Callable[..., Any]:
    """Generate kernels with Inductor."""
    config = inductor_config(mode, options)
    run = functools.partial(
        compilers.run_inductor,
        config=config,
        cacheable={floats.call_with_float_tensors: (floats, float_rules)},
    )

    def compile_graph(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if compilers.inductor_freezes(config):
            return compile_frozen(graph, inputs, run, gm.forward)
        return run(graph, inputs)

    return _trace(gm, example_inputs, compile_graph)


def from_torch(name: str) -> Callable[..., Any]:
    """The backend that torch knows as `name`. Those that ship with torch trace the graph, as ours do."""
    backend = compilers.torch_backend(name)
    if not getattr(backend, "__module__", "").startswith("torch."):
        return backend

    @functools.wraps(backend, updated=())
    def adapted(gm: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Any:
        return _trace(gm, example_inputs, lambda graph, inputs: backend(graph, list(inputs), **settings))

    return adapted


def _trace(gm: fx.GraphModule, example_inputs: Sequence[Any], compile_graph: Compile) -> Callable[..., Any]:
    """The compiler gets a graph of its own, which shares `gm`'s tensors and none of its annotations."""
    if AS_IS in gm.meta:
        return eager(gm, example_inputs)
    graph = copy.deepcopy(gm.graph)
    floats.tensorify_floats(graph)
    with compilers.compiling(example_inputs):
        return compile_in_ambient_mode(fx.GraphModule(gm, graph), example_inputs, compile_graph)
