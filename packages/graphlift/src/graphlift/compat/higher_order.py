"""The operations that take graphs: torch's private names for them, and how a graph performs each."""

import functools
import types
from typing import Any

import torch
from torch import fx
from torch._functorch import eager_transforms, vmap
from torch._higher_order_ops.cond import cond_fake_tensor_mode, cond_op
from torch._higher_order_ops.invoke_subgraph import invoke_subgraph_placeholder, mark_compile_region
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses.fake_tensor import is_fake
from torch.utils.checkpoint import checkpoint

from graphlift.compat.fakes import WatchedMode

cond_op.py_impl(WatchedMode)(cond_fake_tensor_mode)  # Torch looks a mode up by its exact class.

Tensors = tuple[torch.Tensor, ...]

VMAP, GRAD_AND_VALUE, GRAD = vmap.vmap_impl, eager_transforms.grad_and_value_impl, eager_transforms.grad_impl
"""What the functions that `torch.func` returns call."""
_MAKERS = (torch.func.vmap, torch.func.grad, torch.func.grad_and_value)
_REGIONS = (mark_compile_region, invoke_subgraph_placeholder)
"""`nested_compile_region`. Repeated blocks are found without it."""


def _codes_in(code: types.CodeType) -> list[types.CodeType]:
    return [
        code,
        *(each for part in code.co_consts if type(part) is types.CodeType for each in _codes_in(part)),
    ]


PLAIN = {
    code
    for function in (*_MAKERS, vmap._check_randomness_arg, *_REGIONS)
    for code in _codes_in(function.__code__)
}
"""The code that only leads to the three above, or to a function that it was given."""


def checkpointed(body: fx.GraphModule, given: int, keeps_draws: bool, *inputs: Any) -> Any:
    """The first `given` inputs were arguments of `checkpoint`. Its function found the others itself."""
    if any(map(is_fake, inputs)):  # A compiler is tracing, and plans the recomputation itself.
        return tag_activation_checkpoint(body, *inputs)
    found = inputs[given:]
    return checkpoint(
        lambda *args: body.forward(*args, *found),
        *inputs[:given],
        use_reentrant=False,
        preserve_rng_state=keeps_draws,
    )


def cond(if_true: fx.GraphModule, if_false: fx.GraphModule, condition: torch.Tensor, *inputs: Any) -> Any:
    return cond_op(condition, if_true, if_false, inputs)


def mapped(body: fx.GraphModule, options: tuple[Any, ...], *inputs: Any) -> Any:
    in_dims, out_dims, randomness, chunk_size = options
    found = inputs[len(in_dims) :]
    transform = functools.partial(torch.func.vmap, randomness=randomness, chunk_size=chunk_size)
    return transform(lambda *args: body.forward(*args, *found), in_dims, out_dims)(*inputs[: len(in_dims)])


def differentiated(body: fx.GraphModule, count: int, *inputs: Any) -> Any:
    """The gradients of the first output with respect to the first `count` inputs, and then all outputs."""

    def split(weights: Tensors) -> tuple[torch.Tensor, Tensors]:
        value, *others = body.forward(*weights, *inputs[count:])
        return value, tuple(others)

    grads, (value, others) = torch.func.grad_and_value(split, has_aux=True)(inputs[:count])
    return (*grads, value, *others)
