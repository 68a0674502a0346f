"""Torch's tuples: `torch.Size`, of whose ints some may vary, and the named results of operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphlift.rules import polyfills
from graphlift.rules.rulebook import RULES
from graphlift_variables import Call, Constant, Tracer, Variable
from graphlift_variables.extend import exact_items, new_tuple

_TUPLE_ITEM = Constant(tuple.__getitem__)


def _constructor(kind: type, accepts: Callable[[Sequence[Variable]], bool]) -> None:
    @RULES.call(kind)
    def rule(tracer: Tracer, values: Variable | None = None, /) -> Variable | Call | None:
        items = () if values is None else exact_items(values.force())
        if items is None:
            assert values is not None
            return Call(tracer.wrap(polyfills.from_iterable), (tracer.wrap(kind), values))
        return new_tuple(tracer, items, kind) if accepts(items) else None


def _named_result(kind: Any) -> None:
    _constructor(kind, lambda items: len(items) == kind.n_fields)


_constructor(torch.Size, lambda items: all(item.kind is int for item in items))
for _kind in torch.return_types.all_return_types:
    _named_result(_kind)


@RULES.call(torch.Size.__getitem__)
def _item(tracer: Tracer, size: Any, key: Variable, /) -> Variable | Call:
    if key.kind is slice:
        return new_tuple(tracer, tracer.natively(size.items.__getitem__, key.constant()), torch.Size)
    return Call(_TUPLE_ITEM, (size, key))


def _traced_as(name: str, polyfill: Any) -> None:
    if name in vars(torch.Size):
        RULES.trace_as(vars(torch.Size)[name], polyfill)


_traced_as("__add__", polyfills.size_add)
_traced_as("__radd__", polyfills.size_radd)
_traced_as("__mul__", polyfills.size_mul)
_traced_as("__rmul__", polyfills.size_mul)
_traced_as("__repr__", polyfills.size_repr)
_traced_as("numel", polyfills.size_numel)
for _name in ("__hash__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    _traced_as(_name, getattr(tuple, _name))  # On Python 3.14 it has its own, which do the same.
