"""Parts of torch restated as plain Python, which is traced in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Size, Tensor

from graphlift.compat.overrides import DeviceMode, modes_apply, pop_mode, push_mode
from graphlift_variables.primitives import untraceable

__graphlift_polyfill__ = True


def from_iterable(kind: Any, values: Any) -> Any:
    if not hasattr(type(values), "__next__"):
        untraceable("this kind of sequence")
    return kind([*values])


def size_add(size: Size, other: Any) -> Any:
    return Size((*size, *other)) if isinstance(other, tuple) else NotImplemented


def size_radd(size: Size, other: Any) -> Any:
    return Size((*other, *size)) if isinstance(other, tuple) else NotImplemented


def size_mul(size: Size, count: Any) -> Size:
    return Size((*size,) * count)


def size_repr(size: Size) -> str:
    return f"torch.Size({[*size]})"


def size_numel(size: Size) -> int:
    count = 1
    for length in size:
        count *= length
    return count


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """Outside `torch.export`, it is a branch like any other."""
    is_predicate = isinstance(pred, (bool, int, float)) or (isinstance(pred, Tensor) and pred.numel() == 1)
    if not (
        is_predicate and callable(true_fn) and callable(false_fn) and isinstance(operands, (tuple, list))
    ):
        untraceable("these arguments of torch.cond")
    return true_fn(*operands) if pred else false_fn(*operands)


def check_with(error_type: Any, cond: Any, message: Any) -> None:
    if cond is not True:
        untraceable("a check that fails")


def forward_with_context(ctx: Any, forward: Any, *args: Any) -> Any:
    return forward(ctx, *args)


def forward_then_setup(ctx: Any, forward: Any, setup_context: Any, *args: Any) -> Any:
    outputs = forward(*args)
    if setup_context(ctx, args, outputs) is not None:
        untraceable("a setup_context that returns something")
    return outputs


def backward(ctx: Any, *grads: Any) -> Any:
    return ctx.apply(*grads)


def call_overrides(is_operator: bool, receivers: tuple[Any, ...], *told: Any) -> Any:
    """handle_torch_function_no_python_arg_parser. It is traced whole, or not at all."""
    try:
        if modes_apply():
            mode = pop_mode()
            try:
                result = mode.__torch_function__(*told)
            finally:
                push_mode(mode)
            if result is not NotImplemented:
                return result
        for receiver in receivers:
            override = receiver.__torch_function__
            if getattr(override, "__self__", None) is receiver:
                untraceable("a __torch_function__ that is a plain method")
            result = override(*told)
            if result is not NotImplemented:
                return result
    except TypeError:
        if not is_operator:
            raise
    return untraceable("an operation that its overrides decline")


def enter_device(device: Any) -> Any:
    push_mode(DeviceMode(device))
    return device


def exit_device(device: Any, *details: Any) -> None:
    pop_mode()
