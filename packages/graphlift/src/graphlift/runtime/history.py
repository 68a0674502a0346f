"""The autograd node of one stage of a compiled piece."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.compat import autograd, names
from graphlift.runtime.replay import Eagerly, Replay
from graphlift.runtime.stages import MODIFIED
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
        self.places: Sequence[int] = ()
        """The numbers of the values that its nodes save."""
        self._orders = [port.order for port in self.stage.ports]
        self._repeats: list[int] | None = None
        """The gradients that the kernel puts in the memory of other tensors. Its first run shows which."""

    def backward(self, ctx: Any, grads: Sequence[Any]) -> Sequence[Any]:
        stage, needed = self.stage, autograd.gradients_needed(ctx)
        is_reached = any(grad is not None for grad in grads)
        if not is_reached or (True not in needed and MODIFIED not in (stage.failure or "")):
            self._pass_by(ctx, needed, is_reached=is_reached)
            return [None] * len(stage.sources)
        if stage.is_spent:
            raise RuntimeError(stage.failure)
        kept = ctx.kept
        try:
            saved, is_sound = _saved_by(ctx), True
        except RuntimeError:
            if False not in needed or self._is_spoilt(ctx, needed):
                raise
            saved, is_sound = [each.data for each in autograd.saved_slots(ctx)], False
        if not autograd.backward_keeps_graph():
            if False not in needed and not stage.is_reusable:
                ctx.kept = ctx.spared = None
                ctx.maybe_clear_saved_tensors()
            elif is_sound:
                _spare(ctx, saved)
        if why := self._obstacle(grads):
            self._note(f"a backward pass ran its part of the forward pass again, because {why}")
            replay: Replay = kept.replay(saved)
            self._require_same_start(replay, saved, why, is_hooked=bool(kept.among_saved))
            originals = self._originals(ctx, kept, saved) if torch.is_grad_enabled() else {}
            return replay.gradients(self._eagerly, self._wiring, self._number, grads, needed, originals)
        arguments = [*kept.sizes, *saved[: len(stage.saved)]]
        del saved, kept
        with autograd.only_kernels():
            arguments += map(_laid_out, grads, self._orders)
            return self._run(arguments)

    def _pass_by(self, ctx: Any, needed: Sequence[bool | None], *, is_reached: bool) -> None:
        """In a pass that needs no gradient from it. If one has reached it, eager runs its first node."""
        frees = (True not in needed or self.stage.is_reusable) and not autograd.backward_keeps_graph()
        try:
            saved = _saved_by(ctx) if is_reached or frees else ()
        except RuntimeError:
            if is_reached and self.stage.saves_at_port and self._is_spoilt(ctx, needed):
                raise
        else:
            if frees:
                _spare(ctx, saved)

    def _is_spoilt(self, ctx: Any, needed: Sequence[bool | None]) -> bool:
        """Given that some saved tensor cannot be had: whether a pass that skips some sources needs it."""
        kept, inputs = ctx.kept, len(self._eagerly.piece.graph.inputs)
        if kept is None or kept.start is None or kept.among_saved:
            return True
        try:
            saved = dict(zip(self.places, autograd.saved_slots(ctx), strict=True))
        except RuntimeError:
            return True
        changed = kept.start.changed() | self._eagerly.written
        changed.update(at for at, each in saved.items() if at >= inputs and names.write_count(each.data))
        mask = sum(1 << at for at, is_needed in enumerate(needed) if is_needed)
        witnesses = (each for each in self.stage.witnesses if each.value in changed)
        return any(each.sources & mask if mask else each.is_at_port for each in witnesses)

    def _require_same_start(
        self, start: Replay, saved: Sequence[torch.Tensor], why: str, *, is_hooked: bool
    ) -> None:
        intro = f"graphlift has to run a part of the forward pass again, because {why}."
        has_changed = not start.changed().isdisjoint(self._eagerly.differentiated)
        if not has_changed and self.stage.saved:
            if self._forward is None:
                return _warn(f"{intro} Under CUDA graphs it cannot find a write through `.data`")
            has_changed = changes_what_was_saved(self._forward, self._eagerly, start, self.stage, saved)
            if has_changed and is_hooked:
                return _warn(f"{intro} An input has changed, or hooks for saved tensors have altered it")
        if has_changed:
            raise RuntimeError(
                why[why.index(MODIFIED) :] if MODIFIED in why else f"{intro} But {MODIFIED} since."
            )

    def _originals(self, ctx: Any, kept: Kept, saved: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
        """The results of the call that a higher derivative can come to, by the numbers of their values."""
        own = {self.stage.ports[each.output_nr].value: each for each in saved if each.grad_fn is ctx}
        return own | dict(kept.earlier)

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


def _warn(text: str) -> None:
    warnings.warn(
        f"{text}. The gradient is that at the inputs as they now are.", RuntimeWarning, stacklevel=2
    )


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
    earlier: Sequence[tuple[int, torch.Tensor]]
    """The histories of the results that the program has from the stages before it, with their numbers."""
    among_saved: Sequence[tuple[int, int]] = ()
    """Under hooks for saved tensors, the inputs are saved too: the position of each, and its place there."""

    def replay(self, saved: Sequence[torch.Tensor]) -> Replay:
        assert self.start is not None
        if not self.among_saved:
            return self.start
        inputs = list(self.start.inputs)
        for position, place in self.among_saved:
            inputs[position] = saved[place]
        return Replay(inputs, (), self.start.generators, self.start.strides)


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
