"""`record_function`. While nothing is profiling, a range costs nothing and shows nowhere."""

from __future__ import annotations

from torch.autograd.profiler import record_function

from graphlift.compat import names, profiler
from graphlift.ir.graph import Effects, Node
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.recorder import TorchTracer
from graphlift_effects import Emitter
from graphlift_variables import Instance, Unsupported, Variable
from graphlift_variables.extend import NONE

_MARKS = Effects(eager="a range is being profiled")


class _Range(Variable):
    """If the graph does not open it, that is done only for code that outlasts the graph."""

    __slots__ = ("born", "is_open", "label", "node", "tracer")
    kind = profiler.Range

    def __init__(self, tracer: TorchTracer, label: tuple[Variable, Variable]) -> None:
        self.tracer, self.label, self.born, self.is_open = tracer, label, tracer.steps, True
        self.node: Node | None = None

    def create(self, out: Emitter) -> str:
        if self.node is not None:
            return self.tracer.recorder.output_of(self.node, out)
        make = profiler.open_range if self.is_open else profiler.past_range
        return f"{out.constant(make)}({out.values(self.label)})"


def _mark(tracer: TorchTracer, function: object, args: tuple[object, ...]) -> Node:
    node = tracer.recorder.append(Node(function, args))
    node.effects, node.must_run = _MARKS, True
    return node


@RULES.call(record_function.__enter__)
def _enter(tracer: TorchTracer, manager: Variable, /) -> Variable:
    manager = manager.force()
    assert isinstance(manager, Instance)
    fields = manager.namespace()
    made = _Range(tracer, (fields.get("name"), fields.get("args")))
    if made.label[0].kind is not str or made.label[1].kind not in (str, type(None)):
        raise Unsupported(TORCH_RUNTIME, "a profiled range is not named by a string")
    # The ranges of torch's optimizers are about calls that a compiled step does not make.
    is_torchs = str(tracer.frame.scope.real.get("__name__")).startswith(names.OPTIMIZERS)
    if not is_torchs and tracer.recorder.inputs.seen is None and tracer.recorder.modes.read(profiler.is_on):
        made.node = _mark(tracer, profiler.open_range, tuple(each.constant() for each in made.label))
    fields.set("record", made)
    return manager


@RULES.call(record_function.__exit__)
def _exit(tracer: TorchTracer, manager: Variable, /, *details: Variable) -> Variable:
    fields = manager.force().namespace()  # type: ignore[attr-defined]
    held = fields.get("record")
    if not fields.get("run_callbacks_on_exit").is_singleton(True) or held.is_singleton(None):
        raise Unsupported(TORCH_RUNTIME, "a profiled range is left in another way")
    if type(held) is not _Range:
        tracer.write(profiler.close_range, held.force())
    elif held.node is not None:
        _mark(tracer, profiler.close_range, (held.node,))
    else:
        held.is_open = False
    return NONE
