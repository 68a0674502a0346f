"""Makes compiled kernels use a weight as autocast does: as it was when the outermost block first cast it.

In a block that was open before the graph, the casts are inputs, from autocast's own cache. In the
graph's own block the kernels make them, from the old values where a write has come between.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from graphlift.compat import autocast
from graphlift.ir.graph import Input, Node, map_nodes
from graphlift.ir.metadata import Meta
from graphlift.runtime.kept_casts import as_cast_of, cast_now, keep_cast
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.inputs import Inputs
from graphlift.tracing.modes import Modes
from graphlift.tracing.signatures import Signature
from graphlift.tracing.tensor import Storage, Tensor
from graphlift.tracing.writes import Writes
from graphlift_effects import Emitter
from graphlift_guards import Is
from graphlift_interpreter.extend import FrameTracer
from graphlift_variables import Constant, Unsupported, Variable


class _Recorder(Protocol):
    tracer: FrameTracer
    modes: Modes
    inputs: Inputs
    writes: Writes
    new_leaves: list[Tensor]
    is_transformed: bool

    def append(self, node: Node) -> Node: ...

    def meta_of(
        self, target: Any, name: str, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Meta: ...


@dataclass(eq=False)
class _Cast:
    weight: Tensor
    node: Node
    meta: Meta
    """These two are the weight's when it was cast."""
    dtype: torch.dtype
    is_from_cache: bool
    is_late: bool
    """Whether the trace wrote to the weight first, so that it cannot be asked for before the graph."""
    first_write: Node | None = None
    values: Tensor | None = None


class KeptCasts:
    def __init__(self, recorder: _Recorder) -> None:
        self._recorder, self._blocks = recorder, recorder.modes.casts
        self._casts: dict[Storage, list[_Cast]] = {}
        self._block = 0
        self.inputs: dict[Input, tuple[Node, torch.dtype]] = {}
        """Each with the weight that it is a cast of."""
        self._insertions: dict[Node, list[Node]] = {}
        """By the node that they must come before. They wait, as a subgraph must not see nodes move."""

    def _kept(self) -> dict[Storage, list[_Cast]]:
        if self._block != self._blocks.ended and (not self._outlasts_trace() or self._blocks.has_left_outer):
            self._casts.clear()
        self._block = self._blocks.ended
        return self._casts

    def _outlasts_trace(self) -> bool:
        """Whether a block was open before the trace began."""
        return bool(self._recorder.modes.entry.autocast or self._recorder.modes.read(autocast.is_in_block))

    def note_write(self, tensor: Tensor, node: Node) -> None:
        for cast in self._casts.get(tensor.storage, ()):
            cast.first_write = cast.first_write or node

    def apply(self, arguments: Arguments, signature: Signature) -> Signature:
        """Puts casts in the place of the weights among `arguments`."""
        weights = [arguments.tensors[at] for at in signature.casts if self._is_weight(arguments.tensors[at])]
        casts = [cast for cast in map(self._cast_of, weights) if cast.is_from_cache or cast.first_write]
        # Under `vmap`, an operation is made of others than its signature shows.
        is_opaque = signature.eager or signature.needs_uncast or self._recorder.is_transformed
        if is_opaque or any(cast.is_late for cast in casts):
            if not all(cast.is_from_cache for cast in casts):
                raise Unsupported(TORCH_RUNTIME, f"{arguments.name} needs an old cast from autocast's cache")
            why = signature.eager or f"{arguments.name} must go through autocast's cache itself"
            return signature._replace(eager=why) if casts else signature
        instead = {cast.weight.node: self._operand(cast) for cast in casts}
        given = arguments.args, arguments.kwargs
        arguments.args, arguments.kwargs = map_nodes(given, lambda node: instead.get(node, node))
        return signature

    def _is_weight(self, tensor: Tensor) -> bool:
        if tensor in self._recorder.new_leaves or issubclass(tensor.kind, torch.nn.Parameter):
            return True
        if tensor.source is None or not tensor.real.requires_grad:
            return False
        is_kept = autocast.is_kept(tensor.real)
        self._recorder.tracer.require(Is(tensor.source.query(autocast.is_kept), is_kept))
        return is_kept

    def _cast_of(self, weight: Tensor) -> _Cast:
        assert weight.node is not None
        recorder, casts = self._recorder, self._kept().setdefault(weight.storage, [])
        dtype = dict(recorder.modes.state.autocast)[weight.meta.device.type]
        if (cast := next((each for each in casts if each.weight is weight), None)) is not None:
            if cast.dtype is not dtype or (cast.first_write and cast.meta is not weight.meta):
                raise Unsupported(TORCH_RUNTIME, "autocast has kept a cast of another dtype or shape")
            return cast
        is_from_cache = weight.source is not None and self._outlasts_trace()
        is_late = is_from_cache and weight.storage in recorder.writes.storages
        recorder.writes.need_apart |= is_from_cache and bool(recorder.writes.inputs)
        node = weight.node if weight.source is None else recorder.inputs.used[weight.source][0]
        casts.append(_Cast(weight, node, weight.meta, dtype, is_from_cache, is_late))
        return casts[-1]

    def _operand(self, cast: _Cast) -> Node:
        recorder = self._recorder
        values = recorder.inputs.operand(self._values(cast))
        if not recorder.modes.state.grad:
            return values
        assert values.meta is not None
        return recorder.append(Node(as_cast_of, (cast.weight.node, values), meta=values.meta.needing_grad()))

    def _values(self, cast: _Cast) -> Tensor:
        if cast.values is None:
            cast.values = Tensor(self._recorder.tracer, torch.Tensor)
            meta = cast.values.known_meta = self._meta_of(cast)
            if cast.is_from_cache:
                cast.values.node = Input(torch.Tensor, "cast_", meta)
                self.inputs[cast.values.node] = cast.node, cast.dtype
            else:
                assert cast.first_write is not None
                node = cast.values.node = Node(cast_now, (cast.node, cast.dtype), meta=meta)
                node.modes, node.scope = cast.first_write.modes, cast.first_write.scope
                self._insertions.setdefault(cast.first_write, []).append(node)
        return cast.values

    def _meta_of(self, cast: _Cast) -> Meta:
        old = Tensor(self._recorder.tracer, torch.Tensor)
        old.node, old.known_meta = cast.node, cast.meta
        seen, self._recorder.inputs.seen = self._recorder.inputs.seen, None
        try:
            meta = self._recorder.meta_of("to", "to", [old, Constant(cast.dtype)], {})
        finally:
            self._recorder.inputs.seen = seen
        return meta.needing_grad(False)

    def hand_over(self, out: Emitter) -> None:
        """Fills the cache of a block that is still open. It must be open for real by then."""
        own = [cast for casts in self._kept().values() for cast in casts if not cast.is_from_cache]
        if own and (self._blocks.depth or (self._outlasts_trace() and not self._blocks.has_left_outer)):
            for cast in own:
                old = out.value(self._values(cast)) if cast.first_write else None
                out.line(
                    f"{out.constant(keep_cast)}({out.value(cast.weight)}, {out.constant(cast.dtype)}, {old})"
                )

    def placed_among(self, nodes: Sequence[Node]) -> list[Node]:
        waiting, self._insertions = self._insertions, {}
        return [each for node in nodes for each in (*waiting.get(node, ()), node)]
