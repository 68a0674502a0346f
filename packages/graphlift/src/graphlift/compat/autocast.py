"""Autocast's cache of weights, which Python can reach only by giving a weight to an operation."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphlift.compat import overrides


def is_kept(tensor: torch.Tensor) -> bool:
    """Whether the cast of this float32 tensor, which requires a gradient, goes into the cache."""
    with overrides.DisableAll():
        return not tensor._is_view() and tensor.is_leaf


def open_blocks() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def is_in_block() -> bool:
    """Even one that switches autocast off keeps the casts that are made inside it."""
    return open_blocks() > 0


class _Mirror(torch.Tensor):
    """An operation on it gives back its first operand, as autocast has left that."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return args[0].data


@functools.cache
def _mirror() -> torch.Tensor:
    return torch.Tensor._make_subclass(_Mirror, torch.empty(0, 0, dtype=torch.uint8, device="cpu"))


def through_cache(weights: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The values of their casts. Autocast must be on."""
    mirror = _mirror()
    with torch.enable_grad():  # Or torch 2.10 would keep casts with no history. `addmm` saves nothing here.
        return [torch.addmm(weight, mirror, mirror).detach() for weight in weights]


class Uses(TorchDispatchMode):
    """Notes which tensors are cast to the dtype for their device, and which are used otherwise."""

    def __init__(self, numbers: Mapping[int, int], dtypes: Mapping[str, torch.dtype]) -> None:
        """`numbers` has one for the id of each tensor of interest."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._numbers, self._dtypes = numbers, dtypes
        self.cast: set[int] = set()
        self.read: set[int] = set()
        self.others: list[object] = []
        """The operators that were called, but for casts."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_cast = func is torch.ops.aten._to_copy.default and result.dtype is self._dtypes.get(
            result.device.type
        )
        if func.namespace != "prim":
            self.others += [func] * (not is_cast)
            given = map(id, _pytree.tree_leaves((args, kwargs)))
            (self.cast if is_cast else self.read).update(
                self._numbers[at] for at in given if at in self._numbers
            )
        return result
