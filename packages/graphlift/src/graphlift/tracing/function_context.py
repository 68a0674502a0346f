"""The `ctx` of an `autograd.Function`: while it is traced, and as plain data that a graph can put back."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd
from graphlift.tracing.breaks import CUSTOM_FUNCTION
from graphlift.tracing.pending import Pending
from graphlift.tracing.tensor import Tensor
from graphlift_effects import CannotEmit, Emitter
from graphlift_variables import Constant, Instance, Tracer, Unsupported, Variable
from graphlift_variables.extend import NONE, Dict, List, Number, Tuple, boolean, new_tuple

_LONG_LIVED = (type, types.ModuleType, types.FunctionType, enum.Enum, torch.nn.Module)


class Context(Instance):
    __slots__ = ("known", "written")

    def __init__(self, tracer: Tracer, kind: type, needs_grad: Sequence[bool]) -> None:
        super().__init__(tracer, kind)
        self.known = {"needs_input_grad": new_tuple(tracer, [*map(boolean, needs_grad)])}
        """The C fields that can be read."""
        self.written: dict[str, Variable] = {}

    def read_field(self, descriptor: Any) -> Variable | None:
        return self.known.get(descriptor.__name__)

    def write_field(self, descriptor: Any, value: Variable | None) -> Variable | None:
        if value is None or descriptor.__name__ not in autograd.FIELDS:
            return None
        self.written[descriptor.__name__] = value
        return NONE

    def allocate(self, out: Emitter) -> str:
        raise CannotEmit(self, "the ctx of an autograd.Function is kept")


class _Slot(NamedTuple):
    position: int


class _Container(NamedTuple):
    kind: type
    items: tuple[Any, ...]
    keys: tuple[Any, ...] = ()


class Packer:
    """Turns variables into templates. What varies between calls goes into `values`, for a node to take."""

    def __init__(self, tracer: Tracer, since: int) -> None:
        self._tracer, self._since = tracer, since
        self.values: list[Variable] = []

    def template(self, value: Any) -> Any:
        value = value.force()
        kind = type(value)
        is_old = isinstance(value, Instance) and value.source is not None
        is_passing = is_old and kind is not Tuple and not issubclass(value.kind, _LONG_LIVED)
        if kind is Tensor or kind is Number or kind is Pending or is_passing:
            if value not in self.values:
                self.values.append(value)
            return _Slot(self.values.index(value))
        if kind is Constant:
            return value.constant()
        if kind is Tuple and value.kind in (tuple, torch.Size):
            return _Container(value.kind, tuple(map(self.template, value.items)))
        # A list from outside could change before `backward` reads it.
        is_own = isinstance(value, Instance) and value.source is None and value.born > self._since
        if kind is List and value.kind is list and is_own:
            return _Container(list, tuple(map(self.template, value.items)))
        if kind is Dict and value.kind is dict and is_own and all(type(key) is str for key in value.entries):
            return _Container(dict, tuple(map(self.template, value.entries.values())), tuple(value.entries))
        if is_old:
            self._tracer.pin(value.source, value.real)
            return value.real
        raise Unsupported(CUSTOM_FUNCTION, f"ctx holds a {value.kind.__name__} that may change")


def _real_container(kind: type, items: list[Any], keys: tuple[Any, ...]) -> Any:
    return dict(zip(keys, items, strict=True)) if kind is dict else kind(items)


def unpack(
    template: Any,
    values: Sequence[Any],
    constant: Callable[[Any], Any] = lambda value: value,
    container: Callable[[type, list[Any], tuple[Any, ...]], Any] = _real_container,
) -> Any:
    if type(template) is _Slot:
        return values[template.position]
    if type(template) is not _Container:
        return constant(template)
    items = [unpack(item, values, constant, container) for item in template.items]
    return container(template.kind, items, template.keys)


def is_plain(template: Any) -> bool:
    """Whether its `repr` says all about it."""
    if type(template) is _Container:
        return all(map(is_plain, template.items))
    return template is None or type(template) in (_Slot, bool, int, float, str, torch.dtype, torch.device)


class History(NamedTuple):
    """The target of the node that makes the `ctx` of a call whose `forward` has run."""

    function_class: Any
    inputs: tuple[Any, ...]
    results: tuple[Any, ...]
    attributes: tuple[tuple[str, Any], ...]
    graphlift_identity: str | None = None
    """A text that settles what a compiler makes of it."""

    @property
    def name(self) -> str:
        return f"{self.function_class.__name__}_history"

    def __call__(self, *values: Any) -> Any:
        taken, made = ([unpack(each, values) for each in part] for part in (self.inputs, self.results))
        attributes = {name: unpack(each, values) for name, each in self.attributes}
        return autograd.history_giver(self.function_class)(taken, attributes, made)
