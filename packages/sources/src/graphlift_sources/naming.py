"""Names are for people: a route through storage is shown as the expression that the user would write."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from types import FunctionType
from typing import Any, Protocol

from graphlift_sources.reads import Missing
from graphlift_sources.steps import show

_MODULE_TABLES = ("_modules", "_parameters", "_buffers")


class Link(Protocol):
    """What naming needs of a source."""

    kind: str
    operand: Any
    label: str | None

    @property
    def base(self) -> Link | None: ...

    def get(self, parent: object) -> object: ...

    def render(self, parent: str) -> str: ...

    def chain(self) -> Sequence[Link]: ...


def name_chain(chain: Sequence[Link], values: Sequence[object]) -> str:
    start = max((index for index, source in enumerate(chain) if source.label is not None), default=0)
    chain = chain[start:]
    names = [chain[0].label if chain[0].label is not None else chain[0].render("")]
    for depth in range(1, len(chain)):
        recent = chain[max(depth - 2, 1) : depth + 1]
        name = _as_written(recent, names, values) or chain[depth].render(names[-1])
        names = [*names[-2:], name]
    return names[-1]


def _as_written(steps: Sequence[Link], names: list[str], values: Sequence[object]) -> str | None:
    """The name of the last of `steps`, if they end in an idiom. `names[-n]` is the name n steps back."""
    last = steps[-1]
    kinds = [step.operand.__name__ if step.kind == "field" else step.kind for step in steps]
    key = last.operand if type(last.operand) is str else None
    match kinds:
        case [*_, "member"]:
            return f"{names[-1]}{{{show(last.operand)}}}"
        case [*_, "instance_dict" | "class_dict", "entry"] if key and key.isidentifier():
            return f"{names[-2]}.{key}"
        case ["instance_dict", "entry", "entry"] if key and _is_module_table(steps[1].operand):
            if key.isidentifier():
                return f"{names[-3]}.{key}"
            return f"{names[-3]}[{key if key.isdecimal() else repr(key)}]"
        case [*_, "__globals__" | "__builtins__", "entry"] if key:
            return key
        case ["entry"] if key and _is_namespace(last.base):
            return key
        case [*_, "__kwdefaults__", "entry"] if key:
            return key
        case [*_, "__defaults__", "item"]:
            return _variable(steps[-2], last.operand, values) or f"(a default of {names[-2]})"
        case ["__closure__", "item", "contents"]:
            return _variable(steps[0], steps[1].operand, values) or f"(a variable of {names[-3]})"
        case ["contents"]:  # A frame holds a variable that inner functions share as a cell.
            return names[-1]
    return None


def _is_namespace(source: Link | None) -> bool:
    """Whether it is a function's globals, or the builtins, held as a constant."""
    held = source.operand if source is not None and source.kind == "constant" else None
    return type(held) is dict and ("__builtins__" in held or held is vars(builtins))


def _is_module_table(key: object) -> bool:
    return type(key) is str and key in _MODULE_TABLES


def _variable(table: Link, index: int, values: Sequence[object]) -> str | None:
    """The name of a function's closure cell or default, unless the function is out of reach."""
    function: object = values
    try:
        for source in table.chain()[:-1]:
            function = source.get(function)
    except Missing:
        return None
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    variables = code.co_freevars
    if table.operand.__name__ == "__defaults__":
        variables = code.co_varnames[code.co_argcount - len(function.__defaults__ or ()) : code.co_argcount]
    return variables[index] if -len(variables) <= index < len(variables) else None
