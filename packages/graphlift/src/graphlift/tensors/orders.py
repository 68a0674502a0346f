"""What a segment asks of the compiler, as plain data. A stored segment asks again in each process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from graphlift.tensors.compiling import Compiler
from graphlift.tensors.graph import Graph
from graphlift.tensors.runner import Hazards, Runner, float_tensor
from graphlift_guards import OPERATIONS, Check, Expression
from graphlift_guards.expressions import terms_of
from graphlift_sources import Source


class Order(NamedTuple):
    graph: Graph
    origins: Sequence[Expression]
    """Where each input of the graph comes from."""
    hazards: Hazards
    context: object
    as_is: bool

    def place(self, compiler: Compiler, inputs: Sequence[Any]) -> tuple[Runner, list[Expression]]:
        return compiler.compile(
            self.graph, inputs, self.origins, self.hazards, self.context, as_is=self.as_is
        )

    def inputs_for(self, values: Any) -> list[Any]:
        """The graph's inputs, for a point's values that pass the segment's guards."""
        terms = [term for origin in self.origins for term in terms_of(origin)]
        sources = [term for term in terms if isinstance(term, Source)]
        known = dict(zip(map(id, sources), Check([], sources)(values) or (), strict=True))
        for term in terms:
            if type(term) is tuple:
                known[id(term)] = OPERATIONS[term[0]](*[known.get(id(each), each) for each in term[1:]])
        found = zip(
            self.graph.inputs, [known.get(id(origin), origin) for origin in self.origins], strict=True
        )
        return [float_tensor(value) if node.target is float else value for node, value in found]
