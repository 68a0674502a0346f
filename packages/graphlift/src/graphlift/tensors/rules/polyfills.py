"""Parts of torch restated as plain Python, which is traced in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Size, Tensor

from graphlift_variables.primitives import untraceable

__graphlift_polyfill__ = True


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
