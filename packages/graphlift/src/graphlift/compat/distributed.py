"""The names behind `DTensor` and the functional collectives. Importing this module imports neither."""

from __future__ import annotations

import sys
import types
from typing import Any

_TENSORS, _COLLECTIVES = "torch.distributed.tensor", "torch.distributed._functional_collectives"
_GROUPS = "torch.distributed.distributed_c10d"
DESCRIPTIONS: set[type] = set()
"""The classes of meshes and placements, once those are imported. Their instances never change."""
OPERATIONS = {
    (f"{_TENSORS}._api", f"DTensor.{name}")
    for name in ("from_local", "redistribute", "to_local", "full_tensor")
}
FACTS = {(f"{_TENSORS}._api", f"DTensor.{name}") for name in ("placements", "device_mesh")}
IS_TRACING = _COLLECTIVES, "_are_we_tracing"
OF_A_GROUP = {(_COLLECTIVES, "_group_or_group_name"), (_GROUPS, "_get_group_size_by_name")}
"""Each gives a string or an int that is fixed for its group."""
PLAIN = {(_GROUPS, name) for name in ("_WorldMeta.WORLD", "_World.default_pg", "_get_default_group")}
PARALLEL_STYLES = f"{_TENSORS}.parallel.style"
HOOKS = f"{_TENSORS}._api", "distribute_module.<locals>.<lambda>"


def address(function: types.FunctionType) -> tuple[Any, str]:
    return function.__globals__.get("__name__"), function.__code__.co_qualname


def is_plain(function: types.FunctionType) -> bool:
    """Whether it is traced, though it lives where most is not."""
    where = address(function)
    return where in PLAIN or where == HOOKS or where[0] == PARALLEL_STYLES


def new_descriptions() -> set[type]:
    module = sys.modules.get(_TENSORS)
    if DESCRIPTIONS or not hasattr(module, "Shard"):
        return set()
    DESCRIPTIONS.update(getattr(module, name) for name in ("DeviceMesh", "Shard", "Replicate", "Partial"))
    return DESCRIPTIONS


def is_under_way(kind: type) -> bool:
    """Whether it is the result of a collective, which may not have arrived."""
    return kind is getattr(sys.modules.get(_COLLECTIVES), "AsyncCollectiveTensor", None)
