"""Random fills as one operator that is told its layout, on which eager's numbers depend."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch

_library = torch.library.Library("graphlift", "DEF")
_library.define(
    "draw(str op, SymInt[] sizes, SymInt[] strides, ScalarType dtype, Device device, Scalar[] numbers, "
    "int serial) -> Tensor",
    tags=(torch.Tag.nondeterministic_seeded,),
)


def _blank(op: str, sizes: Sequence[int], strides: Sequence[int], dtype: Any, device: Any, *rest: Any) -> Any:
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def draw(
    op: str, sizes: Sequence[int], strides: Sequence[int], dtype: Any, device: Any, numbers: Any, serial: int
) -> Any:
    """`op` is an operator of ATen that takes a tensor for its layout. `serial` keeps equal draws apart."""
    return operator.attrgetter(op)(torch.ops.aten)(_blank(op, sizes, strides, dtype, device), *numbers)


_library.impl("draw", draw, "CompositeExplicitAutograd")
DRAW: Any = torch.ops.graphlift.draw.default


def register_fake() -> None:
    """Left until something is compiled: to say where this was called, torch looks at every module's file."""
    torch.library.register_fake("graphlift::draw", _blank, lib=_library)
