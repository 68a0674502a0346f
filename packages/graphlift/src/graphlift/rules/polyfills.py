"""Parts of torch restated as plain Python, which is traced in their place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Size, Tensor
from torch.nn import Module

from graphlift.compat.higher_order import scan_as_tree, tree_unflatten
from graphlift.compat.names import MEMBER_TABLES
from graphlift.compat.overrides import DeviceMode, modes_apply, pop_mode, push_mode
from graphlift_variables.extend import untraceable

__graphlift_polyfill__ = True


def from_iterable(kind: Any, values: Any) -> Any:
    if not hasattr(type(values), "__next__"):
        untraceable("this kind of sequence")
    return kind([*values])


def size_add(size: Size, other: Any) -> Any:
    return Size((*size, *other)) if isinstance(other, tuple) else NotImplemented


def size_radd(size: Size, other: Any) -> Any:
    return Size((*other, *size)) if isinstance(other, tuple) else NotImplemented


def size_mul(size: Size, count: Any) -> Size:
    return Size((*size,) * count)


def size_repr(size: Size) -> str:
    return f"torch.Size({[*size]})"


def size_numel(size: Size) -> int:
    count = 1
    for length in size:
        count *= length
    return count


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any) -> Any:
    """`torch.cond` on a Python number."""
    return true_fn(*operands) if pred else false_fn(*operands)


def _swaps(module: Any, given: Any, tie_weights: bool, strict: bool) -> list[tuple[Any, str, Any, Any]]:
    """The table, name, new tensor and old tensor of each entry that `functional_call` swaps."""
    tables = given if type(given) in (tuple, list) else [given]
    if not isinstance(module, Module) or not all(isinstance(table, dict) for table in tables):
        untraceable("these arguments of functional_call")
    values = {path: value for table in tables for path, value in table.items()}
    members = {
        f"{prefix}.{name}" if prefix else name: (table, name, tensor)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for table in (getattr(owner, MEMBER_TABLES[0]), getattr(owner, MEMBER_TABLES[1]))
        for name, tensor in table.items()
        if tensor is not None
    }
    tied: dict[Any, Any] = {}
    for path, value in values.items():
        if path not in members or not isinstance(value, Tensor):
            untraceable("a functional_call that replaces something other than a module's tensor")
        if tied.setdefault(members[path][2], value) is not value:
            untraceable("a functional_call that gives two values for one tensor")
    found = [
        (table, name, tied[tensor], tensor)
        for path, (table, name, tensor) in members.items()
        if path in values or (tie_weights and tensor in tied)
    ]
    if len(values) < sum(map(len, tables)) or (strict and len(found) < len(members)):
        untraceable("a functional_call that is given a name twice, or not at all")
    return found


def functional_call(module: Any, given: Any, args: Any, kwargs: Any, tie_weights: bool, strict: bool) -> Any:
    """It is traced whole, or not at all."""
    swaps = _swaps(module, given, tie_weights, strict)
    for table, name, new, _ in swaps:
        table[name] = new
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    try:
        result = module(*args, **({} if kwargs is None else kwargs))
    except BaseException:
        untraceable("a functional_call that raises")
    if any(table[name] is not new for table, name, new, _ in swaps):
        untraceable("a functional_call whose module replaces a tensor itself")
    for table, name, _, old in swaps:
        table[name] = old
    return result


def check_with(error_type: Any, cond: Any, message: Any) -> None:
    if type(cond) is not bool:
        untraceable("a check of something other than a bool")
    if not cond:
        raise untraceable("a check that fails")


def forward_with_context(ctx: Any, forward: Any, *args: Any) -> Any:
    return forward(ctx, *args)


def forward_then_setup(ctx: Any, forward: Any, setup_context: Any, *args: Any) -> Any:
    outputs = forward(*args)
    if setup_context(ctx, args, outputs) is not None:
        untraceable("a setup_context that returns something")
    return outputs


def backward(ctx: Any, *grads: Any) -> Any:
    return ctx.apply(*grads)


def call_overrides(is_operator: bool, receivers: tuple[Any, ...], *told: Any) -> Any:
    """handle_torch_function_no_python_arg_parser. It is traced whole, or not at all."""
    try:
        if modes_apply():
            mode = pop_mode()
            try:
                result = mode.__torch_function__(*told)
            finally:
                push_mode(mode)
            if result is not NotImplemented:
                return result
        for receiver in receivers:
            override = receiver.__torch_function__
            if getattr(override, "__self__", None) is receiver:
                untraceable("a __torch_function__ that is a plain method")
            result = override(*told)
            if result is not NotImplemented:
                return result
    except TypeError:
        if not is_operator:
            raise
    return untraceable("an operation that its overrides decline")


def enter_device(device: Any) -> Any:
    push_mode(DeviceMode(device))
    return device


def exit_device(device: Any, *details: Any) -> None:
    pop_mode()


def of_float(function: Any, value: Any) -> Any:
    return function(float(value))


def call_hooked(hook: Any, /, *args: Any, **kwargs: Any) -> Any:
    return hook.module._call_impl(*args, **kwargs)


def associative_scan(combine: Any, leaves: Any) -> Any:
    """The result has the structure of what `combine` gives."""
    scanned = scan_as_tree(combine, leaves)
    return tree_unflatten(scanned, combine.keywords["spec"])


def jacobian(name: str, function: Any, argnums: Any, has_aux: bool, chunk_size: Any, *args: Any) -> Any:
    chunks = {"chunk_size": chunk_size} if chunk_size else {}
    return getattr(torch.func, name)(function, argnums, has_aux=has_aux, **chunks)(*args)


def jacrev(func: Any, argnums: Any = 0, *, has_aux: bool = False, chunk_size: Any = None) -> Any:
    if chunk_size is not None and chunk_size <= 0:
        untraceable("a chunk_size that is not positive")
    return lambda *args: jacobian("jacrev", func, argnums, has_aux, chunk_size, *args)


def jacfwd(func: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    return lambda *args: jacobian("jacfwd", func, argnums, has_aux, None, *args)


def by_index(function: Any, *args: Any) -> Any:
    """While this is traced, a subscript of tensors with no dimensions does not read their values."""
    return untraceable("a mask that is made outside a trace")


def create_mask(mod_fn: Any, B: Any, H: Any, Q_LEN: int, KV_LEN: int, device: Any = None) -> Any:
    if device is None or mod_fn.__code__.co_argcount - len(mod_fn.__defaults__ or ()) != 4:
        untraceable("a mask of scores, or on no given device")
    for axis in (3, 2, 1, 0):
        mod_fn = torch.vmap(mod_fn, tuple([0 if each == axis else None for each in range(4)]))
    lengths = 1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN
    return by_index(mod_fn, *[torch.arange(0, length, device=device) for length in lengths])
