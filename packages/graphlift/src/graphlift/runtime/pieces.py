"""Runs a compiled piece at one place of a plan, and joins its results to autograd."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from graphlift.compat import autograd
from graphlift.ir.pieces import PieceCall
from graphlift.ir.sizes import symbolic_value
from graphlift.runtime import generators
from graphlift.runtime.history import Differentiator, Kept, give_history
from graphlift.runtime.overlap import pick
from graphlift.runtime.replay import Eagerly, Replay
from graphlift.runtime.wiring import Code, HiddenPort, Wiring

_only_kernels = autograd.only_kernels


class PieceRunner:
    """Which of a kernel's results share memory is up to its compiler. The first run shows it."""

    def __init__(
        self, call: PieceCall, code: Code, eagerly: Eagerly, note: Callable[[str], None], *, is_recorded: bool
    ) -> None:
        self._call, self._wiring, self._kernel, self._eagerly = call, code.wiring, code.forward, eagerly
        wiring, graph = code.wiring, call.piece.graph
        self._counted = pick(wiring.counted) if wiring.counted else None
        self._first, self._count = len(graph.inputs), len(graph.outputs)
        self._copied_outputs: list[int] | None = None
        self._attachers: list[_Attacher] = []
        self._differentiators = [
            Differentiator(wiring, number, kernel, None if is_recorded else code.forward, eagerly, note)
            for number, kernel in enumerate(code.backwards)
        ]
        exposed = [
            (position, node.meta, node.is_weight)
            for position, node in enumerate(graph.inputs)
            if node.meta is not None and call.exposed_inputs[position] and position not in wiring.overwritten
        ]
        self._frozen = [at for at, meta, is_weight in exposed if not (is_weight and meta.requires_grad)]
        unwritten = (set(range(self._first)) - eagerly.written) if wiring.stages else ()
        self._watched = pick([at for at, meta, _ in exposed if not meta.inference and at in unwritten])
        self.run = self._with_history if wiring.stages else self._without_history

    def _without_history(self, inputs: list[Any]) -> Sequence[Any]:
        if self._counted is not None:
            autograd.bump_versions(self._counted(inputs))
        if self._copied_outputs == []:
            with _only_kernels():
                return self._kernel(inputs)
        return self._run_kernel(inputs)

    def _run_kernel(self, inputs: list[Any]) -> Sequence[Any]:
        with _only_kernels():
            results = self._kernel(inputs.copy())
            if self._copied_outputs is None:
                self._copied_outputs = self._misplaced(inputs, results)
                self._trust_layouts()
            if self._copied_outputs:
                results = [
                    each.clone() if at in self._copied_outputs else each for at, each in enumerate(results)
                ]
        return results

    def _trust_layouts(self) -> None:
        """With fixed sizes, the guards make every call's layouts those that the first has checked."""
        is_static = all(node.target is not int for node in self._call.piece.graph.inputs)
        if is_static and getattr(self._kernel, "__defaults__", None) == (True,):
            self._kernel = functools.partial(self._kernel, checks=False)  # type: ignore[call-arg]

    def _misplaced(self, inputs: Sequence[Any], results: Sequence[Any]) -> list[int]:
        """The outputs that do not own their memory."""
        taken, misplaced = {each.untyped_storage() for each in inputs if isinstance(each, torch.Tensor)}, []
        for position, output in enumerate(results[: self._count]):
            if output.untyped_storage() in taken or (
                self._call.exposed_outputs[position] and output.storage_offset()
            ):
                misplaced.append(position)
            taken.add(output.untyped_storage())
        return misplaced

    def _with_history(self, inputs: list[Any]) -> Sequence[Any]:
        wiring, devices, began = self._wiring, self._eagerly.random_devices, inputs.copy()
        states = generators.states_of(devices) if devices else []
        strides = {}
        for position in wiring.overwritten:
            began[position], strides[position] = inputs[position].clone(), inputs[position].stride()
        if self._counted is not None:
            autograd.bump_versions(self._counted(inputs))
        values = [*inputs, *self._run_kernel(inputs)]
        if wiring.hidden_ports:
            values += [_stand_in(port, inputs) for port in wiring.hidden_ports]
        if not self._attachers:
            exposed = (*self._call.exposed_inputs, *self._call.exposed_outputs)
            self._attachers = [
                _Attacher(each, values, exposed, self._first, earlier)
                for each, earlier in zip(self._differentiators, _ports_before(wiring), strict=True)
            ]
        histories: dict[int, torch.Tensor] = {}
        if autograd.saved_tensors_are_hooked():
            strides = {at: each.stride() for at, each in enumerate(inputs) if isinstance(each, torch.Tensor)}
            start = Replay(began, (), states, strides)
            for attacher in self._attachers:
                attacher.attach_under_hooks(values, histories, start)
        else:
            for position in self._frozen:
                began[position] = autograd.as_it_stands(began[position])
            start = Replay(began, self._watched(began), states, strides)
            for attacher in self._attachers:
                attacher.attach(values, histories, start)
        return values[self._first : self._first + self._count]


