"""`sdpa_kernel` and `cudnn.flags`. The operations that heed them carry the flags in their nodes."""

from __future__ import annotations

from typing import Any

from torch.nn.attention import SDPBackend

from graphlift.compat import kernel_flags
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Constant, Unsupported, Variable
from graphlift_variables.extend import NONE

RULES.singletons.add(SDPBackend)


def _register(getter: Any, setter: Any) -> None:
    RULES.call(getter)(lambda tracer: Constant(tracer.recorder.modes.read(getter)))

    @RULES.call(setter)
    def rule(tracer: TorchTracer, value: Variable, /) -> Variable | None:
        if value.kind is not bool:
            return None
        tracer.recorder.modes.assume((getter,), value.constant())
        tracer.recorder.modes.log(setter, value)
        return NONE


for _getter, _setter in kernel_flags.ATTENTION.items():
    _register(_getter, _setter)


@RULES.call(kernel_flags.set_cudnn_flags)
def _set_cudnn_flags(tracer: TorchTracer, /, *args: Variable) -> Variable:
    modes = tracer.recorder.modes
    before, given = modes.read(kernel_flags.cudnn_flags), [each.constant() for each in args]
    after = tuple(old if None in (old, new) else new for old, new in zip(before, given, strict=False))
    is_alike = [*map(type, after)] == [*map(type, before)]
    if not is_alike or after[kernel_flags.PRECISION :] != before[kernel_flags.PRECISION :]:
        raise Unsupported(TORCH_RUNTIME, "cudnn.flags changes the precision of all operations")
    modes.assume((kernel_flags.cudnn_flags,), after)
    for place, getter in kernel_flags.CUDNN_GETTERS.items():
        modes.assume((getter,), after[place])
    modes.log(kernel_flags.set_cudnn_flags, *args)
    return tracer.adopt(before)
