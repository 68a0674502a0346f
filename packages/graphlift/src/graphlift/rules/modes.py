"""The functions that read and switch torch's modes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from graphlift.compat import names
from graphlift.rules.dispatching import overridable
from graphlift.rules.rulebook import RULES
from graphlift.tracing.modes import Modes
from graphlift.tracing.overrides import Overridden
from graphlift.tracing.recorder import TorchTracer
from graphlift_effects import Emitter
from graphlift_variables import Constant, Instance, Variable
from graphlift_variables.extend import NONE, boolean

_GRAD, _INFERENCE = (torch.is_grad_enabled,), (torch.is_inference_mode_enabled,)
_AUTOCAST_EXIT = torch.autocast.__exit__.__code__
_PER_DEVICE = {
    torch.set_autocast_enabled: (torch.is_autocast_enabled, bool),
    torch.set_autocast_dtype: (torch.get_autocast_dtype, torch.dtype),
}
_GLOBAL = {
    names.set_grad_enabled: torch.is_grad_enabled,
    torch.set_autocast_cache_enabled: torch.is_autocast_cache_enabled,
}


def _getter(function: Any) -> None:
    RULES.call(function)(lambda tracer: tracer.wrap(tracer.recorder.modes.read(function)))


def _constant(function: Any, value: object) -> None:
    RULES.call(function)(lambda tracer: tracer.wrap(value))


def _global_setter(setter: Any, getter: Any) -> None:
    def rule(tracer: TorchTracer, value: Variable, /) -> Variable | None:
        if value.kind is not bool:
            return None
        if setter is names.set_grad_enabled and tracer.recorder.overrides.modes_apply():
            raise Overridden("set_grad_enabled")
        tracer.recorder.modes.assume((getter,), value.constant())
        tracer.recorder.modes.log(setter, value)
        return NONE

    RULES.call(setter)(overridable(setter, rule))


def _device_of(device: Variable) -> str | None:
    name = device.constant() if device.kind is str else None
    return name if name in names.AUTOCAST_DEVICES else None


def _per_device(setter: Any, getter: Any, kind: type) -> None:
    @RULES.call(getter)
    def read(tracer: TorchTracer, device: Variable = Constant("cuda"), /) -> Variable | None:  # noqa: B008
        name = _device_of(device)
        return None if name is None else tracer.wrap(tracer.recorder.modes.read(getter, name))

    @RULES.call(setter)
    def write(tracer: TorchTracer, device: Variable, value: Variable, /) -> Variable | None:
        name = _device_of(device)
        if name is None or value.kind is not kind:
            return None
        tracer.recorder.modes.assume((getter, name), value.constant())
        tracer.recorder.modes.log(setter, device, value)
        return NONE


for _function in (*names.STATE_QUERIES, *_GLOBAL.values(), torch.is_inference_mode_enabled):
    _getter(_function)
for _function, _value in names.FALSE_OUTSIDE_FOREIGN_MODES.items():
    _constant(_function, _value)
for _setter, _function in _GLOBAL.items():
    _global_setter(_setter, _function)
for _setter, (_function, _kind) in _PER_DEVICE.items():
    _per_device(_setter, _function, _kind)


@RULES.call(names.is_any_autocast_enabled)
def _any_autocast(tracer: TorchTracer) -> Variable:
    return boolean(tracer.recorder.modes.state.autocast)


def _nesting(counter: Any, switch: Callable[[Modes], None], caller: Any) -> None:
    """The depth of nesting is not known, so these are traced only where `torch.autocast` calls them."""

    @RULES.call(counter)
    def rule(tracer: TorchTracer) -> Variable | None:
        if tracer.frame.program.code is not caller:
            return None
        switch(tracer.recorder.modes)
        return Constant(1)


_nesting(torch.autocast_increment_nesting, Modes.enter_autocast, torch.autocast.__enter__.__code__)
_nesting(torch.autocast_decrement_nesting, Modes.leave_autocast, _AUTOCAST_EXIT)


class _InferenceContext(Instance):
    __slots__ = ("mode", "outer")
    mode: Variable
    outer: tuple[bool, bool] | None

    def allocate(self, out: Emitter) -> str:
        return f"{out.constant(names.InferenceMode)}({out.value(self.mode)})"


@RULES.call(vars(torch.inference_mode)["__enter__"])
def _enter_inference(tracer: TorchTracer, manager: Instance, /) -> Variable | None:
    manager = manager.force()  # type: ignore[assignment]
    mode = manager.namespace().get("mode")
    if mode is None or mode.kind is not bool:
        return None
    modes, context = tracer.recorder.modes, _InferenceContext(tracer, names.InferenceMode)
    context.mode, context.outer = mode, (modes.state.grad, modes.state.inference)
    manager.namespace().set(names.INFERENCE_CONTEXT, context)
    modes.assume(_INFERENCE, mode.constant())
    modes.assume(_GRAD, not mode.constant())
    modes.open_contexts += 1
    modes.log(names.enter_context, context)
    return NONE


@RULES.call(vars(torch.inference_mode)["__exit__"])
def _exit_inference(tracer: TorchTracer, manager: Instance, /, *details: Variable) -> Variable | None:
    context = manager.force().namespace().get(names.INFERENCE_CONTEXT)  # type: ignore[attr-defined]
    if type(context) is not _InferenceContext or context.outer is None:
        return None
    modes = tracer.recorder.modes
    modes.assume(_GRAD, context.outer[0])
    modes.assume(_INFERENCE, context.outer[1])
    modes.open_contexts -= 1
    modes.log(names.exit_inference_mode, context)
    context.outer = None
    return NONE
