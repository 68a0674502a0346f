"""The thread's `__torch_function__` state, and what torch's C functions tell an override."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils import _device

_C: Any = torch._C

stack_length, mode_at = _C._len_torch_function_stack, _C._get_function_stack_at
push_mode, pop_mode = _C._push_on_torch_function_stack, _C._pop_torch_function_stack
modes_apply = _C._is_torch_function_mode_enabled
subclasses_apply, all_disabled = _C._is_torch_function_enabled, _C._is_torch_function_all_disabled
DisableAll: Any = _C.DisableTorchFunction
DisableSubclasses: Any = _C.DisableTorchFunctionSubclass
NO_OVERRIDE = _C._disabled_torch_function_impl
has_override = _C._has_torch_function
has_override_variadic = (_C._has_torch_function_unary, _C._has_torch_function_variadic)
make_subclass = _C.TensorBase._make_subclass

DeviceMode: Any = _device.DeviceContext
device_constructors: Callable[[], set[Any]] = _device._device_constructors


put_grad = _C.TensorBase.grad.__set__
"""Far quicker than `set_grad`, but an override would hear of it."""


def set_grad(tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
    with DisableAll():
        _C.TensorBase.grad.__set__(tensor, grad)


def as_class(tensor: torch.Tensor, kind: type) -> torch.Tensor:
    """An alias of another class that keeps the history, whatever the grad mode. No override sees this."""
    was_enabled = torch.is_grad_enabled()
    with DisableAll():
        _C._set_grad_enabled(True)
        try:
            alias: torch.Tensor = _C.TensorBase.as_subclass(tensor, kind)
        finally:
            _C._set_grad_enabled(was_enabled)
    return alias


def with_class(tensor: torch.Tensor, kind: Any) -> torch.Tensor:
    """What a graph's result becomes. Unless it has a history, it is no view, and so can be a parameter."""
    with DisableAll():
        made: torch.Tensor = as_class(tensor, kind) if tensor.requires_grad else make_subclass(kind, tensor)
    return made


@contextlib.contextmanager
def modes_removed() -> Iterator[None]:
    """Unlike `DisableAll`, this lets a compiler use modes of its own."""
    removed = [pop_mode() for _ in range(stack_length())]
    try:
        yield
    finally:
        for mode in reversed(removed):
            push_mode(mode)


class Announcement(NamedTuple):
    """The arguments of a call of `__torch_function__`."""

    function: Any
    types: tuple[type, ...]
    args: tuple[Any, ...]


class _HeardError(Exception):
    pass


class _Listener(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _HeardError(Announcement(func, tuple(types), tuple(args)))


def announcement(function: Callable[..., Any], args: Any, kwargs: Any) -> Announcement | None:
    """What an override is told of this call, which is not made. None if it would not be asked."""
    try:
        with _Listener():
            function(*args, **kwargs)
    except _HeardError as heard:
        found: Announcement = heard.args[0]
        return found
    except Exception:
        return None
    return None
