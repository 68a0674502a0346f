"""What has been registered for a custom operator."""

import types
from typing import Any

import torch
from torch._library import custom_ops, simple_registry

_KEYED = ("aten", "prims", "graphlift", "graphlift_quant")


def is_keyed(operator: Any) -> bool:
    """Whether the versions of torch and graphlift settle what it does."""
    return str(operator).partition(".")[0] in _KEYED


def registrations(operator: Any) -> tuple[list[str], list[types.FunctionType]]:
    """The dispatch keys that it has kernels for, and those of its fake kernels that are in Python."""
    is_packet = hasattr(operator, "overloads")
    overloads = [getattr(operator, each) for each in operator.overloads()] if is_packet else [operator]
    keys: list[str] = []
    fakes: list[Any] = []
    for each in overloads:
        lines = torch._C._dispatch_dump(each.name()).splitlines()
        keys += [line.partition(":")[0] for line in lines]
        kernel = simple_registry.singleton.find(each.name()).fake_impl.kernel
        definition = custom_ops.OPDEFS.get(each.name())
        fakes.append(definition._abstract_fn if definition else kernel and kernel.func)
    return sorted(keys), [each for each in fakes if type(each) is types.FunctionType]
