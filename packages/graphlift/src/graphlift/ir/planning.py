"""Turns a graph into a plan: a graph whose nodes are calls of pieces, and eager nodes between them.

Only tensors that own their memory come out of a piece. Views of them are made again by the plan itself, so
that aliases, versions and the histories of views are autograd's own.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from graphlift.ir.blocks import repeated_blocks
from graphlift.ir.cutting import Cuts, Stretch
from graphlift.ir.graph import Graph, Input, Node, identity, is_part, map_nodes, restated
from graphlift.ir.job import Job
from graphlift.ir.memory import Memory
from graphlift.ir.modes import State
from graphlift.ir.pieces import Gradient, Piece, PieceCall
from graphlift.ir.sizes import is_size_arithmetic, leaves_of_meta
from graphlift_guards.extend import fold_expression


class Plan(NamedTuple):
    graph: Graph
    """It has the inputs of the job's graph, and those of its outputs that are used."""
    eager: list[str]
    """Why each eager node is one."""


def plan(job: Job, *, shares_blocks: bool, refuses: Callable[[Node], str | None] = lambda node: None) -> Plan:
    """`refuses` says why the compiler at hand cannot take a node, if so."""
    memory = Memory(job.graph)
    # A gradient that has a history is compiled only if all of its backward pass lies in one piece.
    shares_blocks &= not any(node.effects.differentiates and node.args[-1] for node in job.graph.nodes)
    blocks = repeated_blocks(job.graph, memory) if shares_blocks else []
    refused = {node: why for node in job.graph.nodes if memory.does_work(node) and (why := refuses(node))}
    cuts = Cuts(job, memory, [edge for block in blocks for edge in block], refused)
    return Plan(_Planner(job.graph, memory, cuts).graph(), list(dict.fromkeys(cuts.eager.values())))


class _Copier:
    """Copies nodes into a new graph. Arithmetic on sizes is made again where it is first needed."""

    def __init__(self, outside: Callable[[Node], Node]) -> None:
        self.nodes: list[Node] = []
        self.made: dict[Node, Node] = {}
        self._outside = outside

    def find(self, node: Node) -> Node:
        same = identity(node)
        if same not in self.made:
            self.made[same] = self.add(same) if is_size_arithmetic(same) else self._outside(node)
        return self.made[same]

    def add(self, node: Node) -> Node:
        made = copy.copy(node)
        parts = map_nodes((node.args, node.kwargs, node.alias, node.written), self.find)
        made.args, made.kwargs, made.alias, made.written = parts
        self.made.setdefault(node, made)
        self.nodes.append(made)
        return made


