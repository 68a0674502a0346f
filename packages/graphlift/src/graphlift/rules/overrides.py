"""The functions that read and switch `__torch_function__` modes, and those that change a tensor's class."""

from __future__ import annotations

import types
from typing import Any

import torch

from graphlift.compat import distributed, names, overrides, wrappers
from graphlift.rules import legacy, polyfills
from graphlift.rules.dispatching import overridable
from graphlift.rules.rulebook import RULES
from graphlift.tracing.breaks import TENSOR_KIND
from graphlift.tracing.overrides import Disabler, Overridden
from graphlift.tracing.recorder import TorchTracer
from graphlift.tracing.tensor import Tensor
from graphlift_guards import TypeIs
from graphlift_sources import Source
from graphlift_variables import Constant, Instance, Outcome, Unsupported, Variable
from graphlift_variables.extend import FALSE, NONE, Class, Method, boolean, by_rule, exact_items

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _admit(tracer: TorchTracer, kind: type) -> bool:
    """Whether graphs can take tensors of this class."""
    if names.intercepts_dispatch(kind) != wrappers.can_flatten(kind) or distributed.is_under_way(kind):
        return False
    if tracer.recorder.overrides.is_overridden_by(kind):
        tracer.recorder.overrides.kinds.add(kind)
    return True


@RULES.loader(torch.Tensor)
def _load(tracer: TorchTracer, source: Source, value: object) -> Variable:
    kind = type(value)
    if tracer.recorder is None or not (kind in _PLAIN or _admit(tracer, kind)):
        tracer.require(TypeIs(source, kind))
        return Instance(tracer, kind, source, value)
    made = Tensor(tracer, kind, source, value)
    tracer.recorder.inputs.found.append(made)
    return made


def _recast(tracer: TorchTracer, how: Any, tensor: Variable, cls: Variable) -> Variable:
    cls = cls.force()
    is_tensor_class = type(cls) is Class and cls.source is not None and issubclass(cls.real, torch.Tensor)
    is_tensor_class = is_tensor_class and not any(
        map(names.intercepts_dispatch, (tensor.kind, cls.constant()))
    )
    if type(tensor.force()) is not Tensor or not is_tensor_class or not _admit(tracer, cls.constant()):
        raise Unsupported(TENSOR_KIND, "a tensor changes to a class that graphs cannot hold")
    disablers = tracer.recorder.overrides.disablers
    disablers.append(Disabler(tracer, overrides.DisableAll))
    try:
        made = tracer.recorder.call(how, "as_subclass", (tensor,))
        assert type(made) is Tensor
    finally:
        disablers.pop()
    made.kind = cls.constant()
    return made


@RULES.call(names.TensorBase.as_subclass)
def _as_subclass(tracer: TorchTracer, tensor: Variable, /, cls: Variable) -> Variable:
    return _recast(tracer, torch.ops.aten.alias.default, tensor, cls)


@RULES.call(names.TensorBase.__new__)
def _new(tracer: TorchTracer, cls: Variable, /, *args: Variable) -> Variable | None:
    if len(args) == 1 and type(args[0].force()) is Tensor:
        return None if tracer.recorder.overrides.apply_to(args) else _as_subclass(tracer, args[0], cls)
    if cls.force().source is None or cls.constant() is not torch.Tensor:
        return None
    return legacy.construct(tracer, args, dtype=tracer.recorder.modes.read(torch.get_default_dtype))


@RULES.call(overrides.make_subclass)
def _make_subclass(
    tracer: TorchTracer, cls: Variable, data: Variable, grad: Variable = FALSE, /
) -> Variable | None:
    """A leaf that requires a gradient must be the very object that the caller gets, so that is not traced."""
    return _recast(tracer, torch.detach, data, cls) if grad.is_singleton(False) else None


@RULES.call(wrappers.make_wrapper)
def _make_wrapper(
    tracer: TorchTracer, cls: Variable, size: Variable, /, **options: Variable
) -> Variable | None:
    """It is real only if it outlives the trace. Until then its attributes are all that is used of it."""
    kind, recorder = cls.constant(), tracer.recorder
    if not options.keys() <= {"device", "dtype", "requires_grad", "layout"} or not _admit(tracer, kind):
        return None
    if not options.get("requires_grad", FALSE).is_singleton(False) or recorder.overrides.modes_apply():
        return None
    made = Tensor(tracer, kind)
    made.shell, made.known_meta = (
        ((cls, size), options),
        recorder.meta_of(torch.empty, "empty", (size,), options),
    )
    return made


