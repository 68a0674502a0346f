"""Short cuts through `nn.Module`. Each reads, and so guards, what the stock method would, or declines."""

from __future__ import annotations

from typing import Any

import torch

from graphlift.compat import names
from graphlift.interception import Hook
from graphlift.rules import polyfills
from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Call, Constant, Instance, Variable
from graphlift_variables.extend import Built, Dict, Method, find_attribute


@RULES.call(torch.nn.Module.__getattr__)
def _member(tracer: TorchTracer, module: Variable, name: Variable, /) -> Variable | None:
    module = module.force()
    if not isinstance(module, Instance) or name.kind is not str or not _is_ordinary(tracer, module):
        return None
    namespace, key = module.namespace(), name.constant()
    for table_name in names.MEMBER_TABLES:
        table = namespace.get(table_name)
        table = table and table.force()
        if type(table) is not Dict or table.kind is not table.storage:
            return None
        found: Variable | None = table.get(key)
        if found is not None:
            return found
    return None


def _is_ordinary(tracer: TorchTracer, module: Variable) -> bool:
    return type(tracer.lookup(module.kind, "__getattribute__")) is Constant


def _is_empty(table: Any) -> bool:
    table = table.force() if isinstance(table, Variable) else None
    return type(table) is Dict and table.kind is table.storage and not table.size()


@RULES.call(names.module_call)
def _call(tracer: TorchTracer, module: Variable, /, *args: Variable, **kwargs: Variable) -> Call | None:
    module = module.force()
    if not isinstance(module, Instance) or not _is_ordinary(tracer, module):
        return None
    compiled = find_attribute(tracer, module, names.COMPILED_CALL)
    if not isinstance(compiled, Variable) or not (compiled.is_singleton(None) or compiled.kind is Hook):
        return None
    inner = find_attribute(tracer, module, names.module_call_with_hooks.__name__)
    if type(inner) is not Method or getattr(inner.function, "real", None) is not names.module_call_with_hooks:
        return None
    shared: Any = tracer.wrap(names.MODULE_GLOBALS)
    for table in names.HOOK_TABLES:
        if not _is_empty(find_attribute(tracer, module, table)) or not _is_empty(
            shared.get(f"_global{table}")
        ):
            return None
    forward = find_attribute(tracer, module, "forward")
    return Call(forward, args, kwargs) if isinstance(forward, Variable) else None


@RULES.call(Hook.__call__)
def _through_hook(tracer: TorchTracer, hook: Variable, /, *args: Variable, **kwargs: Variable) -> Call:
    return Call(tracer.wrap(polyfills.call_hooked), (hook, *args), kwargs)


@RULES.call(names.LAZY_PROPERTY_OF_CLASS)
def _lazy_property(tracer: TorchTracer, getter: Variable, /) -> Variable:
    """A distribution makes this subclass of `property` each time that it validates its arguments."""
    return Built(tracer, names.LAZY_PROPERTY_OF_CLASS, (getter,), fget=getter)
