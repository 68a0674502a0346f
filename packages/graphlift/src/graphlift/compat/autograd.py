"""The inside of `torch.autograd.Function`, of the engine, and of forward-mode differentiation."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import Function, forward_ad
from torch.autograd.graph import get_gradient_edge
from torch.utils import checkpoint

APPLY = getattr(vars(Function)["apply"], "__func__", vars(Function)["apply"])
"""A function of the class and the arguments. From torch 2.14 it is written in C."""
CONTEXT_CLASS = "_backward_cls"
"""Where a Function keeps the class of its `ctx`, which is also its node in autograd's graph."""
SAVED, DIRTY, NOT_DIFFERENTIABLE = "to_save", "dirty_tensors", "non_differentiable"
MATERIALISES = "materialize_grads"
FIELDS = (SAVED, DIRTY, NOT_DIFFERENTIABLE, MATERIALISES, "saved_for_forward")
"""What the methods of `ctx` write to."""
OPTIONS = ("clear_saved_tensors_on_access", "boxed_grads_call")
"""Class attributes that change how `backward` is called."""
DUAL_LEVEL = vars(forward_ad), "_current_level"
"""A global that is negative outside `forward_ad.dual_level`."""

_pending = threading.local()


def _finish_forward(ctx: Any, *args: object) -> Any:
    attributes, outputs = _pending.call
    del _pending.call
    for name, value in attributes.items():
        setattr(ctx, name, value)
    return outputs


@functools.cache
def apply_takes_keywords() -> bool:
    probe: Any = type("Probe", (Function,), {"forward": staticmethod(lambda ctx, value: value)})
    try:
        probe.apply(value=None)
    except TypeError:
        return False
    return True


def history_giver(cls: Any) -> Callable[[Sequence[Any], dict[str, Any], Sequence[Any]], Any]:
    """`cls.apply` for a call whose `forward` has run already, leaving these on `ctx` and as outputs."""
    options = {name: getattr(cls, name) for name in OPTIONS if hasattr(cls, name)}
    stand_in = type(cls.__name__, (Function,), {"forward": staticmethod(_finish_forward), **options})
    setattr(stand_in, CONTEXT_CLASS, getattr(cls, CONTEXT_CLASS))
    apply = vars(torch._C._FunctionBase)["apply"].__get__(None, stand_in)

    def give_history(inputs: Sequence[Any], attributes: dict[str, Any], outputs: Sequence[Any]) -> Any:
        _pending.call = attributes, tuple(outputs)  # An argument more would show in `needs_input_grad`.
        return apply(*inputs)

    return give_history


def compiled_outputs(tensors: Sequence[torch.Tensor], outputs: Sequence[Any]) -> dict[int, int]:
    """If AOTAutograd made one node from just these inputs, where each output of that is among `outputs`."""
    nodes = [getattr(output, "grad_fn", None) for output in outputs]
    node = next((each for each in nodes if type(each).__name__ == "CompiledFunctionBackward"), None)
    edges = [get_gradient_edge(each)[:2] if each.requires_grad else (None, 0) for each in tensors]
    if node is None or list(node.next_functions) != edges:
        return {}
    return {outputs[at].output_nr: at for at, each in enumerate(nodes) if each is node}


def ends_recomputation(error: BaseException) -> bool:
    """Whether `checkpoint` raised it, from a hook, because it has all the tensors that it wanted again."""
    return type(error) is checkpoint._StopRecomputationError


def saved_tensors_are_hooked() -> bool:
    """Whether something such as checkpointing decides what is kept for the backward pass."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


backward_keeps_graph: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph


class _Alias(Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        return grads


def as_it_stands(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` with its present history. A later one could lead back to its holder, in a cycle."""
    if not tensor.requires_grad:
        return tensor.detach()
    if tensor.is_leaf:
        return tensor
    with torch.enable_grad():
        return _Alias.apply(tensor)  # type: ignore[no-any-return, no-untyped-call]
