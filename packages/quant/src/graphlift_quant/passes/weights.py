"""Tells which nodes of a graph are weights: parameters, buffers and views of them."""

import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from graphlift_quant import compat, devices, matrices
from graphlift_quant.passes.calls import is_torchs, name_of, only_computes
from graphlift_quant.passes.probe import storages_in
from graphlift_quant.passes.report import Unconvertible
from graphlift_quant.qparams import FLOAT_DTYPES

# `reshape` and `contiguous` are absent because they may copy.
_VIEWS = {"t", "transpose", "permute", "view", "narrow", "chunk", "split", "getitem", "__getitem__"}
# Their results are new memory, or no tensors.
_READERS = {"addmm", "embedding", "linear", "size"}


def is_static_input(node: Node, value: object) -> bool:
    marked = node.meta.get("graphlift_static") or compat.is_static_to_torch_compile(node)
    return isinstance(value, Tensor if marked else torch.nn.Parameter)


def is_dense(value: object) -> bool:
    plain = isinstance(value, Tensor) and type(value) in (Tensor, torch.nn.Parameter)
    return plain and getattr(value, "layout", None) is torch.strided


def _is_view(node: Node) -> bool:
    if node.target is getattr:
        return node.args[1] in ("T", "mT")
    return name_of(node) in _VIEWS and is_torchs(node)


class Weights:
    def __init__(self, module: GraphModule, inputs: Sequence[object]) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        pairs = zip(placeholders, inputs, strict=True)
        self._values: dict[Node, Any] = {node: value for node, value in pairs if is_static_input(node, value)}
        for node in module.graph.nodes:
            if node.op == "get_attr":
                if isinstance(value := operator.attrgetter(str(node.target))(module), Tensor):
                    self._values[node] = value
            elif _is_view(node) and len(sources := node.all_input_nodes) == 1 and sources[0] in self._values:
                self._evaluate_view(node, self._values[sources[0]])
        # Another input may be the same memory under another name.
        named = {**dict(zip(placeholders, inputs, strict=True)), **self._values}
        self._touched = {
            storage
            for node, value in named.items()
            if not all(map(self._only_reads, node.users))
            for storage in storages_in(value)
        }

    def is_untouched(self, node: Node) -> bool:
        """Whether `node` is a weight that has the same values throughout the graph."""
        return node in self._values and self._touched.isdisjoint(storages_in(self._values[node]))

    def _only_reads(self, user: Node) -> bool:
        if user in self._values or user.target in (matrices.LINEARS, matrices.EMBEDDING):
            return True
        return name_of(user) in _READERS and only_computes(user)

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node in self._values

    def value(self, role: str, node: object) -> Tensor:
        """The tensor, if int8 kernels can take it. `role` names it in the reason if they cannot."""
        value = self._values.get(node) if isinstance(node, Node) else None
        if not isinstance(value, Tensor):
            raise Unconvertible(f"its {role} is not a parameter or buffer, so it could change on every call")
        if not is_dense(value):
            raise Unconvertible(f"its {role} is not a plain dense tensor")
        if value.dtype not in FLOAT_DTYPES:
            raise Unconvertible(f"its {role} is {value.dtype}")
        if value.device.type not in devices.SUPPORTED:
            raise Unconvertible(f"its {role} is on {value.device}")
        return value

    def optional(self, role: str, node: object) -> Tensor | None:
        return None if node is None else self.value(role, node)

    def attributes(self, exclude: Container[Node]) -> list[Tensor]:
        """The weights that the module holds itself, and so does not take as inputs."""
        return [
            value for node, value in self._values.items() if node.op == "get_attr" and node not in exclude
        ]

    def _evaluate_view(self, node: Node, source: Any) -> None:
        args: Any = map_arg(node.args, lambda _: source)
        kwargs: Any = map_arg(node.kwargs, lambda _: source)
        if isinstance(node.target, str):
            view = getattr(args[0], node.target)(*args[1:], **kwargs)
        else:
            view = node.target(*args, **kwargs)
        # Indexing by a list copies.
        if not (isinstance(view, Tensor) and isinstance(source, Tensor)) or _shares_memory(view, source):
            self._values[node] = view


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.layout is b.layout is torch.strided and a.untyped_storage() is b.untyped_storage()
