"""The sizes of a finished graph: ints, or expressions whose leaves are its int nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from graphlift.ir.graph import Node
from graphlift.ir.metadata import Meta
from graphlift_guards import OPERATIONS
from graphlift_guards.extend import fold_expression, leaves_of

INT_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "neg")},
    "min": torch.sym_min,
    "max": torch.sym_max,
}
"""What a graph can work out from ints."""
_ON_SYMBOLS = OPERATIONS | INT_OPERATIONS | {"float": torch.sym_float, "trunc": torch.sym_int}


def symbolic_value(size: Any, leaf: Callable[[Any], Any]) -> Any:
    """The int or SymInt for `size`, given that for each leaf."""
    return fold_expression(size, leaf, lambda name, *operands: _ON_SYMBOLS[name](*operands))


_ARITHMETIC = frozenset(map(id, INT_OPERATIONS.values()))


def is_size_arithmetic(node: Node) -> bool:
    """Whether it works an int out from ints. Such a node can be made again wherever it is needed."""
    is_plain = node.meta is None and node.modes is None and not node.effects.eager
    return is_plain and id(node.target) in _ARITHMETIC


def leaves_of_meta(meta: Meta | None) -> list[Node]:
    """The int nodes that its sizes and strides are in terms of."""
    if meta is None or meta.is_static:
        return []
    return [leaf for size in (*meta.sizes, *meta.strides) for leaf in leaves_of(size)]