@RULES.call(*overrides.has_override_variadic)
def _any_overrides(tracer: TorchTracer, /, *values: Variable) -> Variable:
    state = tracer.recorder.overrides
    if values and state.modes_apply():
        return boolean(True)
    kinds = [value.kind for value in values if value.kind not in _PLAIN]
    return boolean(
        any(tracer.recorder.overrides.is_overridden_by(kind) for kind in kinds) and state.subclasses_apply()
    )


@RULES.call(overrides.has_override)
def _any_item_overrides(tracer: TorchTracer, values: Variable, /) -> Variable | None:
    items = exact_items(values.force())
    return None if items is None else _any_overrides(tracer, *items)


RULES.call(overrides.modes_apply)(lambda tracer: boolean(tracer.recorder.overrides.modes_apply()))
RULES.call(overrides.subclasses_apply)(lambda tracer: boolean(tracer.recorder.overrides.subclasses_apply()))
RULES.call(overrides.all_disabled)(lambda tracer: boolean(tracer.recorder.overrides.all_disabled()))
RULES.call(overrides.stack_length)(lambda tracer: Constant(len(tracer.recorder.overrides.stack)))
RULES.trace_as(torch.device.__enter__, polyfills.enter_device)
RULES.trace_as(torch.device.__exit__, polyfills.exit_device)


@RULES.call(overrides.mode_at)
def _mode_at(tracer: TorchTracer, index: Variable, /) -> Variable | None:
    stack: list[Variable] = tracer.recorder.overrides.stack
    return stack[index.constant()] if index.kind is int and 0 <= index.constant() < len(stack) else None


@RULES.call(overrides.push_mode)
def _push(tracer: TorchTracer, mode: Variable, /) -> Variable:
    if not mode.is_singleton(None):
        tracer.recorder.overrides.stack.append(mode)
    return NONE


@RULES.call(overrides.pop_mode)
def _pop(tracer: TorchTracer) -> Variable | None:
    stack: list[Variable] = tracer.recorder.overrides.stack
    return stack.pop() if stack else None


def _disabler(kind: Any) -> None:
    RULES.call(kind)(lambda tracer: Disabler(tracer, kind))

    @RULES.call(kind.__enter__)
    def enter(tracer: TorchTracer, manager: Variable, /) -> Variable | None:
        disablers = tracer.recorder.overrides.disablers
        if type(manager) is not Disabler or manager in disablers:
            return None
        disablers.append(manager)
        return NONE

    @RULES.call(kind.__exit__)
    def leave(tracer: TorchTracer, manager: Variable, /, *details: Variable) -> Variable | None:
        disablers = tracer.recorder.overrides.disablers
        if disablers[-1:] != [manager]:
            return None
        disablers.pop()
        return NONE


_disabler(overrides.DisableAll)
_disabler(overrides.DisableSubclasses)


_CACHED_SETS = (overrides.device_constructors, torch.overrides.get_default_nowrap_functions)
_CACHE = type(overrides.device_constructors)
_call_of_other_caches = RULES.rule_for(_CACHE.__call__)


@RULES.call(_CACHE.__call__)
def _cached_set(tracer: TorchTracer, cache: Any, /, *args: Variable, **kwargs: Variable) -> Outcome | None:
    """These two keep a set of torch's functions, which users may add to."""
    getter = next((each for each in _CACHED_SETS if each is cache.real), None)
    if getter is None or args or kwargs:
        return _call_of_other_caches and by_rule(tracer, _call_of_other_caches, (cache, *args), kwargs)
    tracer.pin(cache.source, getter)
    return tracer.wrap(getter())


def _new_device(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Variable | None:
    if tracer.recorder.overrides.modes_apply():
        raise Overridden("device")
    if not all(each.is_constant() for each in (*args, *kwargs.values())):
        return None
    values, options = (
        [each.constant() for each in args],
        {key: each.constant() for key, each in kwargs.items()},
    )
    with overrides.DisableAll():
        return Constant(tracer.natively(torch.device, *values, **options))


RULES.call(torch.device)(overridable(torch.device, _new_device))


@RULES.call(types.MethodWrapperType.__hash__)
def _hash_of_getter(tracer: TorchTracer, getter: Variable, /) -> Variable | None:
    """Overrides look `func` up in tables, and for an attribute that is its descriptor's `__get__`."""
    if type(getter) is not Method or getter.receiver.kind is not types.GetSetDescriptorType:
        return None
    tracer.limit_to_process("it uses a hash")
    return Constant(hash(getter.function.constant().__get__(getter.receiver.constant())))
