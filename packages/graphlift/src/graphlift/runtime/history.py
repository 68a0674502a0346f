"""The autograd node of one stage of a compiled piece."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd, names
from graphlift.runtime.replay import Eagerly, Replay
from graphlift.runtime.stages import Edge
from graphlift.runtime.unseen_writes import changes_what_was_saved
from graphlift.runtime.wiring import Kernel, StageWiring, Wiring


class Differentiator:
    """What the nodes of one stage share, over all calls."""

    def __init__(
        self,
        wiring: Wiring,
        number: int,
        kernel: Kernel | None,
        forward: Kernel | None,
        eagerly: Eagerly,
        note: Callable[[str], None],
    ) -> None:
        """`forward` is the piece's kernel, if it may be run during a backward pass."""
        self.stage: StageWiring = wiring.stages[number]
        self._wiring, self._number, self._kernel = wiring, number, kernel
        self._forward, self._eagerly, self._note = forward, eagerly, note
        self._orders = [port.order for port in self.stage.ports]
        self._repeats: list[int] | None = None
        """The gradients that the kernel puts in the memory of other tensors. Its first run shows which."""

    def backward(self, ctx: Any, grads: Sequence[Any]) -> Sequence[Any]:
        stage = self.stage
        needed = autograd.gradients_needed(ctx)
        if True not in needed or all(grad is None for grad in grads):
            if (True not in needed or stage.is_reusable) and not autograd.backward_keeps_graph():
                with contextlib.suppress(RuntimeError):  # The pass that needs them raises that.
                    _spare(ctx, _saved_by(ctx))
            return [None] * len(stage.sources)
        if stage.is_spent:
            raise RuntimeError(stage.failure)
        saved, kept = _saved_by(ctx), ctx.kept
        if not autograd.backward_keeps_graph():
            if False in needed or stage.is_reusable:
                _spare(ctx, saved)
            else:
                ctx.kept = ctx.spared = None
                ctx.maybe_clear_saved_tensors()
        if why := self._obstacle(grads):
            self._note(f"a backward pass ran its part of the forward pass again, because {why}")
            replay: Replay = kept.replay(saved)
            is_hooked = bool(kept.among_saved)  # Hooks may give back anything.
            if replay.has_changed(self._eagerly) or (
                not is_hooked and self._was_written_unseen(replay, saved)
            ):
                raise RuntimeError(
                    f"graphlift has to run a part of the forward pass again, because {why}. But one of the "
                    "variables needed for gradient computation has been modified by an inplace operation "
                    "since."
                )
            originals = self._edges(ctx) if torch.is_grad_enabled() else {}
            return replay.gradients(self._eagerly, self._wiring, self._number, grads, why, originals)
        arguments = [*kept.sizes, *saved[: len(stage.saved)]]
        del saved, kept
        with autograd.only_kernels():
            arguments += map(_laid_out, grads, self._orders)
            return self._run(arguments)

    def _was_written_unseen(self, start: Replay, saved: Sequence[torch.Tensor]) -> bool:
        if self._forward is None or not self.stage.saved:
            return False
        return changes_what_was_saved(self._forward, self._eagerly, start, self.stage, saved)

    def _edges(self, ctx: Any) -> dict[int, Edge]:
        """Those of the ports of `ctx`, and of the earlier stages of the same call."""
        edges, pending, inputs = {}, [ctx], len(self._eagerly.piece.graph.inputs)
        while pending:
            node = pending.pop()
            stage = node.differentiator.stage
            edges.update({port.value: (node, number) for number, port in enumerate(stage.ports)})
            for source, (earlier, _) in zip(stage.sources, node.next_functions, strict=True):
                if source >= inputs and source not in edges and hasattr(earlier, "differentiator"):
                    pending.append(earlier)
        return edges

    def _obstacle(self, grads: Sequence[Any]) -> str | None:
        if torch.is_grad_enabled():
            return "create_graph is set"
        for grad in grads:
            if grad is None:
                return "only some results of one operation are differentiated"
            if not autograd.is_ordinary(grad):
                return "a gradient is not a plain dense tensor"
        return self.stage.failure

    def _run(self, arguments: list[Any]) -> Sequence[Any]:
        assert self._kernel is not None
        if self._repeats is None:
            count = len(self.stage.sizes)
            taken = [each.untyped_storage() for each in arguments[count : count + len(self.stage.saved)]]
            results = self._kernel(arguments)
            self._repeats = _repeats(results, taken)
        else:
            results = self._kernel(arguments)
        if self._repeats:
            results = [each.clone() if at in self._repeats else each for at, each in enumerate(results)]
        return results


def _repeats(results: Sequence[Any], taken: Sequence[Any]) -> list[int]:
    """Autograd may make any of them a `.grad` as it is. It copies only an object that comes twice."""
    owners: dict[Any, Any] = dict.fromkeys(taken)
    tensors = [(at, each) for at, each in enumerate(results) if each is not None]
    return [at for at, each in tensors if owners.setdefault(each.untyped_storage(), each) is not each]


def _spare(ctx: Any, saved: Sequence[torch.Tensor]) -> None:
    """Keep what autograd is about to free: eager frees only what the nodes that it runs have saved."""
    ctx.spared = saved, [*map(names.write_count, saved)]


def _saved_by(ctx: Any) -> Sequence[torch.Tensor]:
    if ctx.spared is None or ctx.spared[1] != [*map(names.write_count, ctx.spared[0])]:
        saved: Sequence[torch.Tensor] = ctx.saved_tensors
        return saved
    return ctx.spared[0]  # type: ignore[no-any-return]


def _laid_out(grad: torch.Tensor, order: tuple[int, ...] | None) -> torch.Tensor:
    if order is None:
        return grad.contiguous()
    permuted = grad.permute(order)
    return (
        grad if permuted.is_contiguous() else permuted.contiguous().movedim(tuple(range(len(order))), order)
    )


class Kept(NamedTuple):
    """What a node holds besides its saved tensors."""

    sizes: Sequence[int]
    start: Replay | None
    among_saved: Sequence[tuple[int, int]] = ()
    """Under hooks for saved tensors, the inputs are saved too: the position of each, and its place there."""

    def replay(self, saved: Sequence[torch.Tensor]) -> Replay:
        assert self.start is not None
        if not self.among_saved:
            return self.start
        inputs = list(self.start.inputs)
        for position, place in self.among_saved:
            inputs[position] = saved[place]
        return Replay(inputs, (), self.start.generators, {})


class Compiled(torch.autograd.Function):
    """Its `forward` has nothing to compute: it is handed what the forward kernel made."""

    @staticmethod
    def forward(
        ctx: Any, made: tuple[Differentiator, Kept, Sequence[Any], tuple[Any, ...]], *sources: Any
    ) -> Any:
        ctx.differentiator, ctx.kept, ctx.to_save, ports = made
        ctx.spared, ctx.materialize_grads = None, False
        return ports

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.differentiator.backward(ctx, grads)


give_history = autograd.raw_apply(None, Compiled)
