"""The nodes that read Python numbers from tensors, compute with them, and check them.

Those that no tensor operation needs are taken out of the graph in the end, and run after it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from graphlift.ir.graph import Effects, Input, Node
from graphlift.ir.sizes import INT_OPERATIONS
from graphlift.runtime import checks
from graphlift.tracing.breaks import TENSOR_DATA
from graphlift.tracing.inputs import Inputs
from graphlift.tracing.pending import Pending, PendingList
from graphlift.tracing.tensor import Storage, Tensor
from graphlift.tracing.writes import Writes
from graphlift_guards import OPERATIONS
from graphlift_interpreter.extend import FrameTracer
from graphlift_variables import Constant, Variable
from graphlift_variables.extend import Number, boolean, compute, new_list

MOST_LISTED = 512
"""The most numbers that a traced program may take out of one `tolist`."""
_HEAVIEST = 32
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_TESTS = frozenset({*_OPPOSITES, "bool", "not_", "isnan", "isinf", "isfinite"})
_TO_INT = frozenset({"int", "floor", "ceil", "trunc", "round"})
_ARITHMETIC = "Python computes with a number from a tensor"


class Numbers:
    def __init__(self, tracer: FrameTracer, nodes: list[Node], inputs: Inputs, writes: Writes) -> None:
        self._tracer, self._nodes, self._inputs, self._writes = tracer, nodes, inputs, writes
        self._pure: set[Node] = set()
        """Arithmetic that cannot fail."""
        self._readings: dict[Node, tuple[Storage, int]] = {}
        """Those that cannot fail, each with what it reads and how many writes came before it."""
        self._truths: dict[Node, Node] = {}
        """The tensor that each of these is the truth of."""

    def add(self, node: Node, kind: type | None, why: str | None, *, can_fail: bool = False) -> Node:
        node.number, node.scope = kind, self._tracer.call_path()
        node.effects, node.must_run = Effects(is_fallible=can_fail, eager=why), can_fail
        self._tracer.recorder.size += can_fail
        self._nodes.append(node)
        return node

    def _read(
        self, target: Any, name: str, tensors: Sequence[Tensor], kind: type | None, can_fail: bool
    ) -> Node:
        self._tracer.before_recording()
        self._tracer.before_reading()
        if can_fail:
            self._writes.before_failure(name)
        node = Node(target, tuple(map(self._inputs.operand, tensors)))
        if target in ("item", "tolist") and tensors[0].meta.requires_grad and tensors[0].source is None:
            node.args = (self._detached(tensors[0]),)
        for tensor in tensors:
            tensor.storage.was_read = True
        if not can_fail:
            self._readings[node] = tensors[0].storage, len(self._writes.storages)
        return self.add(node, kind, f"{name} gives Python numbers", can_fail=can_fail)

    def _detached(self, tensor: Tensor) -> Node:
        """A tensor that is only read needs no history outside the graph."""
        node = Node("detach", (tensor.node,), meta=tensor.meta.needing_grad(False))
        node.alias, node.effects = tensor.node, Effects(detaches=True)
        return self._tracer.recorder.append(node)  # type: ignore[no-any-return]

    def read(
        self, target: Any, name: str, tensors: Sequence[Tensor], kind: type, *, can_fail: bool
    ) -> Pending:
        """The number that `target` gives for `tensors`. Only what can fail may take several."""
        node = self._read(target, name, tensors, kind, can_fail)
        if target is bool and not can_fail:
            self._truths[node] = node.args[0]
        return Pending(self._tracer, kind, node, (TENSOR_DATA, f"{name} needs a tensor's data"))

    def listed(self, tensor: Tensor, kind: type) -> PendingList:
        tracer, terms = self._tracer, tensor.meta.sizes
        whole = self._read("tolist", "tolist()", [tensor], None, False)

        def part(node: Node, sizes: Sequence[int], born: int) -> Variable:
            if not sizes:
                node.number = kind
                return Pending(tracer, kind, node, (TENSOR_DATA, "tolist() needs a tensor's data"))
            items = [self._calculation(operator.getitem, (node, at), None) for at in range(sizes[0])]
            made = new_list(tracer, [part(item, sizes[1:], born) for item in items])
            made.born = born
            return made

        def resolve(born: int) -> Variable | None:
            sizes = [tracer.recorder.number(term) for term in terms]
            if any(size.is_pending for size in sizes) or self._inputs.seen is not seen:
                return None
            if (
                math.prod(max(getattr(size, "hint", None) or size.constant(), 1) for size in sizes)
                > MOST_LISTED
            ):
                return None
            return part(whole, [size.constant() for size in sizes], born)

        seen = self._inputs.seen
        return PendingList(tracer, whole, resolve)

    def _calculation(self, target: Any, args: tuple[Any, ...], kind: type | None) -> Node:
        node = self.add(Node(target, args), kind, _ARITHMETIC)
        self._pure.add(node)
        return node

    def operand(self, value: Any) -> Any:
        if type(value) is Constant:
            return value.value
        if type(value) is Pending:
            return self._inputs.pending(value)
        return self._inputs.float_input(value) if value.kind is float else self._inputs.int_operand(value)[0]

    def calculate(self, name: str, operands: Sequence[Any], *, simplifies: bool = True) -> Variable | None:
        """The operation `name` on numbers of which one is pending; None if the type of its result is too."""
        if not all(
            type(each) in (Pending, Number, Constant) and each.kind in (int, float, bool) for each in operands
        ):
            return None
        first = operands[0]
        if name == first.kind.__name__:
            return first  # type: ignore[no-any-return]
        if name in ("bool", "not_") and first.kind is int:
            return self.calculate(
                "ne" if name == "bool" else "eq", (first, Constant(0)), simplifies=simplifies
            )
        outcome = self._outcome(name, operands)
        if outcome is None:
            return None
        kind, can_fail = outcome
        args = tuple(map(self.operand, operands))
        expression = None if can_fail else _expression(name, operands)
        if kind is bool and expression and simplifies and self._inputs.symbolic is not None:
            decided = self._inputs.symbolic.symbols.decided(self._condition(expression))
            if decided is not None:
                return boolean(decided)
        weight = 1 + sum(getattr(each, "weight", 0) for each in operands)
        if can_fail:
            is_power = name == "pow"
            self._writes.before_failure(f"{name} of a number from a tensor", must_recover=is_power)
            node = Node(checks.power, (*args, kind is float)) if is_power else Node(OPERATIONS[name], args)
            self.add(node, kind, _ARITHMETIC, can_fail=True)
        elif kind is int and expression and weight <= _HEAVIEST:
            node = self.add(Node(INT_OPERATIONS[name], args), None, None)  # As for any other size.
            self._pure.add(node)
        else:
            node = self._calculation(pow if name == "pow" else OPERATIONS[name], args, kind)
        made = Pending(self._tracer, kind, node, next(each.cause for each in operands if each.is_pending))
        if expression and (kind is bool or node.number is None):
            made.expression, made.weight = expression, weight
        return made

    def _outcome(self, name: str, operands: Sequence[Any]) -> tuple[type, bool] | None:
        """The type of the result, and whether some values would make it raise."""
        kinds, last = {each.kind for each in operands}, operands[-1]
        widest = float if float in kinds else int
        if name in _TESTS:
            return bool, False
        if name in ("add", "sub", "mul", "neg", "abs"):
            return widest, False
        if name in ("truediv", "floordiv", "mod"):
            is_safe = type(last) is not Pending and (
                bool(last.value)
                if type(last) is Constant
                else compute(self._tracer, "bool", [last]).constant()  # type: ignore[union-attr]
            )
            return float if name == "truediv" else widest, not is_safe
        if name == "pow":
            return (int, False) if widest is int and _is_natural(last) else (widest, True)
        if name in ("min", "max"):
            return (last.kind, False) if len(kinds) == 1 else None
        if name in ("and_", "or_", "xor"):
            return None if widest is float else (bool if kinds == {bool} else int, False)
        if name == "round" and len(operands) == 2:
            return (widest, False) if _is_natural(last) else None
        if len(operands) > 1 or name == "invert":
            return None
        if name in _TO_INT:
            return int, widest is float
        return float, name not in ("float", "tanh")

    def _condition(self, expression: Any) -> Any:
        return OPERATIONS[expression[0]](*map(self._inputs.shapes().value_of, expression[1:]))

    def check(self, condition: Pending, expected: bool, *, is_assumed: bool = False) -> None:
        """The graph fails unless `condition` is `expected`. If `is_assumed`, later nodes rely on that."""
        self._writes.before_failure("a check", must_recover=True)
        operand = self._inputs.pending(condition)
        reading = self._readings.get(operand)
        tensor, seen = self._truths.get(operand), self._inputs.seen
        if tensor and reading and not self._writes.touch(*reading) and (seen is None or tensor in seen):
            operand = tensor
        node = self.add(Node(checks.require, (operand, expected)), None, "a check", can_fail=True)
        fact = None if is_assumed or self._inputs.seen is not None else condition.expression
        node.effects = node.effects._replace(is_check=not is_assumed and fact is None)
        if fact is not None:
            symbols = self._inputs.shapes().symbols
            symbols.assume(self._condition(fact if expected else (_OPPOSITES[fact[0]], *fact[1:])))
            symbols.settle()

    def move_out(self, outputs: Iterable[Node]) -> tuple[list[Node], list[Node]]:
        """Take what can run after the graph out of it. Gives those nodes, and the graph's new outputs."""
        wanted, is_size = dict.fromkeys(outputs), self._tracer.recorder.is_size
        if not self._pure and not self._readings:
            return [], list(wanted)
        needed: set[Node] = set()
        staying, late = [], []
        for node in reversed(self._nodes):
            is_pure = node in self._pure or (node.modes is None and is_size(node))
            is_spare = (is_pure or node in self._readings) and node not in needed
            if node in wanted and (is_pure or (is_spare and not self._writes.touch(*self._readings[node]))):
                late.append(node)
                del wanted[node]
                wanted.update(dict.fromkeys(node.operands()))
            if not is_spare or node in wanted:
                staying.append(node)
                needed.update(node.operands())
        self._nodes[:] = reversed(staying)
        given = {node for node in outputs if node.meta is not None}
        return late[::-1], [node for node in wanted if type(node) is not Input or node in given]


def _is_natural(value: Any) -> bool:
    return type(value) is Constant and value.kind is int and value.value >= 0


def _expression(name: str, operands: Sequence[Any]) -> Any:
    """What shape rules can know of this operation, if it is on ints."""
    if name == "not_" and (inner := operands[0].expression) is not None:
        return _OPPOSITES[inner[0]], *inner[1:]
    if any(each.kind is not int for each in operands) or (name in INT_OPERATIONS) == (name in _OPPOSITES):
        return None
    if len(operands) > 2:
        return None
    return name, *[each.value if type(each) is Constant else each.expression for each in operands]
