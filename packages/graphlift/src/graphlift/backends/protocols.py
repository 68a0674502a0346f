"""What stands between a captured graph and something to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import fx

from graphlift.ir.job import Job
from graphlift_guards import Expression

Backend = Callable[[fx.GraphModule, Sequence[Any]], Callable[..., Any]]
"""A backend as `torch.compile` defines one."""


class Abilities(NamedTuple):
    """What a compiler says of itself. The defaults assume the least."""

    rewrites_graphs: bool = True
    """Whether it may do anything but make the graph's calls, in order."""
    takes_symbolic_sizes: bool = True
    """If not, each shape is captured on its own."""
    is_slow: bool = False
    """If so, a graph that is unlikely to run twice is given to it only when it does."""
    builds_in_weights: bool = False
    """If so, with grad mode off it is given a weight itself, and not the cast that autocast keeps of that."""


class Executable(Protocol):
    @property
    def run(self) -> Callable[..., Sequence[Any]]:
        """Takes the inputs of the graph, and gives its outputs."""

    @property
    def conditions(self) -> Sequence[Expression]:
        """What it assumes of the graph's int inputs, which are the leaves. These become guards."""

    @property
    def notes(self) -> Callable[[], Notes]:
        """Gives what `explain` is to say of it by then."""


class Notes(NamedTuple):
    eager_kernels: Sequence[str] = ()
    """The reason for each part of the graph that has run without the compiler."""
    shared_blocks: int = 0
    """How many repeated blocks run the code that was compiled for another."""


@runtime_checkable
class Compiler(Protocol):
    """It is called after tracing, with no lock held. `PlainCompiler` makes one of any `Backend`."""

    @property
    def abilities(self) -> Abilities: ...

    def compile(self, job: Job, examples: Sequence[Any]) -> Executable:
        """`examples` are the real inputs of the call that needs it. It must not change or keep them."""


class Compiled(NamedTuple):
    """The simplest `Executable`."""

    run: Callable[..., Sequence[Any]]
    conditions: Sequence[Expression] = ()
    notes: Callable[[], Notes] = Notes