class _Planner:
    def __init__(self, graph: Graph, memory: Memory, cuts: Cuts) -> None:
        self._graph, self._memory, self._cuts = graph, memory, cuts
        self._plan = _Copier(lambda node: node)
        self._plan.made.update({node: node for node in graph.inputs})
        root = memory.root
        self._observed = {root[node] for node in cuts.observed()}
        written = [(root[each], node) for node in graph.nodes for each in node.written]
        changed = {each for each, node in written if cuts.home.get(node) is not cuts.home.get(each)}
        self._exposed = self._observed | changed
        self._reach = self._find_reach()

    def _find_reach(self) -> dict[Node, int]:
        """For the memory that can get a gradient: a bit for each observed tensor that it could come from."""
        memory, root = self._memory, self._memory.root
        tracked = {root[node] for node in root if node.meta is not None and node.meta.requires_grad}
        attached = {root[node] for node in self._cuts.observed() if _may_get_gradient(node, tracked, memory)}
        own = {node: 1 << bit for bit, node in enumerate(attached)}
        reach = dict(own)
        for node in reversed(self._graph.nodes) if own else ():
            if node.modes is not None and node.modes.grad:
                bits = 0
                for each in (*memory.results(node), *node.written):
                    bits |= own.get(root[each]) or reach.get(root[each], 0)
                for each in memory.operands[node] if bits else ():
                    if each.meta is not None and each.meta.requires_grad and root[each] not in own:
                        reach[root[each]] = reach.get(root[each], 0) | bits
        return reach

    def graph(self) -> Graph:
        graph, plan, cuts, memory = self._graph, self._plan, self._cuts, self._memory
        for stretch in cuts.stretches:
            crossing = [node for node in stretch.nodes if node in cuts.crossing]
            if stretch.works:
                self._call(stretch, [node for node in crossing if node not in memory.views])
            for node in (*(each for each in crossing if each in memory.views), *stretch.following):
                plan.add(node)
        outputs = [*map(plan.find, graph.outputs[: len(graph.outputs) - graph.unused])]
        return Graph(graph.inputs, plan.nodes, outputs, graph.modes)

    def _call(self, stretch: Stretch, results: list[Node]) -> None:
        nodes, root = self._needed(stretch, results), self._memory.root
        if not nodes:
            return
        operands, graph = _outline(nodes, results, stretch.inference)
        piece = Piece(graph, self._gradients(nodes, results))
        exposed = [tuple(self._is_exposed(root[each]) for each in side) for side in (operands, results)]
        given = [*map(self._plan.find, operands)]
        for position, (node, taken) in enumerate(zip(operands, graph.inputs, strict=True)):
            if self._memory.is_untracked_view(identity(node)) and not self._tracks(nodes, node):
                given[position] = self._detached(given[position], taken)
        call = Node(PieceCall(piece, *exposed), tuple(given))
        needs_grad = any(piece.gradients)
        call.modes = self._graph.modes._replace(inference=stretch.inference)
        call.modes = call.modes._replace(grad=True) if needs_grad else call.modes
        self._plan.nodes.append(call)
        for position, node in enumerate(results):
            self._plan.made[node] = Node(operator.getitem, (call, position), meta=node.meta)
            self._plan.nodes.append(self._plan.made[node])
            if node.effects.views_its_own and node in self._observed and not self._tracks(nodes, node):
                self._as_view(node, call.modes)

    def _as_view(self, node: Node, modes: State) -> None:
        """Autograd records a write to a view in another way. No gradient may come from within the piece."""
        view = Node(operator.getitem, (self._plan.made[node], ...), meta=node.meta)
        view.modes, self._plan.made[node] = modes, view
        self._plan.nodes.append(view)

    def _tracks(self, nodes: list[Node], operand: Node) -> bool:
        users = (node for node in nodes if identity(operand) in map(identity, self._memory.operands[node]))
        return any(node.modes is not None and node.modes.grad for node in users)

    def _detached(self, view: Node, taken: Input) -> Node:
        """Once its base has been written, autograd refuses any question about such a view."""
        assert taken.meta is not None
        taken.meta = taken.meta.needing_grad(False)
        made = Node("detach", (view,), meta=taken.meta)
        self._plan.nodes.append(made)
        return made

    def _is_exposed(self, root: Node) -> bool:
        return root in self._exposed or root not in self._cuts.home

    def _needed(self, stretch: Stretch, results: list[Node]) -> list[Node]:
        """The nodes of the stretch but for views that only others use, and calls that change nothing."""
        memory, live, nodes = self._memory, set(results), []
        for node in reversed(stretch.nodes):
            is_only_a_name = node.target is restated or (
                node.effects.returns_operand and node in memory.views
            )
            if (node in live or node.written or (node.must_run and not is_part(node))) and not is_only_a_name:
                nodes.append(node)
                live.update(map(identity, memory.operands[node]))
        return nodes[::-1]

    def _gradients(self, nodes: list[Node], results: list[Node]) -> tuple[Gradient | None, ...]:
        memory, groups = self._memory, dict[object, int]()
        used = {
            memory.root[each]
            for node in nodes
            if node.modes is not None and node.modes.grad and node not in memory.views
            for each in memory.operands[node]
            if each not in node.written
        }
        gradients: list[Gradient | None] = []
        for node in results:
            is_observed, reach = node in self._observed, self._reach.get(node)
            group = groups.setdefault(node if is_observed else reach, len(groups)) if reach else None
            gradients.append(None if group is None else Gradient(group, is_observed and node in used))
        return tuple(gradients)


def _may_get_gradient(node: Node, tracked: set[Node], memory: Memory) -> bool:
    """A detached alias of a tensor leads no gradient to it, unless a write gives it a history of its own."""
    is_detached = node.effects.detaches and node.meta is not None and not node.meta.requires_grad
    return memory.root[node] in tracked and not (is_detached and node in memory.views)


def _outline(nodes: list[Node], results: list[Node], inference: bool) -> tuple[list[Node], Graph]:
    """What the nodes take from outside, and a graph of their own."""
    operands: list[Node] = []
    inputs: list[Input] = []

    def restate(meta: Any) -> Any:
        if not leaves_of_meta(meta):
            return meta
        return meta.mapped(lambda size: fold_expression(size, copier.find, lambda *parts: parts))

    def take(node: Node) -> Node:
        kind = torch.Tensor if node.meta is not None else node.number or node.target
        made = Input(kind, "", restate(node.meta))
        if type(node) is Input:
            made.is_size, made.is_weight = node.is_size, node.is_weight
        made.name = f"arg{len(inputs)}"
        operands.append(node)
        inputs.append(made)
        return made

    copier = _Copier(take)
    for node in nodes:
        made = copier.add(node)
        made.meta = restate(node.meta)
        if node.modes is not None and node.modes.autocast:  # Run as it is, it must cast as its kernels do.
            made.modes = node.modes._replace(caches_casts=False)
    for leaf in {leaf for node in (*inputs, *copier.nodes) for leaf in leaves_of_meta(node.meta)}:
        if type(leaf) is Input and operands[inputs.index(leaf)].number:
            leaf.is_size = True
    modes = State(not inference, inference, ())
    return operands, Graph(inputs, copier.nodes, [*map(copier.find, results)], modes)
