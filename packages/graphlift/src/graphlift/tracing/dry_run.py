"""Makes the calls of a trace on fake tensors, for what only autograd can tell about a backward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from graphlift.compat import autograd, fakes, overrides
from graphlift.ir.export import as_function
from graphlift.ir.graph import Nested, Node, is_part, map_nodes
from graphlift.ir.metadata import Meta
from graphlift.ir.sizes import is_size_arithmetic
from graphlift.tracing.recorder import Recorder


class DryRun:
    """Sizes have their present values. Only the calls that autograd sees are really made."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._mode = recorder, fakes.FakeMode(allow_fallback_kernels=True)
        self._values: dict[Node, Any] = {}
        self._hints: dict[Node, int] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Inside, every node so far has a value."""
        symbolic = self._recorder.inputs.symbolic
        self._hints = dict(symbolic.inputs.values()) if symbolic else {}
        with overrides.modes_removed(), fakes.unheard(), self._mode:
            self._run(self._recorder.nodes)
            with self._recorder.modes.state.applied():
                yield

    def note(self, node: Node, value: object) -> None:
        """The caller has made the call of `node` itself."""
        self._values[node] = value

    def value(self, node: Node) -> Any:
        if node not in self._values:  # An input, or a cast that is to be put before its uses.
            is_number = node.meta is None
            self._values[node] = self._hints.get(node, 1.0) if is_number else self._blank(node.meta)
        return self._values[node]

    def _run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node not in self._values:
                self._values[node] = self._call(node)

    def _blank(self, meta: Meta | None) -> torch.Tensor | None:
        symbolic = self._recorder.inputs.symbolic
        if meta is None or symbolic is None:
            return meta.fake(self._mode) if meta else None
        return meta.fake(self._mode, lambda term: term if type(term) is int else symbolic.symbols.hint(term))

    def _call(self, node: Node) -> Any:
        if node.number is not None or (node.modes is None and node.effects.eager and node.meta is None):
            return node.number and node.number(1)
        operands = [*map(self.value, node.operands())]
        if is_part(node):
            return self._blank(node.meta) if operands[0] is None else operands[0][node.args[1]]
        args, kwargs = map_nodes((node.args, node.kwargs), self.value)
        if node.modes is None:
            is_known = is_size_arithmetic(node) or node.meta is not None
            return as_function(node.target)(*args, **kwargs) if is_known else None
        is_tracked = any(getattr(each, "requires_grad", False) for each in operands) and node.modes.grad
        is_view = not node.written and (node.alias is not None or node.meta is None)
        if not (is_tracked or is_view or node.effects.eager):
            autograd.bump_versions([self.value(each) for each in node.written])
            return self._blank(node.meta) if node.alias is None else self.value(node.alias)
        if not is_tracked and node.meta is not None and node.alias is None:
            return self._blank(node.meta)
        with node.modes.applied():
            if type(node.target) is Nested and node.target.function.__name__ == "checkpointed":
                return self._inlined(node, args[2:])
            return as_function(node.target)(*args, **kwargs)

    def _inlined(self, node: Node, operands: Sequence[Any]) -> list[Any]:
        (body,) = node.target.graphs
        self._values.update(zip(body.inputs, operands, strict=True))
        self._run(body.nodes)
        return [*map(self.value, body.outputs)]


def reached_by(outputs: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], list[Any]]:
    """The leaves in the history of `outputs`, and its nodes."""
    pending: list[Any] = [torch.autograd.graph.get_gradient_edge(each).node for each in outputs]
    seen: dict[Any, None] = {}
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen[node] = None
            pending += [following for following, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")], list(seen)
