"""Python's `random`. Each draw is a node, and its result a number that is known only when the graph runs."""

from __future__ import annotations

import random

from graphlift.ir.graph import Node
from graphlift.rules.rulebook import RULES
from graphlift.runtime.generators import draw_in_python
from graphlift.tracing.breaks import RANDOM_VALUE
from graphlift.tracing.pending import Pending
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Constant, Instance, Variable
from graphlift_variables.extend import Number, compute

_DRAWS = {"random": float, "normalvariate": float, "getrandbits": int, "_randbelow_with_getrandbits": int}
"""The other methods are traced down to these."""


def _register(method: str, kind: type) -> None:
    @RULES.call(getattr(random.Random, method))
    def rule(tracer: TorchTracer, generator: Variable, /, *args: Variable) -> Variable | None:
        generator, recorder, given = generator.force(), tracer.recorder, [each.force() for each in args]
        if type(generator) is not Instance or generator.kind is not random.Random or generator.source is None:
            return None
        if recorder.inputs.seen is not None or not _cannot_fail(tracer, method, given):
            return None
        tracer.before_recording()
        recorder.writes.generators.append(generator.source)
        operands = recorder.inputs.object_input(generator.source, generator.real), method
        node = Node(draw_in_python, (*operands, *map(recorder.numbers.operand, given)))
        recorder.numbers.add(node, kind, "Python draws a random number").must_run = True
        recorder.size += 1
        return Pending(tracer, kind, node, (RANDOM_VALUE, "Python needs the value of a random number"))


def _cannot_fail(tracer: TorchTracer, method: str, args: list[Variable]) -> bool:
    if not all(type(each) in (Constant, Number) and each.kind in (int, float) for each in args):
        return False
    if _DRAWS[method] is float:
        return len(args) == (0 if method == "random" else 2)
    if len(args) != 1 or args[0].kind is not int:
        return False
    is_positive = compute(tracer, "gt", [args[0], Constant(0)])
    return bool(is_positive.constant() if is_positive else args[0].constant() > 0)


for _method, _kind in _DRAWS.items():
    _register(_method, _kind)
