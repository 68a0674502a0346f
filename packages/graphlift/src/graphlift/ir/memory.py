"""Which nodes of a graph share memory, and which do no work of their own."""

from __future__ import annotations

from graphlift.ir.graph import Graph, Node, is_part, restated
from graphlift.ir.sizes import is_size_arithmetic


class Memory:
    def __init__(self, graph: Graph) -> None:
        self.root: dict[Node, Node] = {node: node for node in graph.inputs}
        """The node that made the memory which each node's result lies in."""
        self.operands: dict[Node, list[Node]] = {}
        self.parts: dict[Node, list[Node]] = {}
        for node in graph.nodes:
            self.root[node] = node if node.alias is None else self.root[node.alias]
            self.operands[node] = node.operands()
            if is_part(node):
                self.parts.setdefault(node.args[0], []).append(node)
        self.views = {node for node in graph.nodes if not is_part(node) and self._only_views(node)}
        """The calls that give nothing but other names for existing memory, and their parts."""
        self.views.update(part for node in list(self.views) for part in self.parts.get(node, ()))

    def _only_views(self, node: Node) -> bool:
        effects = node.effects
        if node.written or node.must_run or effects.eager or effects.gives_history or effects.differentiates:
            return False
        return node.target is restated or all(each.alias for each in self.parts.get(node, [node]))

    def is_untracked_view(self, node: Node) -> bool:
        """Whether it was made with grad mode off, of a tensor that requires a gradient."""
        if node not in self.views or node.meta is None or not node.meta.requires_grad:
            return False
        modes = (node.args[0] if is_part(node) else node).modes
        return modes is not None and not modes.grad and not node.effects.returns_operand

    def results(self, node: Node) -> list[Node]:
        """The nodes that stand for the tensors which a call gives."""
        if node.meta is not None:
            return [node]
        return [each for part in self.parts.get(node, ()) for each in self.results(part)]

    def does_work(self, node: Node) -> bool:
        return not (node in self.views or is_part(node) or is_size_arithmetic(node))
