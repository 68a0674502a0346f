"""What a segment asks of a compiler, as plain data. A stored segment asks again in each process."""

from __future__ import annotations

from typing import NamedTuple

import torch

from graphlift.ir.graph import Graph


class Recovery(NamedTuple):
    """How to take a failed run of a graph back. Inputs are given by position."""

    copied: tuple[int, ...] = ()
    """Written before something that can fail, and so copied first."""
    rewritten: tuple[int, ...] = ()
    """Written before something that can fail, but a second run would only write the same again."""
    watched: tuple[int, ...] = ()
    """The other inputs that are written. Once one has been, there is no way back."""
    random_devices: tuple[torch.device, ...] = ()
    is_possible: bool = True
    """If not, whatever can fail must run with its eager kernel and in its turn, to fail as eager does."""
    needs_apart: bool = False
    """Whether the trace is right only if no written input shares memory with another input."""

    generators: tuple[int, ...] = ()
    """The inputs that are generators of random numbers, torch's or Python's."""

    given_grad: tuple[int, ...] = ()
    """The inputs that are made to require a gradient."""

    @property
    def written(self) -> tuple[int, ...]:
        return (*self.copied, *self.rewritten, *self.watched)


class Job(NamedTuple):
    graph: Graph
    recovery: Recovery
    settings: tuple[object, ...]
    """The global flags that the segment is guarded on, and that a compiler may build into its result."""
    runs_once: bool = False
    """Whether it is unlikely to be needed again, like the step that makes the state of an optimizer."""
    casts: tuple[tuple[int, torch.dtype], ...] = ()
    """The runner adds the last inputs. Each is autocast's kept cast of the input at a position."""
