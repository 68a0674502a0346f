"""The inside of `torch.autograd.Function`, and of forward-mode differentiation."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import Function, forward_ad

APPLY = vars(Function)["apply"].__func__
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
