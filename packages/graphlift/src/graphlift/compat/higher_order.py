"""The operations that take graphs: torch's private names for them, and how a graph performs each."""

import functools
import importlib
import types
from typing import Any, cast

import torch
from torch import fx
from torch._functorch import eager_transforms, vmap
from torch._higher_order_ops import utils
from torch._higher_order_ops.cond import cond_fake_tensor_mode, cond_op
from torch._higher_order_ops.flex_attention import flex_attention as flex_op
from torch._higher_order_ops.invoke_subgraph import invoke_subgraph_placeholder, mark_compile_region
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses.fake_tensor import is_fake
from torch.nn.attention import flex_attention
from torch.utils import _pytree
from torch.utils.checkpoint import checkpoint

from graphlift.compat.fakes import WatchedMode

cond_op.py_impl(WatchedMode)(cond_fake_tensor_mode)  # Torch looks a mode up by its exact class.

flex_op.py_impl(WatchedMode)(lambda mode, *args, **kwargs: mode.dispatch(flex_op, (), args, kwargs))
tree_unflatten = _pytree.tree_unflatten
Tensors = tuple[torch.Tensor, ...]

VMAP, GRAD_AND_VALUE, GRAD = vmap.vmap_impl, eager_transforms.grad_and_value_impl, eager_transforms.grad_impl
"""What the functions that `torch.func` returns call."""
_MAKERS = (torch.func.vmap, torch.func.grad, torch.func.grad_and_value)
_scans, _trees, _loops = (
    importlib.import_module(f"torch._higher_order_ops.{name}")
    for name in ("scan", "associative_scan", "while_loop")
)
SCAN, WHILE_LOOP = type(_scans.scan_op).__call__, type(_loops.while_loop_op).__call__
ASSOCIATIVE_SCAN, scan_as_tree = type(_trees.associative_scan_op).__call__, _trees.generic_associative_scan
FLEX_ATTENTION, WARN_ONCE = type(flex_op).__call__, flex_attention._warn_once
ASK_FOR_DYNAMO = {
    each.__code__
    for each in (_loops.while_loop, utils._maybe_compile_and_run_fn, flex_attention.flex_attention)
}
"""Told that Dynamo is tracing, these call one of the four above. Otherwise they start it."""
_REGIONS = (
    *(mark_compile_region, invoke_subgraph_placeholder),  # Repeated blocks are found without being marked.
    *(_scans.scan, _scans.wrap_combine_fn_flat, _loops.while_loop, utils._maybe_compile_and_run_fn),
    *(
        _trees.associative_scan,
        _trees.wrap_combine_fn_flat,
        _trees._interleave,
        _trees.safe_map,
        scan_as_tree,
    ),
)


def _wrapper_of(transform: Any) -> types.CodeType:
    return transform(_codes_in).__code__  # type: ignore[no-any-return]


def _codes_in(code: types.CodeType) -> list[types.CodeType]:
    return [
        code,
        *(each for part in code.co_consts if type(part) is types.CodeType for each in _codes_in(part)),
    ]


JACOBIANS = {_wrapper_of(each) for each in (torch.func.jacrev, torch.func.jacfwd)}
PLAIN = {
    code
    for function in (*_MAKERS, vmap._check_randomness_arg, *_REGIONS)
    for code in _codes_in(function.__code__)
}
"""The code that only leads to one of the operations here, or to a function that it was given."""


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


def jacobian(body: fx.GraphModule, options: tuple[Any, ...], *inputs: Any) -> Any:
    """Those of the first `results` outputs by the first `count` inputs, and then the other outputs."""
    name, count, results, chunk_size = options

    def split(*weights: torch.Tensor) -> tuple[Tensors, Tensors]:
        outputs = body.forward(*weights, *inputs[count:])
        return tuple(outputs[:results]), tuple(outputs[results:])

    chunks = {"chunk_size": chunk_size} if chunk_size else {}
    rows, others = getattr(torch.func, name)(split, tuple(range(count)), has_aux=True, **chunks)(
        *inputs[:count]
    )
    return (*(each for row in rows for each in row), *others)


def attended(
    score_mod: fx.GraphModule,
    mask_mod: fx.GraphModule,
    operands: Tensors,
    block_mask: tuple[Any, ...],
    scale: float,
    options: tuple[tuple[str, Any], ...],
    for_scores: tuple[Any, ...],
    for_mask: tuple[Any, ...],
) -> Any:
    def score(*inputs: Any) -> Any:
        return score_mod.forward(*inputs)[0]

    def mask(*inputs: Any) -> Any:
        return mask_mod.forward(*inputs)[0]

    rest: tuple[Any, ...] = score, (*block_mask, mask), scale, dict(options), for_scores, for_mask
    return cast(Any, flex_op)(*operands, *rest)


TRANSFORMS = (mapped, differentiated, jacobian, attended)
