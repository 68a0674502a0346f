"""Makes compiled kernels use a weight as autocast does: as it was when the outermost block first cast it.

In a block that was open before the graph, the casts come from autocast's own cache, ahead of all else. In the
graph's own block the kernels make them, from the old values where a write has come between.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from graphlift.compat import autocast
from graphlift.ir.graph import Effects, Node, map_nodes
from graphlift.ir.metadata import Meta
from graphlift.runtime.kept_casts import as_cast_of, cast_now, keep_cast, kept_casts
from graphlift.tracing.arguments import Arguments
from graphlift.tracing.breaks import TORCH_RUNTIME
from graphlift.tracing.signatures import Signature
from graphlift.tracing.tensor import Storage, Tensor
from graphlift_effects import Emitter
from graphlift_guards import Is
from graphlift_variables import Constant, Unsupported

if TYPE_CHECKING:
    from graphlift.tracing.recorder import Recorder

_FROM_CACHE = Effects(eager="the casts of weights come from the cache of an open autocast block")


@dataclass(eq=False)
class _Cast:
    weight: Tensor
    node: Node
    meta: Meta
    """These two are the weight's when it was cast."""
    dtype: torch.dtype
    is_from_cache: bool
    first_write: Node | None = None
    values: Tensor | None = None


class KeptCasts:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._blocks = recorder, recorder.modes.casts
        self._casts: dict[Storage, list[_Cast]] = {}
        self._block = 0
        self._fetches: dict[tuple[str, torch.dtype], Node] = {}
        self._insertions: dict[Node | None, list[Node]] = {}
        """By the node that they must come before; None for the start. A subgraph must not see nodes move."""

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
        if signature.eager or signature.reads_uncast:
            if not all(cast.is_from_cache for cast in casts):
                raise Unsupported(TORCH_RUNTIME, f"{arguments.name} needs an old cast from autocast's cache")
            return signature._replace(eager=signature.eager or _FROM_CACHE.eager) if casts else signature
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
        is_from_cache = weight not in recorder.new_leaves and self._outlasts_trace()
        if is_from_cache and weight.storage in recorder.writes.storages:
            raise Unsupported(TORCH_RUNTIME, "autocast may have kept a cast of a weight that has changed")
        recorder.writes.need_apart |= is_from_cache and bool(recorder.writes.inputs)
        node = weight.node if weight.source is None else recorder.inputs.used[weight.source][0]
        casts.append(_Cast(weight, node, weight.meta, dtype, is_from_cache))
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
            node = self._fetched(cast) if cast.is_from_cache else Node(cast_now, (cast.node, cast.dtype))
            node.meta = cast.values.known_meta = self._meta_of(cast)
            cast.values.node, before = node, None if cast.is_from_cache else cast.first_write
            if before is not None:
                node.modes, node.scope = before.modes, before.scope
            self._insertions.setdefault(before, []).append(node)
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

    def _fetched(self, cast: _Cast) -> Node:
        kind = cast.meta.device.type, cast.dtype
        if kind not in self._fetches:
            fetch = self._fetches[kind] = Node(kept_casts, kind)
            fetch.effects, fetch.modes = _FROM_CACHE, self._recorder.modes.entry
            self._insertions.setdefault(None, []).append(fetch)
        fetch = self._fetches[kind]
        fetch.args += (cast.node,)
        return Node(operator.getitem, (fetch, len(fetch.args) - len(kind) - 1))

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
        return [*waiting.get(None, ()), *(each for node in nodes for each in (*waiting.get(node, ()), node))]
