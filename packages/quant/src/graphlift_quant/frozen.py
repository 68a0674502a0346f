"""A weight that has given up its floats. It keeps its shape and dtype, so its module stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from graphlift_quant import compat, matrices

_READ_NO_VALUES = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.is_complex}
_READ_NO_VALUES |= {Tensor.element_size, Tensor.__len__, Tensor.requires_grad_}
_HOLD_VALUES = ("T", "mT", "H", "mH", "data", "real")


class FrozenWeight(nn.Parameter):
    """Linears and embeddings read `packed`. Any other operation gets floats that are made from it."""

    packed: Tensor
    is_transposed: bool
    """Whether it is [inputs, outputs], as `addmm` takes it."""

    def __new__(cls, packed: Tensor, shape: Sequence[int], dtype: torch.dtype, is_transposed: bool) -> Any:
        nothing = torch.full((), torch.nan, dtype=dtype, device=packed.device).expand(tuple(shape))
        made = Tensor._make_subclass(cls, nothing, False)
        made.packed, made.is_transposed = nn.Parameter(packed, requires_grad=False), is_transposed
        return made

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with compat.plain_functions():
            if func is F.linear and (result := _linear(*args, **kwargs)) is not None:
                return result
            if func is torch.addmm and len(args) == 3 and not kwargs and _is_frozen(args[2], transposed=True):
                return (
                    _product(args[1], args[2], args[0])
                    if args[0].dim() == 1
                    else _in_float(func, args, kwargs)
                )
            if (
                func is F.embedding
                and _is_frozen(args[1], transposed=False)
                and kwargs.get("max_norm") is None
            ):
                return matrices.EMBEDDING(args[0], args[1].packed, *args[1].shape).to(args[1].dtype)
            return _otherwise(func, args, kwargs)

    def floats(self) -> Tensor:
        """The values that it stands for."""
        with compat.plain_functions():
            outputs, inputs = self.shape[::-1] if self.is_transposed else self.shape
            rows = matrices.EMBEDDING(torch.arange(outputs, device="cpu"), self.packed, outputs, inputs)
            return (rows.t().contiguous() if self.is_transposed else rows).to(self.dtype)  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return FrozenWeight, (self.packed.data, tuple(self.shape), self.dtype, self.is_transposed)

    def __deepcopy__(self, memo: Any) -> FrozenWeight:
        maker, arguments = self.__reduce_ex__(2)
        return maker(*copy.deepcopy(arguments))  # type: ignore[no-any-return]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FrozenWeight({list(self.shape)}, {self.dtype})"


def _is_frozen(weight: Any, *, transposed: bool) -> bool:
    return isinstance(weight, FrozenWeight) and weight.is_transposed is transposed


def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor | None:
    return _product(input, weight, bias) if _is_frozen(weight, transposed=False) else None


def _product(x: Tensor, weight: FrozenWeight, bias: Tensor | None) -> Tensor:
    outputs, inputs = weight.shape[::-1] if weight.is_transposed else weight.shape
    return matrices.LINEARS(x, [weight.packed], [bias], inputs, [outputs], None)[0]  # type: ignore[no-any-return]


def _otherwise(func: Any, args: Any, kwargs: Any) -> Any:
    name = func.__name__
    field = func.__self__.__name__ if name in ("__get__", "__set__") else None
    if func in _READ_NO_VALUES or (field is not None and field not in _HOLD_VALUES):
        return func(*args, **kwargs)
    if name == "__set__" and args[1] is args[0]:
        return None
    if name in ("to", "cpu", "float") and _changes_nothing(func, args, kwargs):
        return args[0]
    is_in_place = name in ("__set__", "__setitem__") or (name.endswith("_") and not name.endswith("__"))
    is_in_place = is_in_place or (name.startswith("__i") and hasattr(int, f"__{name[3:]}"))
    written = [kwargs.get("out"), *([args[0] if args else kwargs.get("tensor")] if is_in_place else [])]
    if any(isinstance(each, FrozenWeight) for each in written):
        raise RuntimeError("this weight has given up its floats, so it cannot be changed, moved or cast")
    return _in_float(func, args, kwargs)


def _changes_nothing(func: Any, args: Any, kwargs: Any) -> bool:
    sample = torch.empty(0, 0, dtype=args[0].dtype, device=args[0].device)
    return isinstance(args[0], FrozenWeight) and func(sample, *args[1:], **kwargs) is sample


def _in_float(func: Any, args: Any, kwargs: Any) -> Any:
    def convert(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        return value.floats() if isinstance(value, FrozenWeight) else value

    return func(*convert(args), **{key: convert(value) for key, value in kwargs.items()})
