"""Makes the calls of a graph on fake tensors, each in its modes and with the strides that eager gives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends import floats
from graphlift.compat import autograd, facts, fakes, higher_order, lowering, names, symbols
from graphlift.ir.export import as_function
from graphlift.ir.graph import Graph, Input, Nested, Node, map_nodes
from graphlift.ir.metadata import Meta
from graphlift.ir.sizes import symbolic_value
from graphlift.runtime.stages import MODIFIED


class Interpreter:
    def __init__(self) -> None:
        self.regions: dict[fx.Node, int] = {}
        """For each node that `checkpoint` is to make again: a number that grows with each call of that."""

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        modes = None
        with contextlib.ExitStack() as switched:
            for node in graph.nodes:
                if node.modes is not None and node.modes != modes:
                    switched.close()
                    modes = node.modes
                    # Inference mode changes only what kind of tensor the kernels allocate.
                    switched.enter_context(
                        modes._replace(grad=modes.grad and not modes.inference, inference=False).applied()
                    )
                value = self._call(node, values.__getitem__)
                if node.meta is not None and node.alias is None:
                    strides = [symbolic_value(each, values.__getitem__) for each in node.meta.strides]
                    value = _in_place_of(value, with_strides(value, strides))
                if node.written and str(getattr(node.target, "__name__", "")).startswith("_foreach_"):
                    autograd.bump_versions([values[each] for each in node.written])  # Their kernels do it.
                values[node] = value
        return [values[node] for node in graph.outputs]

    def _call(self, node: Node, find: Callable[[Node], Any]) -> Any:
        args, kwargs = map_nodes((node.args, node.kwargs), find)
        target = node.target
        if type(target) is Nested and target.function is higher_order.checkpointed:
            return self._checkpointed(target.graphs[0], args[2:])
        arguments: list[tuple[int | str, Any]] = [*enumerate(node.args), *node.kwargs.items()]
        if varying := floats.places_of(arguments, lambda each: type(each) is Input and each.target is float):
            return floats.call_with_float_tensors(floats.name_of(target), varying, *args, **kwargs)
        if getattr(target, "__name__", target) in facts.MAKE_FROM_NUMBERS and node.meta is not None:
            data = kwargs.get("data", kwargs.get("obj", args[-1] if args else None))
            if _holds_symbol(data):
                return _from_numbers(data, node.meta)
        if "dropout" in str(getattr(target, "__name__", "")):
            with lowering.without_python_rules():  # Its rule in Python draws when eager does not.
                return as_function(target)(*args, **kwargs)
        return as_function(target)(*args, **kwargs)

    def _checkpointed(self, body: Graph, inputs: Sequence[Any]) -> list[Any]:
        graph = lowering.graph_being_traced()
        last = next(iter(reversed(graph.nodes)), None)
        outputs, region = self.run(body, inputs), len(self.regions)
        for node in reversed(graph.nodes):
            if node is last:
                break
            self.regions[node] = region
        return outputs


def _in_place_of(result: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
    """If the operation has saved its `result`, its backward must see what becomes of the copy."""
    if copy is result or result.grad_fn is None:
        return copy
    count, same = names.write_count(copy), copy.detach()

    def unchanged(_: object) -> torch.Tensor:
        if names.write_count(same) != count:
            raise RuntimeError(MODIFIED)
        return same

    for slot in autograd.saved_slots(result.grad_fn):
        saved = slot.data
        if fakes.storage_id(saved) == fakes.storage_id(result) and saved.ndim == result.ndim:
            slot.register_hooks(lambda _: same, unchanged)
    return copy


def _holds_symbol(data: Any) -> bool:
    return any(map(_holds_symbol, data)) if isinstance(data, (list, tuple)) else type(data) is torch.SymInt


def _from_numbers(data: Any, meta: Meta) -> torch.Tensor:
    """`torch.tensor` would fix a symbol, and narrow its value to 32 bits."""
    if isinstance(data, (list, tuple)):
        return torch.stack([_from_numbers(each, meta) for each in data])
    if isinstance(data, torch.Tensor):
        return data.detach().reshape(()).to(meta.device, meta.dtype)
    return torch.scalar_tensor(data, dtype=meta.dtype, device=meta.device)


def has_strides(tensor: torch.Tensor, strides: Sequence[Any]) -> bool:
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(symbols.hint_of(size) <= 1 or symbols.hint_of(a) == symbols.hint_of(b) for size, a, b in pairs)


def with_strides(tensor: torch.Tensor, strides: Sequence[Any]) -> torch.Tensor:
    """Shape rules and rewrites may give other strides than the kernel, and aliases follow them."""
    if has_strides(tensor, strides):
        return tensor
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
