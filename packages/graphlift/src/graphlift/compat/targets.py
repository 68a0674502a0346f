"""Names by which any process with the same torch finds the target of a node."""

import functools
import importlib
import types
from typing import Any

import torch

from graphlift.compat import names

_HOMES = ("torch", "_operator", "builtins", "math", "graphlift")
_OWN_OPERATORS = ("aten", "prims", "graphlift")


def name_of(target: Any) -> str | None:
    """None if it is not torch's, Python's or our own."""
    if type(target) is str:
        return f".{target}"
    if isinstance(target, names.OPERATOR_TYPES):
        return f"torch.ops.{target}" if str(target).partition(".")[0] in _OWN_OPERATORS else None
    return _function_name(target) if type(target) in (types.FunctionType, types.BuiltinFunctionType) else None


@functools.lru_cache(maxsize=4096)
def _function_name(function: Any) -> str | None:
    module = function.__module__ or "torch"
    if module.partition(".")[0] not in _HOMES:
        return None
    for name in (
        f"{module}:{function.__name__}",
        f"{module}:{function.__qualname__}",
        f"torch._C:_VariableFunctions.{function.__name__}",
    ):
        if find(name) is function:
            return name
    homes = vars(importlib.import_module(module)).items() if type(function) is types.FunctionType else ()
    return next((f"{module}:{name}" for name, each in homes if each is function), None)


def find(name: str) -> Any:
    if name.startswith("."):
        return name[1:]
    module, _, path = name.replace("torch.ops.", "torch:ops.").partition(":")
    found: Any = importlib.import_module(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


def opaque_schema(target: Any) -> str | None:
    """The signature of a custom operator that lowering does not look into."""
    if not isinstance(target, names.OPERATOR_TYPES):
        return None
    overloads: list[Any] = (
        [getattr(target, each) for each in target.overloads()] if hasattr(target, "overloads") else [target]
    )
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if any(
        each.has_kernel_for_dispatch_key(composite) or each.python_key_table.keys() - _FAKES
        for each in overloads
    ):
        return None
    return " ".join(f"{each._schema} {each.tags}" for each in overloads)


_FAKES = {torch._subclasses.FakeTensorMode}
