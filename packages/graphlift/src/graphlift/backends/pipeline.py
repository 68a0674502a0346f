"""The compiler behind `aot_eager` and `inductor`: plan, find or compile each piece, link."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphlift.backends.kernels.catalogue import Catalogue, Shelf, Wanted
from graphlift.backends.kernels.compilers import KernelCompiler
from graphlift.backends.linking import Linked, orders_for
from graphlift.backends.protocols import Abilities, Executable
from graphlift.compat import higher_order, names, targets
from graphlift.ir.graph import Graph, Nested, Node
from graphlift.ir.job import Job, Recovery
from graphlift.ir.planning import plan


class Draft:
    """A job that has been planned, with the graphs inside its eager nodes."""

    def __init__(self, compiler: Pipeline, job: Job, examples: Sequence[Any]) -> None:
        self._job, self._catalogue = job, compiler.catalogue
        self._plan = plan(job, shares_blocks=compiler.shares_blocks, refuses=compiler.refuses)
        self._own = self._catalogue.wanted(orders_for(self._plan, examples))
        self._bodies = {
            node: [
                Draft(compiler, _as_job(each, job), [None] * len(each.inputs)) for each in node.target.graphs
            ]
            for node in self._plan.graph.nodes
            if type(node.target) is Nested
            and not _is_transform(node)
            and all(map(_is_static, node.target.graphs))
        }

    def wanted(self) -> list[Wanted]:
        inner = (each for drafts in self._bodies.values() for draft in drafts for each in draft.wanted())
        return [*self._own, *inner]

    def link(self) -> Linked:
        """The catalogue must know all that is `wanted`."""
        codes = [self._catalogue.find(each) for each in self._own]
        others = {
            node: _with_bodies(node, [each.link().run for each in drafts])
            for node, drafts in self._bodies.items()
        }
        found = [each for each in codes if each is not None]
        is_recorded = self._catalogue.compiler.records_launches
        return Linked(self._job, self._plan, found, others, is_recorded=is_recorded)


class _Body:
    """Stands for the module of a graph inside a graph."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self.forward = run

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)


def _with_bodies(node: Node, runs: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    function, bodies = node.target.function, [*map(_Body, runs)]
    return lambda *args, **kwargs: function(*bodies, *args, **kwargs)


def _is_transform(node: Node) -> bool:
    """Such an operation gives its graphs tensors that no compiled kernel can read."""
    return node.target.function in higher_order.TRANSFORMS


def _is_static(graph: Graph) -> bool:
    """Whether a graph inside a graph has metadata for every tensor, which it has only for fixed sizes."""
    return all(node.meta is not None for node in graph.inputs)


def _as_job(body: Graph, outer: Job) -> Job:
    return Job(body, Recovery(is_possible=outer.recovery.is_possible), outer.settings)


class Pipeline:
    def __init__(
        self, kernels: KernelCompiler, shelf: Shelf | None = None, *, shares_blocks: bool = True
    ) -> None:
        self.abilities = Abilities(is_slow=kernels.is_slow)
        self.catalogue = Catalogue(kernels, shelf)
        self.shares_blocks = shares_blocks and not kernels.records_launches

    def refuses(self, node: Node) -> str | None:
        """The backward of a custom operator is Python that no key could cover, so autograd calls it."""
        is_custom = isinstance(node.target, names.OPERATOR_TYPES) and targets.name_of(node.target) is None
        if not is_custom or self.catalogue.compiler.records_launches or not (node.modes and node.modes.grad):
            return None
        has_history = any(each.meta is not None and each.meta.requires_grad for each in node.operands())
        return f"{node.target} has a backward of its own" if has_history else None

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        draft = Draft(self, job, examples)
        self.catalogue.compile(draft.wanted())
        return draft.link()
