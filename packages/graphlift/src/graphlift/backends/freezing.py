"""Inductor's `freezing` folds weights into the code, which therefore runs only on those very weights.

Guards let a parameter be replaced or updated without a recompile, so the check is made here. Like
autograd, it cannot see a write through `.data`.
"""

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.ambient_modes import Compile
from graphlift.compat import compilers


def compile_frozen(
    gm: fx.GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Compile,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """Compile `gm` with its parameters and buffers as constants. Calls with other ones go to `fallback`."""
    weights = _bind_weights(gm, example_inputs)
    others = [index for index in range(len(example_inputs)) if index not in weights]
    compiled = compile_graph(gm, [example_inputs[index] for index in others])
    identities = [(index, weakref.ref(weight)) for index, weight in weights.items()]
    stamps = [(index, _stamp(weight)) for index, weight in weights.items() if compilers.was_folded(weight)]

    def run(*inputs: Any) -> Any:
        if all(inputs[index] is weight() for index, weight in identities) and all(
            _stamp(inputs[index]) == stamp for index, stamp in stamps
        ):
            return compiled(*[inputs[index] for index in others])
        warnings.warn(
            "graphlift: weights changed after Inductor froze them, so this graph now runs with eager "
            "kernels. Compile again, or leave out the option `freezing`.",
            stacklevel=1,
        )
        return fallback(*inputs)

    return run


def _bind_weights(gm: fx.GraphModule, example_inputs: Sequence[Any]) -> dict[int, torch.Tensor]:
    """Turn static placeholders into attributes, which is where freezing looks for weights."""
    weights = {}
    for index, node in enumerate(gm.graph.find_nodes(op="placeholder")):
        if node.meta.get("graphlift_static"):
            weights[index] = example_inputs[index]
            gm.register_buffer(f"weight_{index}", weights[index])
            with gm.graph.inserting_before(next(n for n in gm.graph.nodes if n.op != "placeholder")):
                node.replace_all_uses_with(gm.graph.get_attr(f"weight_{index}"))
            gm.graph.erase_node(node)
    gm.recompile()
    return weights


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    return weight.data_ptr(), compilers.write_count(weight)
