"""`torch.Size`: a tuple of ints, of which some may vary."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.tensors.rules import polyfills
from graphlift.tensors.rules.rulebook import RULES
from graphlift_variables import Call, Constant, Tracer, Variable
from graphlift_variables.sequences import exact_items, new_tuple

_TUPLE_ITEM = Constant(tuple.__getitem__)


@RULES.call(torch.Size)
def _new(tracer: Tracer, sizes: Variable | None = None, /) -> Variable | None:
    items = () if sizes is None else exact_items(sizes.force())
    if items is None or any(item.kind is not int for item in items):
        return None
    return new_tuple(tracer, items, torch.Size)


@RULES.call(torch.Size.__getitem__)
def _item(tracer: Tracer, size: Any, key: Variable, /) -> Variable | Call:
    if key.kind is slice:
        return new_tuple(tracer, tracer.natively(size.items.__getitem__, key.constant()), torch.Size)
    return Call(_TUPLE_ITEM, (size, key))


def _traced_as(name: str, polyfill: Any) -> None:
    if name in vars(torch.Size):
        RULES.call(vars(torch.Size)[name])(lambda tracer, /, *args: Call(tracer.wrap(polyfill), args))


_traced_as("__add__", polyfills.size_add)
_traced_as("__radd__", polyfills.size_radd)
_traced_as("__mul__", polyfills.size_mul)
_traced_as("__rmul__", polyfills.size_mul)
_traced_as("__repr__", polyfills.size_repr)
_traced_as("numel", polyfills.size_numel)
