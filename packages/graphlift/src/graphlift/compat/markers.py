"""Marks that code written for `torch.compile` leaves on functions and tensors. Dynamo is not imported."""

import enum
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from graphlift_sources.extend import facts_of

_LAZILY_DISABLED = torch._disable_dynamo(lambda: None).__code__  # type: ignore[attr-defined]
_DYNAMIC = "_dynamo_dynamic_indices"
_MAYBE_DYNAMIC = "_dynamo_weak_dynamic_indices"
_PROPAGATED = "_dynamo_propagated_dynamic_indices"
_UNBACKED = ("_dynamo_unbacked_indices", "_dynamo_strict_unbacked_indices")
_STATIC = "_dynamo_static_indices"
STATIC_ADDRESS = "_dynamo_static_input_type"


class Mark(enum.Enum):
    GRAPH_BREAK = enum.auto()
    DISABLED = enum.auto()
    OWN_FRAME_DISABLED = enum.auto()
    WRAPPER = enum.auto()
    """It stands for another function, as the result of `torch.compile` does."""
    CONSTANT_RESULT = enum.auto()
    MODULE_CALL = enum.auto()
    """It is `nn.Module.__call__`, with some of Dynamo's bookkeeping around it."""
    HINT = enum.auto()
    """It only advises Dynamo about a tensor."""
    BOOKKEEPING = enum.auto()
    """Once `torch.compile` has run, every new module is reported to Dynamo with this."""
    PLAIN = enum.auto()
    """It lives among Dynamo's code, but can be traced like any other."""


_BY_NAME = {
    "graph_break": Mark.GRAPH_BREAK,
    "GenerationTracker.tag": Mark.BOOKKEEPING,
    "install_generation_tagging_init.<locals>.patched_init": Mark.PLAIN,
    "OptimizedModule.__call__": Mark.MODULE_CALL,
    **dict.fromkeys(("maybe_mark_dynamic", "mark_static", "mark_dynamic", "mark_unbacked"), Mark.HINT),
    **dict.fromkeys(("is_compiling", "wrap_inline.<locals>.inner", "mark_static_address"), Mark.PLAIN),
    **{f"{verb}error_on_graph_break": Mark.PLAIN for verb in ("", "_get_", "_set_")},
    **{
        f"ErrorOnGraphBreakDecoratorContextManager.__{name}__": Mark.PLAIN
        for name in ("init", "enter", "exit")
    },
    **{f"wrap_dunder_call_ctx_manager{inner}": Mark.PLAIN for inner in ("", ".<locals>.inner")},
    **{f"OptimizedModule.{name}": Mark.PLAIN for name in ("__getattr__", "__len__", "training")},
}


def mark_of(function: types.FunctionType) -> Mark | None:
    if function.__code__ is _LAZILY_DISABLED:
        return Mark.DISABLED
    marks = vars(function)
    if marks.get("_dynamo_marked_constant"):
        return Mark.CONSTANT_RESULT
    # `functools.wraps` copies marks to wrappers of the user's own, which must be traced as they are.
    if not str(function.__globals__.get("__name__")).startswith("torch._dynamo."):
        return None
    if function.__code__.co_qualname in _BY_NAME:
        return _BY_NAME[function.__code__.co_qualname]
    if marks.get("_torchdynamo_disable"):
        return Mark.DISABLED if marks.get("_torchdynamo_disable_recursive", True) else Mark.OWN_FRAME_DISABLED
    return Mark.WRAPPER if "_torchdynamo_orig_callable" in marks else None


WRAPPED = "_torchdynamo_orig_callable"
"""The attribute of a wrapper that holds the function which it stands for."""


def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    vars(tensor).setdefault(_MAYBE_DYNAMIC, set()).add(dim)


def without_marks(graph: Callable[..., Any]) -> Callable[..., Any]:
    """AOTAutograd leaves an attribute on each output whose size is symbolic, which eager's would not have."""

    def run(*inputs: Any) -> Any:
        outputs = graph(*inputs)
        for output in outputs:
            if marks := getattr(output, "__dict__", None):
                marks.pop(_PROPAGATED, None)
                marks.pop(_MAYBE_DYNAMIC, None)  # Its name in earlier versions.
        return outputs

    return run


def marked_dims(tensor: Any) -> tuple[set[int], set[int]]:
    """The dimensions that are marked dynamic, and those marked static."""
    marks = object.__getattribute__(tensor, "__dict__")
    if not marks:
        return set(), set()
    dynamic = {dim for name in (_DYNAMIC, _MAYBE_DYNAMIC, *_UNBACKED) for dim in marks.get(name, ())}
    rank = len(facts_of(tensor).sizes) or 1
    return {dim % rank for dim in dynamic}, {dim % rank for dim in marks.get(_STATIC, ())}


def has_static_address(tensor: Any) -> bool:
    return STATIC_ADDRESS in object.__getattribute__(tensor, "__dict__")


def is_allowed_in_graph(function: types.FunctionType) -> bool:
    """Whether it was given to `torch.compiler.allow_in_graph`, which keeps a table and leaves no mark."""
    table = getattr(sys.modules.get("torch._dynamo.trace_rules"), "_allowed_callable_ids", None)
    return table is not None and id(function) in (table.function_ids or ())
