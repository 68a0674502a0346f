"""Decides where a graph is cut, and which of its nodes run eagerly between the cuts.

A stretch between two cuts is safe to compile as a pure function: it gives new tensors, and writes to outside
memory only through one input, where autograd does not look.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from graphlift.ir.confined import Confined
from graphlift.ir.graph import Input, Nested, Node, identity, is_part
from graphlift.ir.job import Job
from graphlift.ir.memory import Memory
from graphlift.ir.sizes import is_size_arithmetic, leaves_of_meta


@dataclass(eq=False)
class Stretch:
    nodes: dict[Node, None] = field(default_factory=dict)
    following: list[Node] = field(default_factory=list)
    """The eager nodes after it."""
    works: bool = False
    is_fallible: bool = False
    inference: bool = False
    entries: dict[Node, set[Node]] = field(default_factory=dict)
    """For outside memory, by its root: the tensors through which the stretch reaches it."""
    written: set[Node] = field(default_factory=set)

    def entry(self, node: Node) -> Node:
        """The tensor from outside that `node` is a view of, or else the one that made its memory."""
        while node in self.nodes and node.alias is not None:
            node = node.alias
        return identity(node)


class Cuts:
    """`starts` are positions where a stretch must begin, and `refused` are nodes that must run eagerly."""

    def __init__(self, job: Job, memory: Memory, starts: Iterable[int], refused: dict[Node, str]) -> None:
        self._job, self._graph, self._memory = job, job.graph, memory
        self._starts = {job.graph.nodes[position] for position in starts if position < len(job.graph.nodes)}
        inputs, recovery = job.graph.inputs, job.recovery
        self._uncopied = {inputs[position] for position in (*recovery.rewritten, *recovery.watched)}
        self._confined = Confined(job.graph, memory)
        self.eager = {node: why for node in job.graph.nodes if (why := self._objection(node))} | refused
        self.eager |= dict.fromkeys(
            self._views_without_history(), "a view from no_grad is used with grad mode on"
        )
        self.stretches: list[Stretch] = []
        self.home: dict[Node, Stretch] = {}
        self.crossing: set[Node] = set()
        """The nodes of stretches that are needed outside their own."""
        self._cut()
        while self._mend():
            self._cut()

    def _objection(self, node: Node) -> str | None:
        effects = node.effects
        if (
            (effects.eager and node not in self._confined.tensors)
            or effects.acts_outside
            or effects.is_check
            or node.number
        ):
            return effects.eager or "an operation acts on more than tensors"
        if type(node.target) is Nested:
            inner = (each for graph in node.target.graphs for each in graph.nodes)
            if why := next(filter(None, map(self._objection, inner)), None):
                return why
        if effects.is_fallible and not self._job.recovery.is_possible:
            return "an operation can fail after work that cannot be taken back"
        if effects.is_fallible and any(
            self._memory.root.get(each) in self._uncopied for each in node.written
        ):
            return "an operation can fail half way through a write to a large input"
        if effects.writes_history and any(map(_is_detached, node.written)):
            return "a detached alias is given a history"
        return None

    def _views_without_history(self) -> Iterator[Node]:
        """Such a view requires a gradient, and so do the results of using it, but it passes none on."""
        for node in self._graph.nodes:
            for each in map(identity, self._memory.operands[node] if node.modes and node.modes.grad else ()):
                if self._memory.is_untracked_view(each):
                    yield each.args[0] if is_part(each) else each

    def _cut(self) -> None:
        stretch = Stretch()
        self.stretches, self.home, placed = [stretch], {}, set[Node]()
        checks: list[Node] = []

        def close(*following: Node) -> Stretch:
            stretch.following += [*checks, *following]
            checks.clear()
            self.stretches.append(Stretch())
            return self.stretches[-1]

        for node in self._graph.nodes:
            if node in placed or is_size_arithmetic(node):
                continue
            if node in self._starts and not is_part(node):
                stretch = close()
            if self._memory.does_work(node) and node not in self.eager:
                if stretch.works and not self._fits(stretch, node):
                    stretch = close()
                if why := self._conflict(stretch, node):
                    self.eager[node] = why
            if node.effects.is_check and self._job.recovery.is_possible and node.number is None:
                checks.append(node)
                stretch.is_fallible = True
            elif node in self.eager:
                family = [node, *self._descendants(node)]
                placed.update(family)
                stretch = close(*family)
            else:
                self._add(stretch, node)
        stretch.following += checks

    def _descendants(self, node: Node) -> Iterator[Node]:
        for part in self._memory.parts.get(node, ()):
            yield part
            yield from self._descendants(part)

    def _outside(self, stretch: Stretch, tensors: Collection[Node]) -> Iterator[tuple[Node, Node]]:
        """The root and the entry of each that lies in outside memory."""
        for tensor in tensors:
            if tensor.meta is not None and (root := self._memory.root[tensor]) not in stretch.nodes:
                yield root, stretch.entry(tensor)

    def _fits(self, stretch: Stretch, node: Node) -> bool:
        if node.modes is not None and node.modes.inference != stretch.inference:
            return False
        written = {root for root, _ in self._outside(stretch, node.written)}
        if stretch.is_fallible and not written.isdisjoint(self._uncopied):
            return False
        return all(
            stretch.entries.get(root, {entry}) == {entry}
            for root, entry in self._outside(stretch, self._memory.operands[node])
            if root in written or root in stretch.written
        )

    def _conflict(self, stretch: Stretch, node: Node) -> str | None:
        written = {root for root, _ in self._outside(stretch, node.written)}
        if not written:
            return None
        if node.effects.writes_history:
            return "a write gives a history to a tensor from outside the compiled part"
        reached = [
            pair for pair in set(self._outside(stretch, self._memory.operands[node])) if pair[0] in written
        ]
        return "an operation reads memory that it writes" if len(reached) > len(written) else None

    def _add(self, stretch: Stretch, node: Node) -> None:
        if self._memory.does_work(node):
            for root, entry in self._outside(stretch, self._memory.operands[node]):
                stretch.entries.setdefault(root, set()).add(entry)
            stretch.written.update(root for root, _ in self._outside(stretch, node.written))
            stretch.is_fallible |= node.effects.is_fallible
            stretch.works, stretch.inference = True, bool(node.modes and node.modes.inference)
        stretch.nodes[node], self.home[node] = None, stretch

    def observed(self) -> list[Node]:
        """The tensors whose place in autograd the program can get at."""
        graph = self._graph
        lookers = [node for node in self.eager if not (node.number or node.effects.is_check)]
        given = [each for node in lookers for each in self._memory.operands[node] if each.meta is not None]
        return [*map(identity, (*graph.outputs[: len(graph.outputs) - graph.unused], *given))]

    def _mend(self) -> bool:
        """Adds the cuts and the eager nodes that only the whole cutting shows to be needed."""
        before, memory, graph = len(self._starts) + len(self.eager), self._memory, self._graph
        self._find_crossing()
        for node, tensor in self._confined.tensors.items():
            is_apart = any(
                self.home.get(each) is not self.home.get(node) for each in (tensor, memory.root[node])
            )
            if is_apart or (node in self._confined.stay_inside and tensor in self.crossing):
                self.eager.setdefault(node, node.effects.eager or "")
        for node in self._views_before_writes():
            self.eager[node.args[0] if is_part(node) else node] = "a view is kept after a write"
        for node in self.crossing:
            if node.alias is not None and node not in memory.views:
                self.eager[node.args[0] if is_part(node) else node] = "its result is both new and an alias"
                if is_part(node) and node.args[0].effects.gives_history:
                    self.eager[node.args[0]] = "the result of an autograd.Function is kept"
        watched = {node for node in self.observed() if node in memory.views and _requires_grad(node)}
        since_cut: set[Node] = set()
        for node in graph.nodes:
            stretch = self.home.get(node)
            if node in watched:
                since_cut.add(node)
            if stretch is None or not memory.does_work(node):
                continue
            if node.effects.differentiates and not self._has_whole_history(stretch, node):
                self.eager[node] = "the backward pass runs through several compiled parts"
            if since_cut and node.modes and node.modes.grad and self._uses(stretch, node, since_cut):
                self._starts.add(node)  # A gradient must pass through the real view.
                since_cut.clear()
        return len(self._starts) + len(self.eager) > before

    def _views_before_writes(self) -> Iterator[Node]:
        """Those that autograd treats otherwise for a later write, so that they cannot be made after it."""
        memory, observed = self._memory, set(self.observed())
        changed: set[Node] = set()
        has_changed_input = False  # Another may count its writes with it, though they share no element.
        for node in reversed(self._graph.nodes):
            if node in observed and node in memory.views and _requires_grad(node):
                root = memory.root[node]
                if root in changed or (has_changed_input and type(root) is Input):
                    chain = [*self._views_under(node)]
                    if any(is_part(each) or memory.is_untracked_view(each) for each in chain) or (
                        not observed.isdisjoint(chain[1:])
                    ):
                        yield node
            for each in node.written:
                changed.add(memory.root[each])
                has_changed_input |= type(memory.root[each]) is Input

    def _views_under(self, view: Node) -> Iterator[Node]:
        while view.alias is not None and view in self._memory.views:
            yield view
            view = identity(view.alias)

    def _find_crossing(self) -> None:
        graph, memory = self._graph, self._memory
        pending = list(graph.outputs[: len(graph.outputs) - graph.unused])
        for node in graph.nodes:
            home = self.home.get(node)
            pending += [each for each in memory.operands[node] if self.home.get(identity(each)) is not home]
            pending += leaves_of_meta(node.meta)
        kept = graph.outputs[len(graph.outputs) - graph.unused :]
        # What leads to an unused write may be noticed, even if the write cannot.
        is_noticeable = any(node.effects.is_random or node.effects.is_fallible for node in graph.nodes)
        pending += [
            memory.root[node]
            for node in kept
            if node not in self.eager and (is_noticeable or not node.written)
        ]
        self.crossing = set()
        while pending:
            node = identity(pending.pop())
            if node in self.home and node not in self.crossing:
                self.crossing.add(node)
                if node in memory.views:
                    pending += memory.operands[node]

    def _uses(self, stretch: Stretch, node: Node, views: set[Node]) -> bool:
        for operand in self._memory.operands[node]:
            view: Node | None = operand
            while view is not None and view in stretch.nodes:
                if view in views:
                    return True
                view = view.alias
        return False

    def _has_whole_history(self, stretch: Stretch, node: Node) -> bool:
        """Whether all that lies between the starts of a backward pass and its leaves is in `stretch`."""
        ends = set(map(identity, node.args[1]))
        pending, seen = list(node.args[0]), set[Node]()
        writers = [each for each in stretch.nodes if each.effects.writes_history]
        pending += writers
        while pending:
            each = pending.pop()
            if each in seen or identity(each) in ends or (each.meta is not None and not _requires_grad(each)):
                continue
            seen.add(each)
            if type(each.target) is Nested:
                return False
            if each in stretch.nodes:
                pending += self._memory.operands[each]
            elif each.meta is not None and any(map(_requires_grad, self._sources(identity(each)))):
                return False
        return True

    def _sources(self, node: Node) -> list[Node]:
        return self._memory.operands.get(node.args[0] if is_part(node) else node, [])


def _requires_grad(node: Node) -> bool:
    return node.meta is not None and node.meta.requires_grad


def _is_detached(node: Node | None) -> bool:
    while node is not None and not node.effects.detaches:
        node = node.alias
    return node is not None
