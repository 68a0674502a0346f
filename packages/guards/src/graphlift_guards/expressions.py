"""Arithmetic over sources. An operation means exactly what its entry in `OPERATIONS` does."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from graphlift_guards._native import is_float, is_int
from graphlift_sources import Source

Expression: TypeAlias = Source | int | float | bool | tuple[Any, ...]


class _Operation(NamedTuple):
    function: Callable[..., Any]
    template: str
    fewest: int
    most: float


_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_MATH = "floor ceil trunc sqrt exp log log2 log10 log1p cos sin tanh isnan isinf isfinite"
_TABLE = {
    **{
        name: _Operation(getattr(operator, name), f"({{0}} {sign} {{1}})", 2, 2)
        for name, sign in _INFIX.items()
    },
    "neg": _Operation(operator.neg, "(-{0})", 1, 1),
    "invert": _Operation(operator.invert, "(~{0})", 1, 1),
    "not_": _Operation(operator.not_, "(not {0})", 1, 1),
    "abs": _Operation(abs, "abs({0})", 1, 1),
    "int": _Operation(int, "int({0})", 1, 1),
    "float": _Operation(float, "float({0})", 1, 1),
    "bool": _Operation(bool, "bool({0})", 1, 1),
    "round": _Operation(round, "round({all})", 1, 2),
    "min": _Operation(min, "min({all})", 2, math.inf),
    "max": _Operation(max, "max({all})", 2, math.inf),
    **{name: _Operation(getattr(math, name), f"math.{name}({{0}})", 1, 1) for name in _MATH.split()},
    "is_int": _Operation(is_int, "(type({0}) is int)", 1, 1),
    "is_float": _Operation(is_float, "(type({0}) is float)", 1, 1),
}

OPERATIONS: dict[str, Callable[..., Any]] = {name: entry.function for name, entry in _TABLE.items()}


def _is_number(term: object) -> bool:
    return type(term) is int or type(term) is float or type(term) is bool


def _check_form(term: object) -> None:
    if type(term) is not tuple or not term:
        raise TypeError(f"an expression is a source, a number or a tuple (op, *operands), not {term!r}")
    entry = _TABLE.get(term[0]) if type(term[0]) is str else None
    if entry is None:
        raise ValueError(f"unknown operation {term[0]!r}; the operations are {', '.join(_TABLE)}")
    if not entry.fewest <= len(term) - 1 <= entry.most:
        raise ValueError(f"the operation {term[0]!r} cannot take {len(term) - 1} operands")


def _check_leaves(terms: list[Any]) -> None:
    for term in terms:
        if type(term) is not tuple and not isinstance(term, Source) and not _is_number(term):
            _check_form(term)


def terms_of(expression: Expression) -> list[Any]:
    """Every distinct term, operands before their operation. Not recursive: loops build deep expressions."""
    done: dict[int, object] = {}
    pending: list[Any] = [expression]
    while pending:
        term = pending[-1]
        if id(term) not in done and type(term) is tuple:
            _check_form(term)
            waiting = [operand for operand in term[:0:-1] if id(operand) not in done]
            if waiting:
                pending += waiting
                continue
        done[id(pending.pop())] = term
    return list(done.values())


def fold_expression(
    expression: Expression, leaf: Callable[[Any], Any], apply: Callable[..., Any] | None = None
) -> Any:
    """`leaf(term)` for each term that is neither a number nor an operation, and `apply(name, *operands)`."""
    if type(expression) is not tuple:
        return expression if _is_number(expression) else leaf(expression)
    done: dict[int, Any] = {}
    for term in terms_of(expression):
        if type(term) is tuple:
            operands = [done[id(operand)] for operand in term[1:]]
            done[id(term)] = apply(term[0], *operands) if apply else OPERATIONS[term[0]](*operands)
        else:
            done[id(term)] = term if _is_number(term) else leaf(term)
    return done[id(expression)]


def leaves_of(expression: Expression) -> list[Any]:
    """Its sources, each once."""
    return [term for term in terms_of(expression) if type(term) is not tuple and not _is_number(term)]


def lower(expression: Expression) -> list[object]:
    """The terms for the native check, each operation as `(function, *positions of its operands)`."""
    terms = terms_of(expression)
    _check_leaves(terms)
    position = {id(term): index for index, term in enumerate(terms)}
    return [
        (OPERATIONS[term[0]], *[position[id(operand)] for operand in term[1:]])
        if type(term) is tuple
        else term
        for term in terms
    ]


def render_expression(expression: Expression, name_of: Callable[[Source], str]) -> str:
    """Python source for `expression`. It needs only builtins, `math`, and the names that `name_of` gives."""
    _check_leaves(terms_of(expression))

    def spell(name: str, *operands: Any) -> str:
        texts = [*map(_text, operands)]
        return _TABLE[name].template.format(*texts, all=", ".join(texts))

    return _text(fold_expression(expression, name_of, spell))


def _text(term: Any) -> str:
    return term if type(term) is str else _literal(term)


def _literal(number: float) -> str:
    if type(number) is float and not math.isfinite(number):
        return f"float('{number}')"
    text = repr(number)
    return f"({text})" if text.startswith("-") else text
