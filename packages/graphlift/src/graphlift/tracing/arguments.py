"""Turns the variables that an operation is called with into arguments of a node, and a key for the memo."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch

from graphlift.backends.floats import accepts_varying_float
from graphlift.compat import distributed, facts
from graphlift.ir.graph import Node
from graphlift.tracing.breaks import ARGUMENT
from graphlift.tracing.inputs import Inputs
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.pending import Pending
from graphlift.tracing.tensor import Tensor
from graphlift_sources import Source
from graphlift_variables import Constant, Instance, Unsupported, Variable
from graphlift_variables.extend import Class, List, Number, Scalar, Slice, Tuple, exact_items

_OWN_KEYS = frozenset(
    {int, str, range, types.NoneType, types.EllipsisType}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format}
)
_AS_DTYPE = {float: torch.float64, int: torch.int64, bool: torch.bool, complex: torch.complex128}


class Arguments:
    __slots__ = (
        "args",
        "generator",
        "has_wrappers",
        "inputs",
        "is_opaque",
        "is_static",
        "key",
        "kwargs",
        "name",
        "numbers",
        "reads_data",
        "takes_anything",
        "tensors",
    )

    def __init__(
        self,
        inputs: Inputs,
        target: Any,
        name: str,
        args: Sequence[Variable],
        kwargs: Mapping[str, Variable],
        *,
        takes_anything: bool = False,
        reads_data: bool = False,
    ) -> None:
        """With `takes_anything`, floats that vary and objects from outside are inputs of the graph."""
        self.takes_anything = takes_anything
        self.inputs, self.name = inputs, name
        self.tensors: list[Tensor] = []
        """Each distinct tensor, in order."""
        self.numbers: dict[Node, Any] = {}
        """What to give a fake operation for each number that varies."""
        self.reads_data = reads_data
        """Whether the operation may look at the data of tensors to find the shape of its result."""
        self.has_wrappers = False
        self.generator: Source | None = None
        """That of the program's own which it draws from."""
        self.is_opaque = False
        """Whether it is given a number from a tensor that no compiler can take there."""
        self.key: list[Any] = [target, reads_data]
        self.is_static = not reads_data
        self.args = tuple([self._top(target, at, value.force()) for at, value in enumerate(args)])
        self.key += kwargs
        self.kwargs = {at: self._top(target, at, value.force()) for at, value in kwargs.items()}

    def _top(self, target: Any, position: int | str, value: Variable) -> Any:
        if (
            self.takes_anything
            and value.source is not None
            and isinstance(value, Instance)
            and not value.is_array
        ):
            return self.inputs.object_input(value.source, value.real)
        if value.kind is torch.Generator and isinstance(value, Instance) and value.source is not None:
            node = self.inputs.object_input(value.source, value.real)
            self.numbers[node], self.generator = None, value.source
            self.key.append(torch.Generator)
            return node
        if value.kind is float and (type(value) is Number or type(value) is Pending):
            if (
                self.takes_anything
                or self.name in facts.FUSED_UPDATES
                or accepts_varying_float(target, position)
            ):
                return self._float(value)
        elif self.name.startswith("_foreach_") and type(value) in (List, Tuple):
            items = [item.force() for item in exact_items(value) or ()]
            if any(type(item) is Number for item in items) and accepts_varying_float(target, position):
                self.key += (list, len(items))
                return [self._top(target, position, item) for item in items]
        return self._convert(value)

    def _float(self, value: Number | Pending) -> Node:
        node = self.inputs.pending(value) if isinstance(value, Pending) else self.inputs.float_input(value)
        self.numbers[node] = 1.0
        self.key.append(float)
        return node

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tensor:
            return self._tensor(value)
        if kind is Constant:
            return (
                self._description(value.value)
                if value.kind in distributed.DESCRIPTIONS
                else self._constant(value.value)
            )
        if kind is Number:
            return self._int(value) if value.kind is int else self._constant(value.constant())
        if kind is Pending:
            return self._pending(value)
        if kind is Slice:
            self.key.append(slice)
            return slice(*[self._convert(part.force()) for part in value.parts()])
        if (kind is Tuple or kind is List) and (items := exact_items(value)) is not None:
            if value.kind is torch.Size and self.name == "new":
                raise Unsupported(ARGUMENT, "Tensor.new is given a torch.Size")
            self.key += (value.storage, len(items))
            return value.storage([self._convert(item.force()) for item in items])
        if kind is Scalar:
            return self._convert(value.payload.force())
        if kind is Class and value.kind is type and value.real in _AS_DTYPE:
            return self._constant(_AS_DTYPE[value.real])
        if self.inputs.overrides_functions(value):
            raise Overridden(self.name)
        raise Unsupported(ARGUMENT, f"{self.name} is given a {value.kind.__name__}")

    def _tensor(self, tensor: Tensor) -> Node:
        for position, other in enumerate(self.tensors):
            if other is tensor:
                self.key += (Tensor, position)
                break
        else:
            meta = tensor.meta
            self.tensors.append(tensor)
            self.key.append(meta)
            self.is_static &= meta.is_static
            self.has_wrappers |= meta.wrapping is not None
        return self.inputs.operand(tensor)

    def _constant(self, value: Any) -> Any:
        kind = type(value)
        if kind in _OWN_KEYS:
            self.key.append(value)
        elif kind is bool or kind is float or kind is complex:
            self.key.append((kind, repr(value)))
        elif issubclass(kind, (numpy.number, numpy.bool_)) and self.name not in facts.READ_TYPES:
            return self._constant(value.item())
        else:
            raise Unsupported(ARGUMENT, f"{self.name} is given a {kind.__name__}")
        return value

    def _description(self, value: object) -> Node:
        node = self.inputs.constant_input(value)
        self.numbers[node], self.has_wrappers = value, True
        self.key.append(value)
        return node

    def _int(self, number: Number) -> Node:
        return self._symbolic(*self.inputs.int_operand(number))

    def _symbolic(self, node: Node, value: Any) -> Node:
        self.numbers[node] = value
        self.key.append((int, self.inputs.shapes().term_of(value)))
        self.is_static = False
        return node

    def _pending(self, number: Pending) -> Any:
        if self.name in (facts.MAKE_FROM_NUMBERS if number.kind is int else facts.TAKE_ANY_SCALAR):
            self.numbers[number.node] = number.kind(1)
        elif number.kind is int:
            shapes = self.inputs.shapes()
            value = shapes.value_of(number.expression)
            term = shapes.term_of(value)
            return (
                self._constant(term)
                if type(term) is int
                else self._symbolic(self.inputs.pending(number), value)
            )
        else:
            self.numbers[number.node], self.is_static = (
                self.inputs.shapes().symbols.unknown(number.kind),
                False,
            )
        self.key.append((Pending, number.kind))
        self.is_opaque = True
        return self.inputs.pending(number)

    def data_symbols(self) -> set[Any]:
        """Those in the sizes of the tensors and in the ints."""
        shapes = self.inputs.symbolic
        if self.is_static or shapes is None or not shapes.symbols.data:
            return set()
        terms = [term for each in self.tensors for term in (*each.meta.sizes, *each.meta.strides)]
        terms += [shapes.term_of(each) for each in self.numbers.values() if type(each) is torch.SymInt]
        return shapes.symbols.data_in(terms)
