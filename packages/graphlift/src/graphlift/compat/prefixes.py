"""The wrapper that `torch.compile` gives leaves its name in the keys of a checkpoint."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping
from typing import Any

ORIGINAL = "_orig_mod"


def accepted_by(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` of a module. If it loads a checkpoint, it takes keys with that name too."""

    def load_whole(module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        return method(module, _without_name(state_dict), *args, **kwargs)

    def load_part(module: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> Any:
        marked = f"{prefix}{ORIGINAL}."  # The table is torch's own copy, which the submodules get next.
        for key in [key for key in state_dict if key.startswith(marked)]:
            state_dict[prefix + key.removeprefix(marked)] = state_dict.pop(key)
        return method(module, state_dict, prefix, *args, **kwargs)

    return {"load_state_dict": load_whole, "_load_from_state_dict": load_part}.get(method.__name__, method)


def _without_name(table: Any) -> Any:
    marked = f"{ORIGINAL}."
    if not isinstance(table, Mapping) or not table or not all(str(key).startswith(marked) for key in table):
        return table
    made: Any = collections.OrderedDict((key.removeprefix(marked), value) for key, value in table.items())
    if versions := getattr(table, "_metadata", None):
        inner = {key: value for key, value in versions.items() if key.startswith(ORIGINAL)}
        made._metadata = {key[len(marked) :]: value for key, value in inner.items()}
    return made
