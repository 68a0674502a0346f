"""Operations whose operands or results have sizes that depend on data.

Such a size is a symbol with no value, which a node reads from the tensor that first has it. What torch's
shape rules take for granted of it, the graph checks. Where they cannot do without it, the segment ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from graphlift.compat import facts, symbols
from graphlift.ir.graph import Node
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.breaks import DATA_SHAPE, TENSOR_DATA
from graphlift.tracing.inference import infer
from graphlift.tracing.inputs import Inputs
from graphlift.tracing.modes import Modes
from graphlift.tracing.numbers import Numbers
from graphlift.tracing.pending import Pending
from graphlift.tracing.signatures import Signature, results_in
from graphlift.tracing.tensor import Tensor
from graphlift.tracing.writes import Writes
from graphlift_guards.extend import fold_expression
from graphlift_interpreter.extend import Cut, FrameTracer
from graphlift_variables import Constant, Unsupported, Variable
from graphlift_variables.extend import Number, compute, exact_items

_NEEDED = DATA_SHAPE, "a size that depends on a tensor's data is needed"


class DataShapes:
    def __init__(self, tracer: FrameTracer, inputs: Inputs, numbers: Numbers, writes: Writes) -> None:
        self._tracer, self._inputs, self._numbers, self._writes = tracer, inputs, numbers, writes
        self._counts: dict[Tensor, tuple[Any, int]] = {}
        """How many elements of each mask are true, and how many writes there were before that was read."""
        self._shapes = inputs.shapes()
        self._symbols = self._shapes.symbols

    def infer(self, target: Any, arguments: Arguments, modes: Modes) -> Signature:
        depends = arguments.is_opaque or bool(arguments.data_symbols())
        if (depends or arguments.reads_data) and self._inputs.seen is not None:
            raise Unsupported(
                DATA_SHAPE, f"{arguments.name} depends on a tensor's data, in a graph of its own"
            )
        if arguments.reads_data:
            self._tracer.before_reading()
        try:
            try:
                signature = infer(target, arguments, modes)
                if depends or arguments.reads_data:
                    self._admit(arguments.name, signature)
            finally:
                self._check_assumptions()
        except Unsupported as refusal:
            if not depends or (refusal.reason in (TENSOR_DATA, DATA_SHAPE) and not arguments.reads_data):
                raise
            raise Cut(refusal.reason, refusal.detail) from None
        return signature

    def _admit(self, name: str, signature: Signature) -> None:
        """Refuses sizes that no node could compute."""
        written = [term for _, meta in signature.written for term in (*meta.sizes, *meta.strides)]
        if any(map(self._symbols.is_unbound, written)):
            raise Unsupported(DATA_SHAPE, f"{name} gives a tensor a shape that depends on data")
        for result in results_in(signature.result):
            for term in (*result.meta.sizes, *result.meta.strides):
                if not self._symbols.is_unbound(term):
                    self._expression(term)

    def _expression(self, term: Any) -> Any:
        try:
            return self._symbols.expression(term)
        except symbols.Inexpressible:
            raise Cut(*_NEEDED) from None

    def _check_assumptions(self) -> None:
        for term in self._symbols.assumptions():
            condition = self.number(term)
            assert type(condition) is Pending
            self._numbers.check(condition, True, is_assumed=True)
        self._symbols.settle()

    def number(self, term: Any) -> Variable:
        """What Python code sees of a term that depends on data."""
        tracer = self._tracer

        def leaf(origin: Any) -> Variable:
            if type(origin) is not Node:
                return Number(tracer, origin, origin.fetch(tracer.arguments))
            return Pending(tracer, int, origin, _NEEDED)

        def apply(name: str, *parts: Any) -> Variable:
            operands = [part if isinstance(part, Variable) else Constant(part) for part in parts]
            if any(each.is_pending for each in operands):
                made = self._numbers.calculate(name, operands, simplifies=False)
            else:
                made = compute(tracer, name, operands)
            if made is None:
                raise Cut(*_NEEDED)
            return made

        if self._symbols.is_unbound(term):
            raise Cut(*_NEEDED)
        made: Variable = fold_expression(self._expression(term), leaf, apply)
        return made

    def bind(self, result: Variable, name: str, operands: Sequence[Tensor]) -> None:
        """Read each size that a shape rule has made up from the real result."""
        tensors, bound = _tensors_in(result), dict[Any, Any]()
        made_up = {term for each in tensors for term in each.meta.sizes if self._symbols.is_unbound(term)}
        mask = _only_mask(name, operands) if len(made_up) == 1 and min(made_up, key=str).is_Symbol else None
        if mask in self._counts and not self._writes.touch(mask.storage, self._counts[mask][1]):
            bound = dict.fromkeys(made_up, self._counts[mask][0])

        def read(tensor: Tensor, method: str, dim: int, term: Any) -> Any:
            if not self._symbols.is_unbound(term):
                return term
            if term not in bound and self._symbols.is_unbound(term.xreplace(bound)):
                why = f"the shape of the result of {name} depends on data"
                node = self._numbers.add(Node(method, (tensor.node, dim)), int, why)
                bound[term] = self._shapes.size_from_data(node)
            restated = term.xreplace(bound)
            self._expression(restated)
            return restated

        for tensor in tensors:
            meta = tensor.meta
            if any(map(self._symbols.is_unbound, (*meta.sizes, *meta.strides))):
                sizes = tuple([read(tensor, "size", *each) for each in enumerate(meta.sizes)])
                strides = tuple([read(tensor, "stride", *each) for each in enumerate(meta.strides)])
                assert tensor.node is not None
                tensor.node.meta = tensor.known_meta = meta.with_layout(sizes, strides)
        if mask is not None:
            self._counts[mask] = bound[made_up.pop()], len(self._writes.storages)


def _only_mask(name: str, operands: Sequence[Tensor]) -> Tensor | None:
    is_alone = name in facts.COUNT_MASK and len(operands) == 1 + ("getitem" in name)
    return operands[-1] if is_alone and operands[-1].meta.dtype is torch.bool else None


def _tensors_in(value: Variable) -> Sequence[Tensor]:
    if type(value) is Tensor:
        return [value]
    return [tensor for item in exact_items(value) or () for tensor in _tensors_in(item)]