def _stand_in(port: HiddenPort, inputs: Sequence[Any]) -> torch.Tensor:
    sizes = [
        size if type(size) is int else symbolic_value(size, lambda at: inputs[int(at)]) for size in port.sizes
    ]
    return autograd.hollow(sizes, port.dtype, port.device)


def _ports_before(wiring: Wiring) -> Iterator[set[int]]:
    """For each stage, the ports of others that it leads to."""
    behind: dict[int, set[int]] = {}
    for stage in wiring.stages:
        found = {at for source in stage.sources if source in behind for at in (source, *behind[source])}
        behind.update({port.value: found for port in stage.ports})
        yield found


class _Attacher:
    """Makes the node of one stage. `values` are those of the first call."""

    def __init__(
        self,
        differentiator: Differentiator,
        values: Sequence[Any],
        exposed: Sequence[bool],
        first: int,
        earlier: set[int],
    ) -> None:
        self._differentiator, stage = differentiator, differentiator.stage
        ports = [port.value for port in stage.ports]
        witnesses = [at for at, *_ in stage.witnesses if exposed[at] and not values[at].is_inference()]
        self._earlier = [at for at in earlier if at < len(exposed) and exposed[at]]
        in_reach = {
            value.untyped_storage()
            for value in itertools.compress(values, exposed)
            if isinstance(value, torch.Tensor)
        }
        late = {stage.saved[place] for place in stage.late}
        self._places = differentiator.places = [*stage.saved, *(at for at in witnesses if at not in late)]
        # Eager would have saved something else, so the program may change this before the backward pass.
        self._copied = [
            place
            for place, at in enumerate(stage.saved)
            if (place not in stage.late and values[at].untyped_storage() in in_reach)
            or values[at].is_inference()
        ]
        # The output of a later stage will lead back to this one.
        others = set(range(first, len(exposed))) - {*ports, *stage.sources}
        self._detached = [place for place, at in enumerate(self._places) if at in others]
        self._saved, self._sizes = pick(self._places), pick(stage.sizes)
        self._ports, self._sources = pick(ports), pick(stage.sources)

    def _to_save(self, values: Sequence[Any]) -> Sequence[torch.Tensor]:
        if not (self._copied or self._detached):
            return self._saved(values)
        saved = list(self._saved(values))
        for place in self._detached:
            saved[place] = saved[place].detach()
        with _only_kernels():
            for place in self._copied:
                saved[place] = _copy(saved[place])
        return saved

    def _histories(
        self, values: Sequence[Any], made: dict[int, torch.Tensor]
    ) -> Sequence[tuple[int, torch.Tensor]]:
        for at in self._earlier:
            if at not in made:
                made[at] = autograd.history_of(values[at])
        return [(at, made[at]) for at in self._earlier]

    def attach(self, values: Sequence[Any], histories: dict[int, torch.Tensor], start: Replay) -> None:
        earlier = self._histories(values, histories) if self._earlier else ()
        kept = Kept(self._sizes(values), None if self._differentiator.stage.is_spent else start, earlier)
        made = self._differentiator, kept, tuple(self._to_save(values)), tuple(self._ports(values))
        give_history(made, *self._sources(values))

    def attach_under_hooks(
        self, values: Sequence[Any], histories: dict[int, torch.Tensor], start: Replay
    ) -> None:
        """The hooks decide what is kept, as in checkpointing, so the inputs go through them too."""
        saved, rest, among_saved = list(self._to_save(values)), start.inputs.copy(), []
        places = {id(each): place for place, each in enumerate(saved)}
        for position, value in enumerate(start.inputs):
            if isinstance(value, torch.Tensor) and not value.is_inference():
                if id(value) not in places:
                    saved.append(value)
                among_saved.append((position, places.get(id(value), len(saved) - 1)))
                rest[position] = None
        start = Replay(rest, (), start.generators, start.strides)
        kept = Kept(self._sizes(values), start, self._histories(values, histories), among_saved)
        give_history(
            (self._differentiator, kept, tuple(saved), tuple(self._ports(values))), *self._sources(values)
        )


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """One with the very same strides, which a kernel has been built for."""
    if tensor.is_contiguous() or not tensor.numel():
        return tensor.clone()
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((extent,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
