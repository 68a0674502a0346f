"""How the kernels of a compiled piece join autograd, as plain data.

A call numbers its *values*: the inputs of the piece, then the results of the forward kernel, which begin
with the outputs, and then the ports that are no outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

Kernel = Callable[[list[Any]], Sequence[Any]]
"""It empties the list, so that it can free each input once it has done with that."""


class Port(NamedTuple):
    value: int
    order: tuple[int, ...] | None
    """The dimensions of the gradient that the kernel expects, from the outermost. None if as usual."""


class HiddenPort(NamedTuple):
    """Where a gradient passes between two stages, at a tensor that the forward kernel need not make."""

    sizes: tuple[Any, ...]
    """Expressions whose leaves are the positions of int inputs, as text."""
    dtype: torch.dtype
    device: torch.device


class Witness(NamedTuple):
    """An input or output that eager would have saved. A change to it is an error, as it is there."""

    value: int
    sources: int
    """A bit for each source on the way to which it is used."""
    is_at_port: bool
    """Whether a pass that goes no further than the ports uses it."""


class StageWiring(NamedTuple):
    """Its kernel takes `sizes`, `saved` and a gradient for each port, and gives one for each source."""

    groups: frozenset[int]
    ports: tuple[Port, ...]
    sources: tuple[int, ...]
    sizes: tuple[int, ...] = ()
    saved: tuple[int, ...] = ()
    witnesses: tuple[Witness, ...] = ()
    late: tuple[int, ...] = ()
    """The places in `saved` that eager too reads as they are by then. The others must not change."""
    failure: str | None = None
    """Why it has no kernel, if so."""
    is_spent: bool = False
    """Whether the piece itself has gone backward through it, so that `failure` is what eager raises."""
    is_reusable: bool = False
    """Whether eager saves nothing for it, and so allows any number of backward passes."""
    saves_at_port: bool = False
    """Whether even a pass that goes no further than the ports needs something that an earlier one frees."""


class Wiring(NamedTuple):
    results: int
    stages: tuple[StageWiring, ...]
    hidden_ports: tuple[HiddenPort, ...]
    counted: tuple[int, ...]
    """The inputs whose versions its writes advance."""
    overwritten: tuple[int, ...]
    """The inputs that it writes to, though its outputs depend on what they held."""
    conditions: tuple[Any, ...]
    """What the kernels assume of the int inputs, with leaves as in `HiddenPort`."""


class Code(NamedTuple):
    """A piece, ready to run."""

    wiring: Wiring
    forward: Kernel
    backwards: Sequence[Kernel | None]
