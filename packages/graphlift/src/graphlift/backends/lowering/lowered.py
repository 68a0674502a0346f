"""Takes a piece through the steps of lowering, and works out its wiring."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from graphlift.backends.lowering.functional import Functional
from graphlift.backends.lowering.halves import Halves
from graphlift.backends.lowering.joint import Joint
from graphlift.compat import autograd, compilers, fakes, lowering, names, symbols
from graphlift.ir.graph import Node
from graphlift.ir.metadata import Meta
from graphlift.ir.modes import State
from graphlift.ir.pieces import Piece
from graphlift.ir.sizes import symbolic_value
from graphlift.runtime.wiring import HiddenPort, Port, StageWiring, Wiring


class Rewrites(NamedTuple):
    """What a kernel compiler wants done to the joint graph."""

    decompositions: Mapping[Any, Any] | None = None
    optimise: Callable[[fx.GraphModule], fx.GraphModule] = lambda module: module
    keeps_draws: bool = True
    """Whether random numbers must be eager's."""


@contextlib.contextmanager
def lowering_alone() -> Iterator[None]:
    """Whatever the caller's modes are, lowering begins in none."""
    with compilers.tracing_alone(), fakes.unheard(), State(True, False, ()).applied():
        yield


class Lowered:
    """`hints` has a likely value for each int input, and None for the others."""

    def __init__(self, piece: Piece, hints: Sequence[int | None], rewrites: Rewrites) -> None:
        self._symbols = symbols.Symbols()
        self.mode = lowering.fake_mode(self._symbols.env)
        self.backwards: list[fx.GraphModule | None] = []
        self._hidden: list[HiddenPort] = []
        with lowering.in_context(self.mode):
            autograd.outside_this_pass(lambda: self._lower(piece, self._fakes(piece, hints), rewrites))

    def wiring(self) -> Wiring:
        """To be asked once the kernels are compiled, which may add conditions."""
        return self._wiring._replace(conditions=tuple(self._symbols.conditions()))

    def _fakes(self, piece: Piece, hints: Sequence[int | None]) -> list[Any]:
        values: dict[Node, Any] = {}
        for position, (node, hint) in enumerate(zip(piece.graph.inputs, hints, strict=True)):
            if hint is not None:
                values[node] = self._symbols.new(str(position), hint, is_size=node.is_size)
            elif node.meta is not None:
                meta = node.meta
                normal = Meta(meta.dtype, meta.device, meta.sizes, meta.strides, meta.requires_grad, False)
                values[node] = normal.fake(self.mode, lambda size: symbolic_value(size, values.__getitem__))
            else:
                with self.mode:
                    values[node] = torch.empty((), dtype=torch.float64, device="cpu")
        return list(values.values())

    def _lower(self, piece: Piece, inputs: list[Any], rewrites: Rewrites) -> None:
        is_symbolic = any(node.target is int for node in piece.graph.inputs)
        counts = [*map(_write_count, inputs)]
        with lowering.with_python_rules() if is_symbolic else contextlib.nullcontext():
            joint = Joint(piece, self.mode, inputs)
        counted = tuple(at for at, count in enumerate(counts) if _write_count(inputs[at]) != count)
        functional = Functional(joint, self.mode, rewrites.decompositions, keeps_draws=rewrites.keeps_draws)
        module = rewrites.optimise(functional.result)
        saved = {number for stage in joint.stages for number in stage.reads}
        halves = Halves(
            module, len(inputs), len(joint.outputs), functional.written, functional.has_check, saved
        )
        self.forward = halves.forward
        stages = self._wire_stages(joint, halves)
        overwritten = tuple(halves.overwritten) if any(not stage.is_spent for stage in stages) else ()
        self._wiring = Wiring(halves.results, stages, tuple(self._hidden), counted, overwritten, ())

    def _wire_stages(self, joint: Joint, halves: Halves) -> tuple[StageWiring, ...]:
        numbers = {edge: number for number, edge in enumerate(joint.edges) if edge}
        checkpointed = joint.values_read_by(joint.regions)  # Eager too computes from these again.
        wired = []
        for stage in joint.stages:
            for edge, tangent, _ in stage.ports:
                if edge not in numbers:
                    numbers[edge] = len(joint.inputs) + halves.results + len(self._hidden)
                    sizes = [self._symbols.expression(symbols.term_of(size)) for size in tangent.shape]
                    self._hidden.append(HiddenPort(tuple(sizes), tangent.dtype, tangent.device))
            ports = tuple(Port(numbers[edge], order) for edge, _, order in stage.ports)
            wiring = StageWiring(
                stage.groups,
                ports,
                tuple(map(numbers.__getitem__, stage.sources)),
                witnesses=stage.witnesses,
                is_reusable=stage.is_reusable,
                saves_at_port=stage.saves_at_port,
            )
            if stage.failure or not any(stage.has_gradient):
                self.backwards.append(None)
                if not stage.failure:
                    halves.skip(len(ports))
                wired.append(
                    wiring._replace(failure=stage.failure or "it gives no gradient", is_spent=stage.is_spent)
                )
                continue
            half = halves.backward(len(ports), stage.has_gradient)
            self.backwards.append(half.module)
            late = tuple(
                place
                for place, number in enumerate(half.saved)
                if number in stage.reads and (half.late[place] or number in checkpointed)
            )
            wired.append(wiring._replace(sizes=tuple(half.sizes), saved=tuple(half.saved), late=late))
        return tuple(wired)


def _write_count(value: Any) -> int:
    return names.write_count(value) if isinstance(value, torch.Tensor) else 0
