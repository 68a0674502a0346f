"""Tensors whose class intercepts dispatch and wraps other tensors, as `DTensor` and quantized weights do."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from graphlift.compat import targets

make_wrapper: Any = torch._C.TensorBase._make_wrapper_subclass
_known: dict[object, list[Wrapping]] = {}


class Form(NamedTuple):
    """An inner tensor."""

    dtype: torch.dtype
    device: torch.device
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    wrapping: Wrapping | None


class Wrapping:
    """All of such a tensor but its own metadata and the data inside. Equal ones are one object."""

    def __init__(self, kind: Any, parts: tuple[tuple[str, Any], ...], context: Any) -> None:
        self.kind, self.parts, self.context = kind, parts, context

    def __repr__(self) -> str:
        return f"{self.kind.__name__} of {dict(self.parts)} with {self.context}"

    def build(self, sizes: Any, strides: Any, inner: Callable[[Form], torch.Tensor]) -> torch.Tensor:
        def part(form: Any) -> Any:
            if type(form) is not Form:
                return form
            return form.wrapping.build(form.sizes, form.strides, inner) if form.wrapping else inner(form)

        parts = {name: part(form) for name, form in self.parts}
        return self.kind.__tensor_unflatten__(parts, self.context, torch.Size(sizes), tuple(strides))  # type: ignore[no-any-return]


def can_flatten(kind: type) -> bool:
    return hasattr(kind, "__tensor_flatten__") and hasattr(kind, "__tensor_unflatten__")


def wrapping_of(tensor: Any) -> Wrapping | None:
    if type(tensor) is torch.Tensor or not can_flatten(type(tensor)):
        return None
    with torch._C.DisableTorchFunction():
        names, context = tensor.__tensor_flatten__()
        parts = tuple([(name, _form(getattr(tensor, name))) for name in names])
    alike = _known.setdefault((type(tensor), parts), [])
    for each in alike:
        if each.context == context:
            return each
    alike.append(Wrapping(type(tensor), parts, context))
    return alike[-1]


def _form(part: Any) -> Any:
    if not isinstance(part, torch.Tensor):
        return part
    sizes, strides = (tuple(map(int, each)) for each in (part.shape, part.stride()))
    return Form(part.dtype, part.device, sizes, strides, wrapping_of(part))


def innermost(tensor: Any) -> Any:
    """The tensor whose memory stands for that of a wrapper."""
    while can_flatten(type(tensor)):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        tensor = next(each for each in parts if isinstance(each, torch.Tensor))
    return tensor


class _Waited(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pending: Any) -> Any:
        return pending.trigger_wait().detach()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return grads


def _settled(result: Any) -> Any:
    """A compiled kernel cannot read the result of a collective that is under way."""
    collectives = sys.modules.get("torch.distributed._functional_collectives")
    is_pending = collectives is not None and type(result) is collectives.AsyncCollectiveTensor
    return _Waited.apply(result) if is_pending else result  # type: ignore[no-untyped-call]


def dispatched(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The operation `name`, past every `__torch_function__`: the trace has been through those."""
    function = getattr(torch.Tensor, name[1:]) if name.startswith(".") else targets.find(name)
    with torch._C.DisableTorchFunctionSubclass():
        return _settled(function(*args, **kwargs))
