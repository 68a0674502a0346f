"""The sizes of a finished graph: ints, or expressions whose leaves are its int nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from graphlift_guards import OPERATIONS
from graphlift_guards.extend import fold_expression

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
