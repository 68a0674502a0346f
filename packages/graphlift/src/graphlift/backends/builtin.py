"""The built-in backends. Each leaves the graph that it is given as it was, and imports its compiler late.

All three take Inductor's `mode` and `options`, so that one word switches a call to `eager` for debugging.
"""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from graphlift.backends import float_rules, floats
from graphlift.backends.freezing import compile_frozen
from graphlift.backends.settings import inductor_config
from graphlift.compat import compilers

_Options = Mapping[str, Any] | None


def eager(
    gm: fx.GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: _Options = None
) -> Callable[..., Any]:
    """Run the graph as it is."""
    return gm.forward


def aot_eager(
    gm: fx.GraphModule, example_inputs: Sequence[Any], *, mode: str | None = None, options: _Options = None
) -> Callable[..., Any]:
    """Trace forward and backward with AOTAutograd, and run both with eager kernels."""
    with compilers.compiling(example_inputs):
        return compilers.run_aot_eager(_traceable_copy(gm), example_inputs)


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
    with compilers.compiling(example_inputs):
        if compilers.inductor_freezes(config):
            return compile_frozen(_traceable_copy(gm), example_inputs, run, gm.forward)
        return run(_traceable_copy(gm), example_inputs)


def from_torch(name: str) -> Callable[..., Any]:
    """The backend that torch knows as `name`. Those that ship with torch trace the graph, as ours do."""
    backend = compilers.torch_backend(name)
    if not getattr(backend, "__module__", "").startswith("torch."):
        return backend

    @functools.wraps(backend, updated=())
    def adapted(gm: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Any:
        with compilers.compiling(example_inputs):
            return backend(_traceable_copy(gm), list(example_inputs), **settings)

    return adapted


def _traceable_copy(gm: fx.GraphModule) -> fx.GraphModule:
    """A graph that a compiler may own and change. It shares `gm`'s tensors, and none of its annotations."""
    graph = copy.deepcopy(gm.graph)
    floats.tensorify_floats(graph)
    return fx.GraphModule(gm, graph)
