"""Joins a plan and the code of its pieces into something to call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphlift.backends.glue import glue
from graphlift.backends.kernels.artifacts import Order, Refusal
from graphlift.backends.kernels.catalogue import holds
from graphlift.backends.protocols import Notes
from graphlift.ir.export import as_function, on_demand
from graphlift.ir.graph import Input, Nested, Node
from graphlift.ir.job import Job
from graphlift.ir.pieces import PieceCall
from graphlift.ir.planning import Plan
from graphlift.runtime.overlap import unless_overlapping
from graphlift.runtime.pieces import PieceRunner
from graphlift.runtime.replay import Eagerly
from graphlift.runtime.wiring import Code
from graphlift_guards import Expression
from graphlift_guards.extend import fold_expression, leaves_of

_LIKELY_SIZE = 64
"""What a size that depends on data is compiled for."""


def piece_calls(plan: Plan) -> list[Node]:
    return [node for node in plan.graph.nodes if type(node.target) is PieceCall]


def orders_for(plan: Plan, examples: Sequence[Any]) -> list[Order]:
    ints = {
        node: value for node, value in zip(plan.graph.inputs, examples, strict=True) if node.target is int
    }
    return [
        (call.target.piece, [_LIKELY_SIZE if each.number is int else ints.get(each) for each in call.args])
        for call in piece_calls(plan)
    ]


class Linked:
    """An `Executable`. `codes` has an entry for each call of a piece; `others` replaces other targets."""

    def __init__(
        self,
        job: Job,
        plan: Plan,
        codes: Sequence[Code | Refusal],
        others: dict[Node, Callable[..., Any]],
        *,
        is_recorded: bool,
    ) -> None:
        self._is_recorded = is_recorded
        self._eager_kernels = dict.fromkeys(plan.eager)
        self._conditions: dict[Expression, None] = {}
        self._shared = len(codes) - len(set(map(id, codes)))
        callees = {node: as_function(node.target) for node in plan.graph.nodes if type(node.target) is Nested}
        callees |= others
        for call, code in zip(piece_calls(plan), codes, strict=True):
            callees[call] = self._callee(call, code)
        instead = functools.partial(
            self._noting, "inputs that a graph writes to share memory", on_demand(job.graph)
        )
        self.run = unless_overlapping(job, glue(plan.graph, callees), instead)

    @property
    def conditions(self) -> Sequence[Expression]:
        return list(self._conditions)

    def notes(self) -> Notes:
        return Notes(list(self._eager_kernels), self._shared)

    def _noting(self, why: str, function: Callable[..., Any], *arguments: Any) -> Any:
        self._eager_kernels[why] = None
        return function(*arguments)

    def _callee(self, call: Node, code: Code | Refusal) -> Callable[[list[Any]], Any]:
        eagerly = Eagerly(call.target.piece)
        if isinstance(code, Refusal):
            self._eager_kernels[code.why] = None
            return eagerly
        note = self._eager_kernels.setdefault
        run = PieceRunner(call.target, code, eagerly, note, is_recorded=self._is_recorded).run
        on_data = []
        for condition in code.wiring.conditions:
            restated = fold_expression(condition, lambda at: call.args[int(at)], lambda *parts: parts)
            if all(type(leaf) is Input for leaf in leaves_of(restated)):
                self._conditions[restated] = None
            else:
                on_data.append(condition)
        if not on_data:
            return run
        instead = functools.partial(self._noting, "a size that depends on data is a special case", eagerly)
        return lambda inputs: run(inputs) if holds(on_data, inputs) else instead(inputs)
