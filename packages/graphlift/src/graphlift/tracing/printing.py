"""A tensor that is to be turned into text after the graph, as it was when the program asked for that."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.ir.graph import Node
from graphlift.tracing.pending import PendingList
from graphlift.tracing.tensor import Tensor
from graphlift_effects import CannotEmit, Emitter
from graphlift_variables import Variable


class Snapshot(Variable):
    """The tensor itself, unless the graph goes on to write to it: only then is a copy put in."""

    __slots__ = ("born", "copy", "kind", "meta", "node", "previous", "tensor", "writes")

    def __init__(self, tensor: Tensor) -> None:
        recorder = tensor.tracer.recorder
        self.tensor, self.kind, self.meta, self.node = tensor, tensor.kind, tensor.meta, tensor.node
        self.born, self.writes = tensor.tracer.steps, len(recorder.writes.storages)
        self.previous = recorder.nodes[-1] if recorder.nodes else None
        self.copy: Tensor | None = None

    def create(self, out: Emitter) -> str:
        if not self.tensor.tracer.recorder.writes.touch(self.tensor.storage, self.writes):
            return out.value(self.tensor)
        if self.meta.requires_grad or self.kind is not torch.Tensor:
            raise CannotEmit(
                self, "a tensor is shown and then changed, and a copy would show another history"
            )
        self.copy = self.copy or self._insert_copy()
        return out.value(self.copy)

    def _insert_copy(self) -> Tensor:
        tensor, recorder = self.tensor, self.tensor.tracer.recorder
        if tensor.node is None:
            tensor.node = recorder.inputs.node(tensor)
        copy = Tensor(tensor.tracer, torch.Tensor)
        copy.node = Node("clone", (self.node or recorder.inputs.used[tensor.source][0],))
        copy.node.meta = self.meta
        position = 0 if self.previous is None else recorder.nodes.index(self.previous) + 1
        recorder.nodes.insert(position, copy.node)
        return copy


def snapshot(value: Any) -> Variable | None:
    """None for anything but numbers from a tensor, or a tensor that torch's own code will show."""
    if value.is_pending:
        return PendingList(value.tracer, value.node, value.resolve) if type(value) is PendingList else value
    is_plain = type(value) is Tensor and value.kind in (torch.Tensor, torch.nn.Parameter)
    return Snapshot(value) if is_plain else None
