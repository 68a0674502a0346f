"""A call that is traced whole, into a graph of its own, for an operation that takes graphs.

Such an operation may run its graph twice, never, or on other tensors than the trace had. So the call may
change nothing that existed before it, and its tensors may leave it only in its result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch

from graphlift.ir.graph import Graph, Input, Node, keep_unused, map_nodes
from graphlift.ir.metadata import Meta
from graphlift.tracing.breaks import NESTED_GRAPH
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_interpreter.extend import call_with
from graphlift_variables import Unsupported, Variable
from graphlift_variables.extend import RAISES, UNMODELLED, Raised, new_dict


class Subgraph:
    def __init__(self, tracer: TorchTracer, name: str) -> None:
        self._tracer, self._name = tracer, name
        self._nodes: list[Node] = []
        self._modes = tracer.recorder.modes.state
        self.stand_ins: list[Tensor] = []
        self.operands: dict[Node, Variable] = {}
        """The tensors and ints from outside that it uses."""

    def refusal(self, what: str) -> Unsupported:
        return Unsupported(NESTED_GRAPH, f"the function given to {self._name} {what}")

    def stand_in(self, meta: Meta) -> Tensor:
        """A tensor that the operation itself will give to the graph."""
        made = Tensor(self._tracer, torch.Tensor)
        made.known_meta, made.node = meta, Input(torch.Tensor, "given", meta)
        self.stand_ins.append(made)
        return made

    def trace(
        self,
        function: Variable,
        args: Sequence[Variable],
        kwargs: Mapping[str, Variable],
        *,
        needs_grad: bool = False,
    ) -> Variable:
        tracer, recorder = self._tracer, self._tracer.recorder
        if recorder.overrides.stack or recorder.overrides.kinds:
            raise self.refusal("may go through __torch_function__")
        seen: dict[Node, Variable] = {each.node: each for each in self.stand_ins if each.node}
        given, size, writes, outer = (
            set(seen),
            recorder.size,
            len(recorder.writes.storages),
            recorder.inputs.seen,
        )
        start = len(recorder.nodes)
        recorder.inputs.seen, recorder.size = seen, size + 1
        try:
            with recorder.modes.nested(needs_grad=needs_grad) as self._modes:
                call = tracer.wrap(call_with), function, new_dict(tracer, kwargs), *args
                result: Variable = tracer.call_sealed(*call)
        except Raised:
            raise Unsupported(RAISES, f"the function given to {self._name} raises") from None
        except Unsupported as cause:
            if cause.reason is not UNMODELLED:
                raise
            raise self.refusal(f"cannot be a graph: {cause.detail}") from None
        finally:
            recorder.inputs.seen, recorder.size = outer, size
        # The trace shares the nodes that work out sizes, so those stay outside.
        added = recorder.nodes[start:]
        self._nodes = [node for node in added if not recorder.is_size(node)]
        recorder.nodes[start:] = filter(recorder.is_size, added)
        self._find_operands(seen, given)
        older = [each.storage for each in (*self.stand_ins, *self.operands.values()) if type(each) is Tensor]
        if any(storage in older for storage in recorder.writes.storages[writes:]):
            raise self.refusal("changes a tensor from outside in place")
        return result

    def _find_operands(self, seen: Mapping[Node, Variable], given: set[Node]) -> None:
        used: list[Node] = []
        map_nodes([(node.args, node.kwargs) for node in self._nodes], used.append)
        own = set(self._nodes)
        for node in used:
            if node in own:
                continue
            if node not in seen or seen[node].is_pending:
                raise self.refusal("uses an input other than a tensor or an int, such as a float that varies")
            if type(tensor := seen[node]) is Tensor:
                tensor.node = node  # An operation that returns its operand has moved it inside.
            if node not in given:
                self.operands[node] = seen[node]

    def has_made(self, tensor: Tensor) -> bool:
        return tensor.node in self._nodes

    def graph(self, operands: Sequence[Variable], results: Sequence[Tensor]) -> Graph:
        """A graph that takes the stand-ins and then `operands`."""
        places = {id(value): node for node, value in self.operands.items()}
        inputs, renamed = [], {}
        for position, value in enumerate([*self.stand_ins, *operands]):
            meta = value.meta if type(value) is Tensor and value.meta.is_static else None
            inputs.append(Input(torch.Tensor if type(value) is Tensor else int, f"arg{position}", meta))
            renamed[places.get(id(value)) or getattr(value, "node", None)] = inputs[-1]
        outputs = [each.node for each in results if each.node]
        if not outputs:
            raise self.refusal("returns no new tensor")
        if keep_unused(self._nodes, outputs):
            raise self.refusal("has an operation that must run, though its result is not used")

        def rename(node: Node) -> Node:
            return renamed.get(node, node)

        for node in self._nodes:
            parts = node.args, node.kwargs, node.alias, node.written
            node.args, node.kwargs, node.alias, node.written = map_nodes(parts, rename)
        return Graph(inputs, self._nodes, [*map(rename, outputs)], self._modes)
