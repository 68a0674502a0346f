"""A backend is a function from a graph to a callable. This one fuses a pattern, then hands the graph on."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn

import graphlift


def fuse_silu(module: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """Rewrites `x * torch.sigmoid(x)`, as the graph has it, into one kernel."""
    fused = fx.GraphModule(module, copy.deepcopy(module.graph))  # A report shows the graph that was given.
    matches = fx.replace_pattern(fused, lambda x: x * torch.sigmoid(x), lambda x: nn.functional.silu(x))
    print(f"fused {len(matches)} activations:{fused.code}")
    assert len(matches) == 2
    return graphlift.lookup_backend("aot_eager")(fused, example_inputs)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(16, 32), nn.Linear(32, 4)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x)
            x = x * torch.sigmoid(x)
        return x


if __name__ == "__main__":
    graphlift.register_backend("fuse_silu", fuse_silu)
    model, x = Model(), torch.randn(8, 16)
    compiled = graphlift.compile(model, backend="fuse_silu", fullgraph=True)
    torch.testing.assert_close(compiled(x), model(x))

    weight = model.layers[0].weight
    torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), weight) for each in (compiled, model)))
    print(graphlift.explain(compiled))
